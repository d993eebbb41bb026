-- Sums a tenant's next events into `stats` and `usage_days`, off the hot path. It also notes where
-- each task's events are, marks receipts as due and checks the tenant's limits. Returns whether more
-- events are left.
create function routines.roll_up(p_tenant uuid, p_limit integer) returns boolean language plpgsql as $$
declare
    v_from bigint;
    v_to bigint;
    v_head bigint;
    v_has_labels boolean;
    v_events routines.summed_event[];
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
    v_has_labels := exists (select from fencepost.task_labels where tenant_id = p_tenant);

    v_events := array(
        select (
            position, page, at, (facts).waited_ms,
            -- A task's event repeats its attempt's running time, so only the attempt's event
            -- counts. A success is the exception, because it has only the task's event.
            case when type ^@ 'attempt.' or type = 'task.succeeded' then (facts).running_ms end,
            (facts).input_tokens, (facts).output_tokens, (facts).cost_micros,
            coalesce((facts).input_bytes, (facts).result_bytes, (facts).output_bytes, (facts).body_bytes, (facts).bytes, 0)
                + coalesce((facts).instruction_bytes, 0),
            task_id, subject_id, type, agent
        )::routines.summed_event
        from (
            select *, json_populate_record(null::routines.facts, data::json) as facts
            from routines.events_between(p_tenant, v_from, v_to) offset 0
        ) e
    );

    insert into fencepost.task_events (tenant_id, task_id, position, pages)
    select p_tenant, task_id, max(position), array_agg(page) from unnest(v_events) where task_id is not null
    group by task_id order by task_id;

    with event as not materialized (
        select at, type collate "C", task_id, coalesce(agent, '') collate "C" as agent, waited_ms, input_tokens,
            output_tokens, cost_micros, running_ms
        from unnest(v_events) where type ^@ 'task.' or type ^@ 'attempt.'
    ), by_minute as materialized (
        -- Each bucket of waits is twice as wide as the one before.
        select date_bin('1 minute', at, 'epoch') as at, agent, type,
            coalesce(floor(ln(nullif(waited_ms, 0) + 0.5::double precision) / ln(2::double precision)) + 1, 0) as bucket,
            count(*) as count, coalesce(sum(waited_ms), 0) as sum_ms, coalesce(max(waited_ms), 0) as max_ms,
            sum(input_tokens) as input_tokens, sum(output_tokens) as output_tokens, sum(cost_micros) as cost_micros,
            count(waited_ms) as attempts, sum(running_ms) as running_ms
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
        -- Old rows of the finer steps are deleted, because only short periods use those steps.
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
        select '' as name, '' as value, at, agent, input_tokens, output_tokens, cost_micros, attempts, running_ms
        from by_minute where coalesce(nullif(attempts, 0), running_ms, input_tokens) is not null
        union all
        select label.key, label.value, at, agent, input_tokens, output_tokens, cost_micros,
            (waited_ms is not null)::integer, running_ms
        from event, lateral (
            select l.* from fencepost.tasks t, json_each_text(t.labels::json) l where t.id = event.task_id offset 0
        ) label
        where coalesce(waited_ms, running_ms, input_tokens) is not null and v_has_labels
    )
    insert into fencepost.usage_days as u (
        tenant_id, label_name, day, agent, label_value, input_tokens, output_tokens, cost_micros, attempts, running_ms
    )
    select p_tenant, name, (at at time zone 'UTC')::date, agent, value, coalesce(sum(input_tokens), 0),
        coalesce(sum(output_tokens), 0), coalesce(sum(cost_micros), 0), sum(attempts), coalesce(sum(running_ms), 0)
    from spent
    group by 2, 3, 4, 5
    on conflict (tenant_id, label_name, day, agent, label_value) do update set
        input_tokens = u.input_tokens + excluded.input_tokens, output_tokens = u.output_tokens + excluded.output_tokens,
        cost_micros = u.cost_micros + excluded.cost_micros, attempts = u.attempts + excluded.attempts,
        running_ms = u.running_ms + excluded.running_ms;
    perform routines.note_endings(p_tenant, v_events);
    perform routines.add_to_storage(p_tenant, v_events);
    if v_to = v_head then
        perform routines.judge_limits(p_tenant);
    end if;
    return v_to < v_head;
end $$;
