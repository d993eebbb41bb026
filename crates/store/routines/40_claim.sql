-- Starts an attempt on each task. The caller holds their locks, and has checked that they may start.
create function routines.start_attempts(p_tasks uuid[], p_issuers text[], p_subjects text[], p_now timestamptz)
returns void language plpgsql as $$
begin
    with dequeued as (
        delete from fencepost.queue where task_id = any (p_tasks)
    ), task as (
        update fencepost.tasks set
            state = 'active', version = version + 1, updated_at = p_now,
            attempts_made = attempts_made + 1, latest_attempt_id = routines.new_id(p_now)
        where id = any (p_tasks)
        returning id, tenant_id, agent, attempts_made, latest_attempt_id, array_position(p_tasks, id) as n
    ), attempt as (
        insert into fencepost.attempts (
            id, tenant_id, task_id, number, agent, worker_issuer, worker_subject,
            started_at, lease_seconds, lease_expires_at, timeout_at
        )
        select task.latest_attempt_id, task.tenant_id, task.id, task.attempts_made, task.agent,
            p_issuers[task.n], p_subjects[task.n], p_now, agent.lease_seconds,
            p_now + make_interval(secs => least(agent.lease_seconds, agent.timeout_seconds)),
            p_now + make_interval(secs => agent.timeout_seconds)
        from task cross join lateral (
            select a.lease_seconds, a.timeout_seconds from fencepost.agents a
            where a.tenant_id = task.tenant_id and a.name = task.agent offset 0
        ) agent
        returning *
    )
    insert into fencepost.staged_events (tenant_id, at, task_id, type, agent, subject_id, actor_issuer, actor_subject, data)
    select tenant_id, p_now, task_id, 'attempt.started', agent, id, worker_issuer, worker_subject,
        format('{"number":%s}', number)
    from attempt;
end $$;

-- How many more attempts the agent may start, or null for any number. Slots are counted from the leases
-- themselves, so none can leak. To act on a limit, hold the agent's lock.
create function routines.free_slots(p_agent fencepost.agents) returns integer language plpgsql stable as $$
begin
    if p_agent.paused then
        return 0;
    elsif p_agent.max_concurrency is null then
        return null;
    end if;
    return greatest(0, p_agent.max_concurrency - (
        select count(*) from fencepost.attempts
        where leased and tenant_id = p_agent.tenant_id and agent = p_agent.name
    ));
end $$;

-- Serves claims in the order given. Each gets a row for every lease, or one row without a task.
--
-- A claim stops once its inputs reach `p_claim_bytes`, and the call once all reach `p_call_bytes`.
create function routines.claim(
    p_tenants uuid[], p_agents text[], p_max integer[], p_issuers text[], p_subjects text[],
    p_claim_bytes integer, p_call_bytes integer
) returns table (
    item integer,
    agent_exists boolean,
    held_back boolean, -- the size limits left a task unclaimed
    next_in_seconds double precision, -- until the agent has another task to give, as far as is known
    agent_instruction text,
    task fencepost.tasks, attempt fencepost.attempts, instruction text, input text
) language plpgsql as $$
declare
    v_now timestamptz;
    v_tasks uuid[];
    v_items integer[];
    v_issuers text[];
    v_subjects text[];
    v_held_back boolean;
begin
    perform routines.enter(p_tenants);

    -- Claims on an agent with a limit take turns, on every replica. Other agents are not locked.
    perform
    from (select distinct * from unnest(p_tenants, p_agents) as ask(tenant_id, agent) order by 1, 2) wanted
    cross join lateral (
        select from fencepost.agents a
        where a.tenant_id = wanted.tenant_id and a.name = wanted.agent and a.max_concurrency is not null
        for no key update
    ) locked;
    v_now := clock_timestamp();

    update fencepost.queue set due_at = null
    where task_id = any (array(
        select due.task_id
        from (select distinct * from unnest(p_tenants, p_agents) as ask(tenant_id, agent)) wanted
        cross join lateral (
            select q.task_id from fencepost.queue q
            where q.tenant_id = wanted.tenant_id and q.agent = wanted.agent and q.due_at <= v_now
            order by q.due_at limit 5000 for no key update skip locked
        ) due
    ));

    with wanted as (
        -- `turns` names the claim that gets each task, best first.
        select tenant_id, agent, array_agg(n order by n) as turns
        from unnest(p_tenants, p_agents, p_max) with ordinality as ask(tenant_id, agent, max, n),
            generate_series(1, max)
        group by tenant_id, agent
    ), picked as (
        select pick.id, pick.bytes, pick.place, wanted.turns[pick.place]::integer as n
        from wanted
        cross join lateral (
            select routines.free_slots(a) as slots, coalesce(octet_length(a.instruction), 0) as bytes
            from fencepost.agents a where a.tenant_id = wanted.tenant_id and a.name = wanted.agent offset 0
        ) agent
        cross join lateral (
            select best.id, best.input_bytes + agent.bytes as bytes, row_number() over () as place
            from (
                select t.id, t.input_bytes
                from fencepost.queue q
                cross join lateral (
                    -- The queue row may be stale by the time that the lock is ours, so the task has the last word.
                    select t.id, t.input_bytes from fencepost.tasks t
                    where t.id = q.task_id and t.state = 'ready' and t.agent = q.agent
                        and t.ready_at <= clock_timestamp()
                    for no key update skip locked
                ) t
                where q.tenant_id = wanted.tenant_id and q.agent = wanted.agent and q.due_at is null
                order by q.priority desc, q.task_id
                limit least(cardinality(wanted.turns), agent.slots)
            ) best
        ) pick
    ), sized as (
        select *, sum(bytes) over (partition by n order by place) - bytes < p_claim_bytes as fits_claim
        from picked
    ), judged as (
        select *, fits_claim
            and sum(bytes) filter (where fits_claim) over (order by n, place) - bytes < p_call_bytes as fits
        from sized
    )
    select array_agg(id) filter (where fits), array_agg(n) filter (where fits),
        array_agg(p_issuers[n]) filter (where fits), array_agg(p_subjects[n]) filter (where fits),
        coalesce(bool_or(not fits), false)
    into v_tasks, v_items, v_issuers, v_subjects, v_held_back
    from judged;

    if v_tasks is not null then
        v_now := clock_timestamp();
        perform routines.start_attempts(v_tasks, v_issuers, v_subjects, v_now);
    end if;

    return query
    select claim.n::integer, agent.known is not null, v_held_back, agent.next_in_seconds,
        case when lease.task_id is not null then agent.instruction end,
        lease.task, lease.attempt, lease.instruction, lease.input
    from (
        select tenant_id, agent, array_agg(n) as items
        from unnest(p_tenants, p_agents) with ordinality as ask(tenant_id, agent, n)
        group by tenant_id, agent
    ) wanted
    left join lateral (
        select true as known, a.instruction, case
            when routines.free_slots(a) = 0 then null
            else coalesce(
                (select 0 from fencepost.queue q
                 where q.tenant_id = a.tenant_id and q.agent = a.name and q.due_at is null
                 order by q.priority desc, q.task_id limit 1),
                (select greatest(0, date_part('epoch', q.due_at - v_now)) from fencepost.queue q
                 where q.tenant_id = a.tenant_id and q.agent = a.name and q.due_at is not null
                 order by q.due_at limit 1)
            )
        end as next_in_seconds
        from fencepost.agents a where a.tenant_id = wanted.tenant_id and a.name = wanted.agent offset 0
    ) agent on true
    cross join unnest(wanted.items) as claim(n)
    left join lateral (
        select v_tasks[place] as task_id, whole.*
        from unnest(array_positions(v_items, claim.n::integer)) as place,
            routines.read_task(v_tasks[place], true) as whole
    ) lease on true;
end $$;
