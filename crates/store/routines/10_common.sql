-- These files are the current text of every function. They are installed in name order, into a schema named
-- after their hash, for which the qualifier `routines` stands.
--
-- Plans must be right even when they were cached while the tables were empty, so tables are never joined
-- freely. A batch reads through `lateral (… offset 0)`, which forces one index lookup per item, and writes
-- through `= any (ids)` with `array_position`. Under row-level security only a plain comparison can use an
-- index: even a `coalesce` around the value turns the lookup into a scan.
--
-- Against deadlocks, locks are taken in this order: idempotency keys, tenants' flow locks, tasks by id, budgets.
-- A claim never waits for a task.

-- Confines the transaction to these tenants, or with null opens it to all, as background passes need.
-- The first call in a transaction decides, so no later one can widen it. Nothing outlasts the transaction, so
-- a pooler may hand the connection on.
create function routines.enter(p_tenants uuid[]) returns void language plpgsql as $$
declare
    -- An assignment costs a fraction of a `perform`.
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
        -- Short, so that one locked row cannot hold up a lane. Whatever may wait longer says so.
        || set_config('lock_timeout', '200ms', true)
        || set_config('idle_in_transaction_session_timeout', '20s', true)
        || set_config('fencepost.all_tenants', case when p_tenants is null then 'on' else 'off' end, true);
    if p_tenants[1] <> any (p_tenants) then
        v_ignored := set_config('fencepost.tenants', array(select distinct unnest(p_tenants))::text, true);
    else
        v_ignored := set_config('fencepost.tenants', coalesce(p_tenants[1:1], '{}')::text, true);
    end if;
end $$;

-- A version 7 UUID, which Postgres has built in only from 18.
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

-- What follows if an attempt is cut off: its task's own policy, or else its agent's.
create function routines.on_expiry_of(p_attempt fencepost.attempts) returns text language sql stable as $$
    select coalesce(
        (select t.on_expiry from fencepost.tasks t where t.id = p_attempt.task_id),
        (select g.on_expiry from fencepost.agents g where g.tenant_id = p_attempt.tenant_id and g.name = p_attempt.agent)
    )
$$;

-- An attempt that fell silent ran, as far as anyone knows, until its lease ended.
create function routines.running_ms(p_attempt fencepost.attempts, p_now timestamptz) returns bigint
language sql immutable as $$
    select routines.ms_between(p_attempt.started_at, least(p_now, p_attempt.lease_expires_at))
$$;
