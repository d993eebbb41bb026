-- The calls that a worker makes under its fence. In each, `p_reach` is the agent that the caller's token is
-- bound to, if any, and `p_generations` is what the fence proved.

create function routines.lock_tasks_of(p_attempts uuid[]) returns void language plpgsql as $$
begin
    perform from fencepost.tasks
    where id = any (array(select task_id from fencepost.attempts where id = any (p_attempts)))
    order by id for no key update;
end $$;

-- Each item with its attempt, which is null if the caller cannot see it.
create function routines.fenced_items(p_tenants uuid[], p_reach text[], p_attempts uuid[])
returns table (n integer, attempt fencepost.attempts) language sql stable as $$
    select item.n::integer, seen.a
    from unnest(p_tenants, p_reach, p_attempts) with ordinality as item(tenant_id, reach, id, n)
    left join lateral (
        select a from fencepost.attempts a
        where a.id = item.id and a.tenant_id = item.tenant_id and (item.reach is null or a.agent = item.reach)
        offset 0
    ) seen on true
$$;

create function routines.heartbeat(
    p_tenants uuid[], p_reach text[], p_attempts uuid[], p_generations integer[], p_progress text[]
) returns table (item integer, objection text, attempt fencepost.attempts) language plpgsql as $$
declare
    v_now timestamptz;
    v_clock timestamptz;
    v_ids uuid[];
    v_items integer[];
begin
    perform routines.enter(p_tenants);
    perform routines.lock_tasks_of(p_attempts);
    v_now := clock_timestamp();
    v_clock := routines.lease_clock(v_now);

    -- Of several items for one attempt, `array_position` finds the last that reported progress.
    select array_agg((i.attempt).id order by p_progress[i.n] is null, i.n desc),
        array_agg(i.n order by p_progress[i.n] is null, i.n desc)
    into v_ids, v_items
    from routines.fenced_items(p_tenants, p_reach, p_attempts) i
    where routines.objection(i.attempt, p_generations[i.n], v_clock) is null;

    update fencepost.attempts set
        lease_expires_at = least(v_now + make_interval(secs => lease_seconds), timeout_at),
        graced = false,
        progress = coalesce(p_progress[v_items[array_position(v_ids, id)]], progress)
    where id = any (v_ids);

    return query
    select i.n, routines.objection(i.attempt, p_generations[i.n], v_clock), i.attempt
    from routines.fenced_items(p_tenants, p_reach, p_attempts) i;
end $$;

-- The wait after the given number of used attempts: doubling up to an hour, plus up to a quarter as jitter.
create function routines.backoff(p_base_seconds integer, p_used integer) returns interval language sql as $$
    select make_interval(secs =>
        least(p_base_seconds * 2 ^ least(p_used - 1, 12), greatest(p_base_seconds, 3600)) * (1 + random() / 4))
$$;

-- Ends attempts: completions, releases and expiries alike. The caller has decided the task's next state, both
-- for when attempts are left and for when they are spent.
--
-- The verdict is `ended`, `repeated` (this very ending was recorded before), or an objection.
create function routines.end_attempts(
    p_tenants uuid[], p_reach text[], p_attempts uuid[], p_generations integer[],
    p_states text[], p_next_if_left text[], p_next_if_spent text[],
    p_results text[], p_reasons text[], p_observed text[], p_digests bytea[],
    p_issuers text[], p_subjects text[], p_with_input boolean[]
) returns table (
    item integer,
    verdict text,
    wake boolean, -- a waiting worker may now have something to claim
    task fencepost.tasks, attempt fencepost.attempts, instruction text, input text
) language plpgsql as $$
declare
    v_now timestamptz;
    v_clock timestamptz;
    v_ids uuid[];
    v_tasks uuid[];
    v_items integer[];
begin
    perform routines.enter(p_tenants);
    perform routines.lock_tasks_of(p_attempts);
    v_now := clock_timestamp();
    v_clock := routines.lease_clock(v_now);

    -- The first acceptable item for an attempt wins. Any other is judged at the end, against what that did.
    select array_agg(id), array_agg(task_id), array_agg(n) into v_ids, v_tasks, v_items
    from (
        select distinct on ((i.attempt).id) (i.attempt).id, (i.attempt).task_id, i.n
        from routines.fenced_items(p_tenants, p_reach, p_attempts) i
        where (i.attempt).leased and case p_states[i.n]
            when 'expired' then not routines.lease_holds((i.attempt).lease_expires_at, v_clock)
            when 'released' then
                coalesce(routines.objection(i.attempt, p_generations[i.n], v_clock), 'cancelled') = 'cancelled'
            else routines.objection(i.attempt, p_generations[i.n], v_clock) is null
        end
        order by (i.attempt).id, i.n
    ) winner;

    with let_go as (
        -- A cancelled attempt has ended already, and only gives up its lease.
        update fencepost.attempts set leased = false where id = any (v_ids) and state = 'cancelled'
    ), ended as (
        update fencepost.attempts a set
            leased = false, finished_at = v_now,
            (state, reason, observed, result, completion_digest) = (
                select p_states[n], p_reasons[n], p_observed[n],
                    case when p_states[n] = 'failed' then p_results[n] end, p_digests[n]
                from (select v_items[array_position(v_ids, a.id)] as n offset 0) winner
            )
        where a.id = any (v_ids) and a.state = 'active'
    ), moved as (
        update fencepost.tasks t set
            version = t.version + 1, updated_at = v_now,
            (state, attempts_used, ready_at, finished_at, result, reason) = (
                select next.state, used,
                    case when next.state = 'ready' and used > t.attempts_used
                        then v_now + routines.backoff(a.retry_backoff_seconds, used) else t.ready_at end,
                    case when next.state in ('succeeded', 'failed') then v_now end,
                    case when next.state <> 'ready' then p_results[n] end,
                    case when next.state <> 'ready' then p_reasons[n] end
                from fencepost.agents a,
                    (select v_items[array_position(v_tasks, t.id)] as n offset 0) winner,
                    lateral (select t.attempts_used + (p_states[n] <> 'released')::integer as used) counted,
                    lateral (select case
                        when used < a.max_attempts then p_next_if_left[n] else p_next_if_spent[n] end as state
                    ) next
                where a.tenant_id = t.tenant_id and a.name = t.agent
            )
        where t.id = any (v_tasks) and t.state = 'active'
        returning t.id, t.tenant_id, t.agent, t.state, t.priority, t.ready_at, t.latest_attempt_id,
            t.attempts_made, v_items[array_position(v_tasks, t.id)] as n
    ), requeued as (
        insert into fencepost.queue (task_id, tenant_id, due_at, priority, agent)
        select id, tenant_id, case when ready_at > v_now then ready_at end, priority, agent
        from moved where state = 'ready'
    )
    insert into fencepost.staged_events (tenant_id, at, task_id, type, agent, subject_id, actor_issuer, actor_subject, data)
    select tenant_id, v_now, id, event.type, agent, latest_attempt_id, p_issuers[n], p_subjects[n],
        format('{"number":%s,"result_bytes":%s}', attempts_made, coalesce(octet_length(p_results[n]), 0))
    from moved cross join lateral (values
        -- `task.succeeded` says all there is to say of its attempt.
        ('attempt.' || nullif(p_states[n], 'succeeded')),
        ('task.' || case state when 'ready' then 'requeued' else state end)
    ) as event(type)
    where event.type is not null;

    return query
    select i.n,
        case
            when i.n = any (v_items) then 'ended'
            when judged.objection = 'finished' and (i.attempt).completion_digest = p_digests[i.n] then 'repeated'
            when judged.objection = 'cancelled' and p_states[i.n] = 'released' then 'repeated'
            else judged.objection
        end,
        (whole.task).state = 'ready' or exists (
            select from fencepost.agents a
            where a.tenant_id = (i.attempt).tenant_id and a.name = (i.attempt).agent and a.max_concurrency is not null
            offset 0
        ),
        whole.*
    from routines.fenced_items(p_tenants, p_reach, p_attempts) i
    cross join lateral (select routines.objection(i.attempt, p_generations[i.n], v_clock)) judged(objection)
    left join lateral routines.read_task(
        case when i.n = any (v_items) then (i.attempt).task_id end, p_with_input[i.n]
    ) whole on true;
end $$;
