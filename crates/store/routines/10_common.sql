-- These files hold the current text of every SQL function. They are installed in name order, into a
-- schema named after their hash. The qualifier `routines` stands for that schema.
--
-- docs/internals/locks.md gives the order of all locks.
--
-- Query plans must be right even when they were cached while the tables were empty, so tables are
-- never joined freely. A batch reads through `lateral (… offset 0)`, which forces one index lookup
-- per item, and writes through `= any (ids)` with `array_position`. Under row-level security only a
-- plain comparison can use an index: even a `coalesce` around the value turns the lookup into a
-- scan.
--
-- Some partial indexes have a condition that is always true, such as `version > 0`. Only a query
-- that repeats the condition can use such an index, which keeps other plans off it.
--
-- To prevent deadlocks, locks are taken in this order: idempotency keys, tenants' flow locks, runs,
-- tasks by id, budgets. A claim never waits for a task's lock.

-- Confines the transaction to these tenants. Null opens it to all tenants, as background passes
-- need. The first call in a transaction decides, so no later call can widen access. No setting
-- outlasts the transaction, so a pooler may hand the connection on.
create function routines.enter(p_tenants uuid[]) returns void language plpgsql as $$
declare
    -- Results are assigned to this variable, because an assignment is much cheaper than a
    -- `perform`.
    v_ignored text;
begin
    if current_setting('fencepost.all_tenants', true) in ('on', 'off') then
        return;
    end if;
    if not row_security_active('fencepost.tasks'::regclass) then
        v_ignored := set_config('role', 'fencepost_app', true);
    end if;
    if current_setting('synchronous_commit') = 'off' then
        v_ignored := set_config('synchronous_commit', 'on', true);
    end if;
    v_ignored := set_config('plan_cache_mode', 'force_generic_plan', true)
        || set_config('enable_seqscan', 'off', true)
        || set_config('enable_bitmapscan', 'off', true)
        || set_config('jit', 'off', true)
        -- The timeout is short, so that one locked row cannot hold up the batches behind this call.
        -- Code that may wait longer sets its own timeout.
        || set_config('lock_timeout', '200ms', true)
        || set_config('idle_in_transaction_session_timeout', '20s', true)
        || set_config('fencepost.all_tenants', case when p_tenants is null then 'on' else 'off' end, true);
    if p_tenants[1] <> any (p_tenants) then
        v_ignored := set_config('fencepost.tenants', array(select distinct unnest(p_tenants))::text, true);
    else
        v_ignored := set_config('fencepost.tenants', coalesce(p_tenants[1:1], '{}')::text, true);
    end if;
end $$;

-- Returns a version 7 UUID. Postgres has a built-in function for this only from version 18.
create function routines.new_id(p_now timestamptz) returns uuid language sql as $$
    select encode(
        set_bit(set_bit(
            overlay(uuid_send(gen_random_uuid())
                placing substring(int8send(floor(date_part('epoch', p_now) * 1000)::bigint) from 3) from 1),
        52, 1), 53, 1),
    'hex')::uuid
$$;

create function routines.ms_between(p_from timestamptz, p_to timestamptz) returns bigint language sql immutable as $$
    select greatest(0, date_part('epoch', p_to - p_from) * 1000)::bigint
$$;

-- Returns the policy for an attempt that is cut off: its task's `on_expiry`, or else its agent's.
create function routines.on_expiry_of(p_attempt fencepost.attempts) returns text language sql stable as $$
    select coalesce(
        (select t.on_expiry from fencepost.tasks t where t.id = p_attempt.task_id),
        (select g.on_expiry from fencepost.agents g where g.tenant_id = p_attempt.tenant_id and g.name = p_attempt.agent)
    )
$$;

-- Returns how long an attempt has run. A silent attempt counts as running until its lease ended.
create function routines.running_ms(p_attempt fencepost.attempts, p_now timestamptz) returns bigint
language sql immutable as $$
    select routines.ms_between(p_attempt.started_at, least(p_now, p_attempt.lease_expires_at))
$$;
