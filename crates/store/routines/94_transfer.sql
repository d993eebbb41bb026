-- These functions move a tenant between databases.

-- Returns the tables whose rows move with a tenant, the one that the others refer to first. They come
-- from the catalog, so that a table added later cannot be forgotten. What signs a browser in is of no
-- use elsewhere, and staged events are published beforehand.
create function routines.tenant_tables() returns setof text language sql stable as $$
    select c.relname::text from pg_class c
    where c.relnamespace = 'fencepost'::regnamespace and c.relrowsecurity
        and c.relname not in ('sessions', 'sign_in_links', 'staged_events')
    order by c.relname <> 'tenants', c.relname
$$;

-- Adds rows, which come as a JSON list of objects.
create function routines.import_rows(p_table text, p_rows text) returns void language plpgsql as $$
begin
    if p_table not in (select routines.tenant_tables()) then
        raise 'tenants have no table %', p_table;
    end if;
    execute format('insert into fencepost.%1$I select * from json_populate_recordset(null::fencepost.%1$I, $1::json)', p_table)
    using p_rows;
end $$;
