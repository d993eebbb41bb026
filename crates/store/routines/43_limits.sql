-- These functions enforce the limits that every tenant has. Usage is measured while the tenant's
-- events are summed, so no request waits for a count.

create function routines.max_queued_tasks(p_limits fencepost.tenant_limits) returns integer language sql immutable as $$
    select coalesce(p_limits.max_queued_tasks, 5000000)
$$;

create function routines.max_stored_bytes(p_limits fencepost.tenant_limits) returns bigint language sql immutable as $$
    select coalesce(p_limits.max_stored_bytes, 250::bigint << 30)
$$;

-- Returns whether the queue's limit is small enough to check as tasks are created. Such a queue
-- never goes over its limit.
create function routines.is_counted_at_once(p_limits fencepost.tenant_limits) returns boolean language sql immutable as $$
    select routines.max_queued_tasks(p_limits) <= 1000000
$$;

-- Adds the storage behind these events to the tenant's total: 512 bytes of rows for each event, the
-- payloads that the events name, and attempts' logs.
create function routines.add_to_storage(p_tenant uuid, p_events routines.summed_event[]) returns void language plpgsql as $$
declare
    v_has_logs boolean := exists (select from fencepost.log_entries where tenant_id = p_tenant)
        or exists (select from fencepost.log_segments where tenant_id = p_tenant);
    v_newest fencepost.stored_totals;
begin
    select * into v_newest from fencepost.stored_totals where tenant_id = p_tenant order by hour desc limit 1;
    insert into fencepost.stored_totals (tenant_id, hour, bytes)
    select p_tenant, greatest(v_newest.hour, date_bin('1 hour', now(), 'epoch')), coalesce(v_newest.bytes, 0) + coalesce(sum(
        512 + e.payload_bytes
        -- An event with a running time marks an attempt's end.
        + case when v_has_logs and e.running_ms is not null
            then coalesce((select weight from routines.log_head(p_tenant, e.subject_id)), 0) else 0 end
    ), 0)
    from unnest(p_events) e
    on conflict (tenant_id, hour) do update set bytes = excluded.bytes;
end $$;

create function routines.stored_bytes(p_tenant uuid) returns bigint language sql stable as $$
    select coalesce((select bytes from fencepost.stored_totals where tenant_id = p_tenant order by hour desc limit 1), 0)
        - coalesce((
            select bytes from fencepost.stored_totals
            where tenant_id = p_tenant and hour <= (
                select now() - make_interval(secs => keep_tasks_seconds) from fencepost.tenants where tenant_id = p_tenant
            )
            order by hour desc limit 1
        ), 0)
$$;

-- Records whether the tenant is over a limit. Each new task is an event, so a long queue is counted
-- again only after the log has grown by as much as the room that was left.
create function routines.judge_limits(p_tenant uuid) returns void language plpgsql as $$
declare
    v fencepost.tenant_limits;
    v_head bigint := coalesce((select position from fencepost.event_heads where tenant_id = p_tenant), 0);
    v_safe_until bigint;
    v_excess text;
begin
    select * into v from fencepost.tenant_limits where tenant_id = p_tenant;
    v_safe_until := greatest(v.queue_safe_until, routines.max_queued_tasks(v));
    if v_head >= v_safe_until and not routines.is_counted_at_once(v) then
        select v_head + routines.max_queued_tasks(v) - count(*) into v_safe_until from (
            select from fencepost.tasks
            -- `version > 0` selects the index `tasks_by_state`.
            where version > 0 and tenant_id = p_tenant and state in ('waiting', 'ready') limit routines.max_queued_tasks(v)
        ) queued;
        v_excess := case when v_safe_until = v_head then 'queue_full' end;
    end if;
    if routines.stored_bytes(p_tenant) >= routines.max_stored_bytes(v) then
        v_excess := 'storage_full';
    end if;
    if v_excess is distinct from v.excess or v_safe_until > greatest(v.queue_safe_until, routines.max_queued_tasks(v)) then
        insert into fencepost.tenant_limits (tenant_id, excess, queue_safe_until)
        select tenant_id, v_excess, v_safe_until from fencepost.tenants where tenant_id = p_tenant
        on conflict (tenant_id) do update set excess = v_excess, queue_safe_until = v_safe_until;
    end if;
end $$;
