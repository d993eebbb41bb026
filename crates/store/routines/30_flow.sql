-- These functions implement flow control, which decides what holds a ready task back.
--
-- Any code that acts on a limit, or changes who holds a concurrency key, first takes its tenant's
-- flow lock. If no limit applies to a task, then creating, claiming, heartbeating and completing it
-- never take that lock.

-- A transaction that has locked runs ahead of their tenant must not wait here, since the holder may
-- be waiting for those runs. Nor must a batch that others are queued behind. Either fails instead,
-- and starts again.
create function routines.lock_flow(p_tenants uuid[]) returns void language plpgsql as $$
begin
    if current_setting('fencepost.never_wait', true) = 'on' then
        if exists (
            select from unnest(p_tenants) tenant where not pg_try_advisory_xact_lock(hashtext('fencepost flow'), hashtext(tenant::text))
        ) then
            raise 'the tenant is locked' using errcode = 'FP001';
        end if;
        return;
    end if;
    perform pg_advisory_xact_lock(hashtext('fencepost flow'), lock_id)
    from (select distinct hashtext(tenant::text) as lock_id from unnest(p_tenants) tenant order by 1) locks;
end $$;

create function routines.lane_of(p_fairness_key text) returns integer language sql immutable as $$
    select coalesce(hashtext(p_fairness_key) & 2147483647 | 1, 0)
$$;

-- Returns a task's queue row. There is no row unless the task is ready, has an agent, and awaits no
-- review.
create function routines.queue_row(p_task fencepost.tasks, p_now timestamptz) returns setof fencepost.queue
language sql stable as $$
    select p_task.id, p_task.tenant_id, case when p_task.ready_at > p_now then p_task.ready_at end, p_task.priority,
        routines.lane_of(p_task.fairness_key),
        coalesce(p_task.concurrency_key, p_task.fairness_key, p_task.budgets, p_task.payers[1]) is not null,
        p_task.agent, p_task.concurrency_key
    where p_task.state = 'ready' and p_task.agent is not null and not p_task.review_due
$$;

-- Returns the task that holds a concurrency key. A task holds its key while it has a lease, which
-- outlasts a cancellation, and while it is uncertain.
create function routines.key_holder(p_tenant uuid, p_agent text, p_key text) returns uuid language sql stable as $$
    select coalesce(
        (select task_id from fencepost.attempts
         where leased and tenant_id = p_tenant and agent = p_agent and concurrency_key = p_key),
        (select id from fencepost.tasks
         where finished_at is null and tenant_id = p_tenant and agent = p_agent and concurrency_key = p_key
            and state = 'uncertain' limit 1)
    )
$$;

-- Unparks the best task that waits behind each of these tasks. It is called whenever a task gives
-- up its concurrency key or its place in the queue.
--
-- A claim parks the tasks that wait for a held key, so that no later claim walks over them. The
-- unparked task comes from the next lane if there is one, so that fairness keys also take turns at
-- a concurrency key.
create function routines.unpark_behind(p_tasks uuid[]) returns void language plpgsql as $$
begin
    update fencepost.queue set due_at = null
    where task_id = any (array(
        select coalesce(in_next_lane.task_id, best.task_id)
        from (
            -- The lane is computed here. Under row-level security, computing it in the search below
            -- would filter all of the key's rows instead of using the index.
            select distinct tenant_id, agent, concurrency_key, routines.lane_of(fairness_key) as lane
            from fencepost.tasks where id = any (p_tasks) and concurrency_key is not null offset 0
        ) t
        cross join lateral (
            select q.task_id, q.priority from fencepost.queue q
            where q.tenant_id = t.tenant_id and q.agent = t.agent and q.concurrency_key = t.concurrency_key
                and q.due_at = 'infinity'
            order by q.priority desc, q.lane, q.task_id limit 1
        ) best
        left join lateral (
            select q.task_id from fencepost.queue q
            where q.tenant_id = t.tenant_id and q.agent = t.agent and q.concurrency_key = t.concurrency_key
                and q.due_at = 'infinity' and q.priority = best.priority and q.lane > t.lane
            order by q.priority desc, q.lane, q.task_id limit 1
        ) in_next_lane on true
    ));
end $$;

-- Returns the operator's pauses that hold a tenant back: the tenant's own, and the installation's.
create function routines.pauses_of(p_tenant uuid) returns setof fencepost.pauses language sql stable as $$
    select * from fencepost.pauses p where p.tenant_id in (p_tenant, '00000000-0000-0000-0000-000000000000')
$$;

-- Returns whether anything other than the agent's own `paused` limits its starts.
create function routines.is_limited(p_agent fencepost.agents) returns setof boolean language sql stable as $$
    select coalesce(p_agent.max_concurrency, p_agent.start_limit) is not null or exists (
        select from fencepost.budgets b where b.tenant_id = p_agent.tenant_id and b.owner in ('', p_agent.name)
    ) or exists (select from routines.pauses_of(p_agent.tenant_id))
$$;

-- What an agent's limits allow now. `slots` is how many attempts may start. At 0, the other fields
-- say why, and `fails` says that the waiting tasks must be failed. Above 0, a `detail` says why
-- only delegated tasks may start.
create type routines.gate as (slots integer, kind text, detail text, until timestamptz, fails boolean);

-- Evaluates an agent's limits. Slots and starts are counted from the attempts themselves, so no
-- slot can leak.
create function routines.gate_of(p_agent fencepost.agents, p_now timestamptz) returns routines.gate
language plpgsql stable as $$
declare
    v_owners text[] := array['', p_agent.name];
    v_slots bigint;
    v_window interval := make_interval(secs => p_agent.start_seconds);
    v_oldest timestamptz;
    v_spent record;
    v_budgeted boolean;
    v_room record;
    v_only_delegated text;
    v_paused text;
begin
    select case when tenant_id = p_agent.tenant_id then 'tenant' else 'installation' end into v_paused
    from routines.pauses_of(p_agent.tenant_id);
    if found then
        return (0, 'paused', format('an operator has paused the %s', v_paused), null, false)::routines.gate;
    elsif p_agent.paused then
        return (0, 'paused', format('the agent `%s` is paused', p_agent.name), null, false)::routines.gate;
    end if;

    for v_spent in select * from routines.spent_budget(p_agent.tenant_id, v_owners, p_now, true) loop
        return (0, 'budget', v_spent.detail, v_spent.resets_at, v_spent.fails)::routines.gate;
    end loop;
    select least(min((s.budget).max_attempts - s.attempts), 1000000), count(*) > 0 into v_slots, v_budgeted
    from routines.budgets_of(p_agent.tenant_id, v_owners, p_now) s;

    if v_budgeted then
        select * into v_room from routines.room_in_budgets(p_agent.tenant_id, p_agent.name, v_owners, false, p_now);
        if v_room.slots <= 0 then
            v_only_delegated := v_room.detail;
            select * into v_room from routines.room_in_budgets(p_agent.tenant_id, p_agent.name, v_owners, true, p_now);
            if v_room.slots <= 0 then
                return (0, 'budget', v_only_delegated, null, false)::routines.gate;
            end if;
        end if;
        v_slots := least(v_slots, v_room.slots);
    end if;

    if p_agent.max_concurrency is not null then
        select least(v_slots, p_agent.max_concurrency - count(*)) into v_slots from fencepost.attempts
        where leased and tenant_id = p_agent.tenant_id and agent = p_agent.name;
        if v_slots <= 0 then
            return (0, 'max_concurrency',
                format('the agent `%s` is at its max_concurrency of %s', p_agent.name, p_agent.max_concurrency),
                null, false)::routines.gate;
        end if;
    end if;

    if p_agent.start_limit is not null then
        select least(v_slots, p_agent.start_limit - count(*)), min(started_at) into v_slots, v_oldest
        from (
            select started_at from fencepost.attempts
            where paced and tenant_id = p_agent.tenant_id and agent = p_agent.name and started_at > p_now - v_window
            order by started_at desc limit p_agent.start_limit
        ) recent;
        if v_slots <= 0 then
            return (0, 'start_rate',
                format('the agent `%s` is at its start_rate of %s per %s seconds',
                    p_agent.name, p_agent.start_limit, p_agent.start_seconds),
                v_oldest + v_window, false)::routines.gate;
        end if;
    end if;
    return (v_slots, null, v_only_delegated, null, false)::routines.gate;
end $$;

-- Returns the name of a task's repository in lower case, or null if the task has no workspace.
create function routines.repository_of(p_workspace text) returns text language sql immutable as $$
    select lower((p_workspace::json ->> 'repository') collate "C")
$$;

-- Returns whether runners work for the task's agent, and none of them has the task's repository.
create function routines.lacks_runner(p_task fencepost.tasks, p_now timestamptz) returns boolean language sql stable as $$
    select not bool_or((p_task.agent || ' ' || routines.repository_of(p_task.workspace)) like taken)
    from fencepost.runners r, unnest(r.takes) taken
    where r.tenant_id = p_task.tenant_id and r.last_contact_at > p_now - interval '1 minute'
        and starts_with(taken, p_task.agent || ' ')
$$;

-- Returns why a waiting or ready task cannot start, as JSON, or null if the task only lacks a
-- worker. `p_gate` is the gate of the task's agent.
create function routines.blocked_by(p_task fencepost.tasks, p_gate routines.gate, p_now timestamptz) returns text
language plpgsql stable as $$
declare
    v_kind text;
    v_detail text;
    v_until timestamptz;
    v_holder uuid;
begin
    if p_task.concurrency_key is not null then
        v_holder := routines.key_holder(p_task.tenant_id, p_task.agent, p_task.concurrency_key);
    end if;
    if coalesce(p_task.budgets, p_task.payers[1]) is not null then
        select 'budget', detail, resets_at into v_kind, v_detail, v_until
        from routines.spent_budget(p_task.tenant_id, routines.task_owners(p_task.id), p_now, true);
    end if;
    if v_kind is null and p_gate.slots > 0 and p_gate.detail is not null and not routines.is_delegated(p_task) then
        select 'budget', p_gate.detail into v_kind, v_detail;
    elsif v_kind is null and p_task.payers is not null then
        select 'budget', detail into v_kind, v_detail
        from routines.room_in_budgets(p_task.tenant_id, p_task.agent, p_task.payers, routines.is_delegated(p_task), p_now)
        where slots <= 0;
    end if;

    -- The runners and the backoff are tested last, because starting a task by its id skips those and
    -- nothing else.
    if p_task.state = 'waiting' then
        select 'approval', 'the task is waiting for an approval', null into v_kind, v_detail, v_until;
    elsif p_task.review_due then
        select 'review', 'its skills and approvals are about to be checked', null into v_kind, v_detail, v_until;
    elsif p_task.agent is null then
        select 'unassigned', 'the task has no agent', null into v_kind, v_detail, v_until;
    elsif p_task.run_at > p_now then
        select 'run_at', 'the task is not due before its run_at', p_task.run_at into v_kind, v_detail, v_until;
    elsif p_task.ready_at > p_now and p_task.attempts_used = 0 then
        select 'debounce', 'the task waits for newer ones with its key', p_task.ready_at into v_kind, v_detail, v_until;
    elsif v_holder is not null then
        return json_build_object('kind', 'concurrency_key', 'holder', v_holder,
            'detail', format('another task holds the key `%s`', p_task.concurrency_key));
    elsif v_kind is not null then
        null;
    elsif p_gate.slots = 0 then
        select p_gate.kind, p_gate.detail, p_gate.until into v_kind, v_detail, v_until;
    elsif p_task.workspace is not null and routines.lacks_runner(p_task, p_now) then
        select 'no_runner', format('no runner of the agent `%s` has the repository `%s`', p_task.agent, p_task.workspace::json ->> 'repository')
        into v_kind, v_detail;
    elsif p_task.ready_at > p_now then
        select 'backoff', 'the task waits after a failed attempt', p_task.ready_at into v_kind, v_detail, v_until;
    else
        return null;
    end if;
    return json_build_object('kind', v_kind, 'detail', v_detail,
        'until', to_char(v_until at time zone 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"'));
end $$;

-- Takes up to `p_wanted` requests from the tenant's token bucket, which all replicas share. If none
-- is granted, `retry_in_seconds` says when the next request will be available.
create function routines.take_requests(p_tenant uuid, p_wanted integer, out granted integer, out retry_in_seconds double precision)
language plpgsql as $$
declare
    v fencepost.tenant_limits;
    v_now timestamptz;
    v_per_second double precision;
    v_tokens double precision;
begin
    perform routines.enter(array[p_tenant]);
    set local lock_timeout = '10s';
    -- A crash that loses this commit only hands out a few requests twice.
    set local synchronous_commit = off;
    select * into v from fencepost.tenant_limits where tenant_id = p_tenant for no key update;
    v_now := clock_timestamp();
    v_per_second := v.request_limit::double precision / v.request_seconds;
    v_tokens := least(v.request_limit, v.request_tokens + date_part('epoch', v_now - v.refilled_at) * v_per_second);
    -- If the limit has just been lifted, its values are null, and `least` grants all that is
    -- wanted.
    granted := least(p_wanted, floor(v_tokens));
    retry_in_seconds := coalesce(greatest(0, 1 - v_tokens) / v_per_second, 0);
    update fencepost.tenant_limits set request_tokens = v_tokens - granted, refilled_at = v_now
    where tenant_id = p_tenant and granted > 0;
end $$;
