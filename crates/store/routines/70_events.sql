create function routines.events_per_page() returns integer language sql immutable as $$
    select 100
$$;

-- Returns the pages that may have events with `p_after < position <= p_until`.
create function routines.pages_between(p_tenant uuid, p_after bigint, p_until bigint)
returns setof fencepost.event_pages language sql stable as $$
    select * from fencepost.event_pages p
    where p.tenant_id = p_tenant and p.position > p_after and p.position - p.size < p_until
        -- The subquery makes the bound a plain value, which an index can use under row-level security.
        and p.position < (select p_until + routines.events_per_page())
$$;

-- Returns the events with `p_after < position <= p_until`.
create function routines.events_between(p_tenant uuid, p_after bigint, p_until bigint)
returns table ("position" bigint, page bigint, at timestamptz, task_id uuid, subject_id uuid, type text, agent text, data text)
language sql stable as $$
    select p.position - p.size + e.ordinality, p.position, e.at, e.task_id, e.subject_id, e.type, e.agent, e.data
    from routines.pages_between(p_tenant, p_after, p_until) p, unnest(p.events) with ordinality e
    where p.position - p.size + e.ordinality > p_after and p.position - p.size + e.ordinality <= p_until
$$;

-- Returns the pages that may have a task's events: those that `roll_up` has noted for the task, and
-- all that it has yet to read.
create function routines.pages_of_task(p_tenant uuid, p_task uuid) returns setof fencepost.event_pages
language sql stable as $$
    with summed(position) as (
        select coalesce((select h.position from fencepost.rollup_heads h where h.tenant_id = p_tenant), 0)
    )
    select * from fencepost.event_pages p
    where p.tenant_id = p_tenant and p.position = any (array(
        select page from fencepost.task_events t, unnest(t.pages) page
        where t.tenant_id = p_tenant and t.task_id = p_task and page <= (select * from summed)
    ))
    union all
    select * from fencepost.event_pages p where p.tenant_id = p_tenant and p.position > (select * from summed)
$$;

-- Deletes the events with `p_after < position <= p_until`, which are the log's oldest.
create function routines.delete_events(p_tenant uuid, p_after bigint, p_until bigint) returns void
language plpgsql as $$
declare
    v_tasks uuid[] := array(
        select distinct task_id from routines.events_between(p_tenant, p_after, p_until) where task_id is not null
    );
    v_last_page bigint := p_until + routines.events_per_page();
begin
    delete from fencepost.task_events where tenant_id = p_tenant and task_id = any (v_tasks) and position <= p_until;
    delete from fencepost.event_pages where tenant_id = p_tenant and position > p_after and position <= p_until;
    update fencepost.event_pages set size = position - p_until, events = events[size - (position - p_until) + 1 :]
    where tenant_id = p_tenant and position > p_until and position < v_last_page and position - size < p_until;
end $$;

-- Moves about `p_limit` staged events into their tenants' logs. Returns the tenants that got any
-- events, and whether more may be left.
--
-- Only one transaction publishes at a time, so positions become visible in order and a reader
-- cannot miss an event.
create function routines.publish_events(p_limit integer) returns table (tenant uuid, more boolean)
language plpgsql as $$
begin
    perform routines.enter(null);
    if (select min(seq) from fencepost.staged_events) is null then
        return;
    end if;
    perform pg_advisory_xact_lock(hashtext('fencepost'), hashtext('publish_events'));

    return query
    with moved as (
        delete from fencepost.staged_events
        where seq = any (array(
            select seq from (
                select seq, sum(cardinality(events)) over (order by seq rows unbounded preceding) - cardinality(events) as before
                from fencepost.staged_events order by seq limit p_limit / 10
            ) oldest
            where before < p_limit
        ))
        returning seq, tenant_id, events
    ), batch as materialized (
        select tenant_id, coalesce((select h.position from fencepost.event_heads h where h.tenant_id = own.tenant_id), 0) as head,
            array(
                select unnest(events) from (select m.events from moved m where m.tenant_id = own.tenant_id order by m.seq) staged
            ) as events
        from (select distinct tenant_id from moved) own
    ), logged as (
        insert into fencepost.event_pages (tenant_id, position, size, events)
        select tenant_id, head + last, last - first + 1, events[first : last]
        from batch, generate_series(1, cardinality(events), routines.events_per_page()) first,
            least(first + routines.events_per_page() - 1, cardinality(events)) last
    ), advanced as (
        insert into fencepost.event_heads (tenant_id, position)
        select tenant_id, head + cardinality(events) from batch
        on conflict (tenant_id) do update set position = excluded.position
    )
    select tenant_id, (select sum(cardinality(events)) >= p_limit or count(*) >= p_limit / 10 from moved) from batch;
end $$;
