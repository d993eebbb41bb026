-- Moves staged events into their tenants' logs. Returns how many each tenant got.
--
-- One transaction at a time does this, so positions become visible in order and a reader can miss none.
create function routines.publish_events(p_limit integer) returns table (tenant uuid, published bigint)
language plpgsql as $$
begin
    perform routines.enter(null);
    if (select min(seq) from fencepost.staged_events) is null then
        return;
    end if;
    perform pg_advisory_xact_lock(hashtext('fencepost'), hashtext('publish_events'));

    return query
    with moved as (
        delete from fencepost.staged_events e
        where seq = any (array(select seq from fencepost.staged_events order by seq limit p_limit))
        returning e.tenant_id, e.seq, e
    ), batch as materialized (
        select tenant_id, count(*) as size, array_agg(e order by seq) as events,
            coalesce((select h.position from fencepost.event_heads h where h.tenant_id = moved.tenant_id), 0) as head
        from moved group by tenant_id
    ), logged as (
        insert into fencepost.events (
            tenant_id, position, at, task_id, type, agent, subject_id, subject_name, actor_issuer, actor_subject, data
        )
        select e.tenant_id, batch.head + e.ordinality, e.at, e.task_id, e.type, e.agent, e.subject_id,
            e.subject_name, e.actor_issuer, e.actor_subject, e.data
        from batch, unnest(batch.events) with ordinality as e
    ), advanced as (
        insert into fencepost.event_heads (tenant_id, position)
        select tenant_id, head + size from batch
        on conflict (tenant_id) do update set position = excluded.position
    )
    select tenant_id, size from batch;
end $$;
