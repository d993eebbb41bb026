-- Sums a tenant's next events into `stats` and `usage_days`, off the hot path. Returns whether more are left.
create function routines.roll_up(p_tenant uuid, p_limit integer) returns boolean language plpgsql as $$
declare
    v_from bigint;
    v_to bigint;
    v_head bigint;
begin
    select position into v_head from fencepost.event_heads where tenant_id = p_tenant;
    if coalesce(v_head, 0) <= coalesce((select position from fencepost.rollup_heads where tenant_id = p_tenant), 0) then
        return false;
    end if;
    insert into fencepost.rollup_heads as h (tenant_id, position) values (p_tenant, 0)
    on conflict (tenant_id) do update set position = h.position
    returning position into v_from;
    v_to := greatest(v_from, least(v_head, v_from + p_limit));
    update fencepost.rollup_heads set position = v_to where tenant_id = p_tenant;

    with event as materialized (
        select e.at, e.type, e.task_id, coalesce(e.agent, '') as agent, facts.*
        from fencepost.events e,
            json_to_record(e.data::json) as facts(
                waited_ms bigint, running_ms bigint, input_tokens bigint, output_tokens bigint, cost_micros bigint
            )
        where e.tenant_id = p_tenant and e.position > v_from and e.position <= v_to
            and (e.type ^@ 'task.' or e.type ^@ 'attempt.')
    ), by_minute as (
        -- Each bucket of waits is twice as wide as the one before.
        select date_bin('1 minute', at, 'epoch') as at, agent, type,
            coalesce(length(ltrim(waited_ms::bit(64)::text, '0')), 0) as bucket,
            count(*) as count, coalesce(sum(waited_ms), 0) as sum_ms, coalesce(max(waited_ms), 0) as max_ms
        from event group by 1, 2, 3, 4
    ), counted as (
        insert into fencepost.stats as s (tenant_id, step_seconds, agent, at, type, bucket, count, sum_ms, max_ms)
        select p_tenant, step, whose, date_bin(make_interval(secs => step), at, 'epoch'), type, bucket,
            sum(count), sum(sum_ms), max(max_ms)
        from by_minute, unnest(array[60, 3600, 86400]) step, unnest(array[agent, '*']) whose
        group by 2, 3, 4, 5, 6
        on conflict (tenant_id, step_seconds, agent, at, type, bucket) do update set
            count = s.count + excluded.count, sum_ms = s.sum_ms + excluded.sum_ms,
            max_ms = greatest(s.max_ms, excluded.max_ms)
    ), pruned as (
        -- Finer steps serve only shorter periods.
        delete from fencepost.stats where ctid = any (array(
            select old.ctid
            from (select agent from by_minute union select '*') whose,
                (values (60, now() - interval '4 hours'), (3600, now() - interval '8 days')) step(seconds, kept_from),
                lateral (
                    select s.ctid from fencepost.stats s
                    where s.tenant_id = p_tenant and s.step_seconds = step.seconds and s.agent = whose.agent collate "C"
                        and s.at < step.kept_from
                    offset 0
                ) old
        ))
    ), spent as (
        select task_id, agent, (at at time zone 'UTC')::date as day,
            coalesce(sum(input_tokens), 0) as input_tokens, coalesce(sum(output_tokens), 0) as output_tokens,
            coalesce(sum(cost_micros), 0) as cost_micros, count(waited_ms) as attempts,
            -- The task's event repeats its attempt's figures, except after a success, which has only the task's.
            coalesce(sum(running_ms) filter (where type ^@ 'attempt.' or type = 'task.succeeded'), 0) as running_ms
        from event where coalesce(waited_ms, running_ms, input_tokens) is not null
        group by 1, 2, 3
    )
    insert into fencepost.usage_days as u (
        tenant_id, label_name, day, agent, label_value, input_tokens, output_tokens, cost_micros, attempts, running_ms
    )
    select p_tenant, label.key, day, agent, label.value,
        sum(input_tokens), sum(output_tokens), sum(cost_micros), sum(attempts), sum(running_ms)
    from spent cross join lateral (
        select '' as key, '' as value
        union all
        select * from json_each_text((select t.labels::json from fencepost.tasks t where t.id = spent.task_id))
    ) label
    group by 2, 3, 4, 5
    on conflict (tenant_id, label_name, day, agent, label_value) do update set
        input_tokens = u.input_tokens + excluded.input_tokens, output_tokens = u.output_tokens + excluded.output_tokens,
        cost_micros = u.cost_micros + excluded.cost_micros, attempts = u.attempts + excluded.attempts,
        running_ms = u.running_ms + excluded.running_ms;
    return v_to < v_head;
end $$;
