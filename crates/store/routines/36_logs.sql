-- An attempt's log is its segments, followed by its entries.

-- Returns where a log stands after its last entry, or no row if the log is empty.
create function routines.log_head(p_tenant uuid, p_attempt uuid)
returns table (number integer, generation integer, sequence integer, weight integer, kind text) language sql stable as $$
    (
        select number, generation, sequence, weight, kind from fencepost.log_entries
        where tenant_id = p_tenant and attempt_id = p_attempt order by number desc limit 1
    ) union all (
        select number, generation, sequence, weight, kind from fencepost.log_segments
        where tenant_id = p_tenant and attempt_id = p_attempt order by number desc limit 1
    )
    order by number desc limit 1
$$;

-- Returns the entries after `p_after`, and stops just beyond `p_max_bytes` of them. An entry's
-- weight includes the entries before it, so no text has to be read to tell.
create function routines.log_entries_after(p_tenant uuid, p_attempt uuid, p_after integer, p_limit integer, p_max_bytes integer)
returns setof fencepost.log_entries language sql stable as $$
    select * from fencepost.log_entries
    where tenant_id = p_tenant and attempt_id = p_attempt and number > p_after and number <= (
        select max(number) from (
            select number, lag(weight, 2) over numbered - first_value(weight) over numbered as earlier_bytes
            from (
                select number, weight from fencepost.log_entries
                where tenant_id = p_tenant and attempt_id = p_attempt and number > p_after order by number limit p_limit
            ) e
            window numbered as (order by number)
        ) sized
        where coalesce(earlier_bytes, 0) <= p_max_bytes
    )
$$;

-- Returns the attempts that have ended and still have entries. It skips from one log to the next.
create function routines.logs_to_pack(p_tenant uuid) returns setof uuid language sql stable as $$
    with recursive logs(attempt_id) as (
        (select attempt_id from fencepost.log_entries where tenant_id = p_tenant order by attempt_id limit 1)
        union all
        select next.attempt_id from logs, lateral (
            select e.attempt_id from fencepost.log_entries e
            where e.tenant_id = p_tenant and e.attempt_id > logs.attempt_id order by e.attempt_id limit 1
        ) next
    )
    select attempt_id from logs where exists (select from fencepost.attempts a where a.id = attempt_id and not a.leased offset 0)
$$;
