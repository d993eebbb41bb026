-- An event about a task, and perhaps one of its attempts or its delivery.
create function routines.event(
    p_tenant uuid, p_at timestamptz, p_type text, p_task uuid, p_agent text, p_subject uuid,
    p_issuer text, p_actor text, p_data text
) returns fencepost.staged_event language sql immutable as $$
    select (p_tenant, p_at, p_task, p_subject, p_type, p_agent, null, p_issuer, p_actor, p_data)::fencepost.staged_event
$$;

-- Commits events with the change that they tell of. They keep their order.
create function routines.stage(p_events fencepost.staged_event[]) returns void language plpgsql as $$
begin
    insert into fencepost.staged_events (tenant_id, events)
    select (event).tenant_id, array_agg(event order by n)
    from (select unnest(p_events) as event, generate_subscripts(p_events, 1) as n) numbered
    group by 1;
end $$;
