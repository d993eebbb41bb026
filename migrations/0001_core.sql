-- Tables only. The functions over them live in crates/store/routines.
--
-- Users' JSON is `text`, because `jsonb` refuses \u0000 and rewrites what it keeps. The hot tables have no
-- foreign keys, whose per-row triggers would cost more than the writes. Their primary keys are one column, and
-- their other indexes are partial, so that a plan made while they were empty cannot pick the wrong index.

-- The installation ---------------------------------------------------------------------------------------------

create table fencepost.keys (
    id uuid primary key,
    purpose text not null check (purpose in ('token', 'fence', 'sealing')),
    sealed bytea not null, -- under the master key
    created_at timestamptz not null default clock_timestamp()
);
create unique index keys_one_per_purpose on fencepost.keys (purpose);

-- When any replica last reached the database.
create table fencepost.liveness (
    singleton boolean primary key default true check (singleton),
    stamped_at timestamptz not null
);
insert into fencepost.liveness (stamped_at) values (clock_timestamp());

-- Tenants and their settings -----------------------------------------------------------------------------------

-- Operators' tokens, keys and events belong to the nil id, which has no row here.
create table fencepost.tenants (
    tenant_id uuid primary key,
    slug text collate "C" not null unique,
    created_at timestamptz not null default clock_timestamp()
);

create table fencepost.tokens (
    id uuid primary key,
    tenant_id uuid not null,
    subject text not null,
    scopes text[] not null,
    agent text,
    minter_issuer text not null,
    minter_subject text not null,
    created_at timestamptz not null,
    expires_at timestamptz not null,
    revoked_at timestamptz
);
create index tokens_listing on fencepost.tokens (tenant_id, created_at, id);

create table fencepost.agents (
    tenant_id uuid not null references fencepost.tenants,
    name text collate "C" not null,
    description text,
    instruction text,
    lease_seconds integer not null check (lease_seconds > 0),
    timeout_seconds integer not null check (timeout_seconds > 0),
    max_attempts integer not null check (max_attempts > 0),
    retry_backoff_seconds integer not null check (retry_backoff_seconds >= 0),
    on_expiry text not null check (on_expiry in ('retry', 'fail', 'hold')),
    max_concurrency integer check (max_concurrency > 0),
    paused boolean not null,
    version integer not null default 1,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    primary key (tenant_id, name)
);

create table fencepost.hooks (
    tenant_id uuid not null references fencepost.tenants,
    name text collate "C" not null,
    spec text not null, -- JSON, without the secrets
    sealed_secrets bytea not null,
    version integer not null default 1,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    primary key (tenant_id, name)
);

-- Tasks --------------------------------------------------------------------------------------------------------

-- A task's row lock guards the task, its attempts and its place in the queue.
create table fencepost.tasks (
    id uuid primary key,
    tenant_id uuid not null,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    ready_at timestamptz not null, -- no claim takes it earlier: `run_at`, or the end of a backoff
    run_at timestamptz,
    finished_at timestamptz,
    latest_attempt_id uuid,
    version integer not null default 1,
    priority integer not null,
    input_bytes integer not null, -- with the instruction's, to bound a claim's reply
    attempts_made integer not null default 0,
    attempts_used integer not null default 0, -- against `max_attempts`; a retry resets it
    state text collate "C" not null
        check (state in ('waiting', 'ready', 'active', 'uncertain', 'succeeded', 'failed', 'cancelled')),
    agent text collate "C",
    title text not null,
    labels text, -- JSON
    reference text,
    source text, -- JSON
    creator_issuer text not null,
    creator_subject text not null,
    reason text,
    result text -- JSON
) with (autovacuum_vacuum_scale_factor = 0.05);
-- Every row has `version > 0`. Only the list queries say so, which keeps other plans off these two.
create index tasks_by_state on fencepost.tasks (tenant_id, state, created_at, id) where version > 0;
create index tasks_by_agent on fencepost.tasks (tenant_id, agent, state, created_at, id) where version > 0;

-- Apart from `tasks`, so that a change of state does not copy them.
create table fencepost.task_inputs (
    task_id uuid primary key,
    tenant_id uuid not null,
    instruction text,
    input text -- JSON
);

-- A plain B-tree, because row-level security keeps containment operators out of index scans.
create table fencepost.task_labels (
    tenant_id uuid not null,
    name text collate "C" not null,
    value text collate "C" not null,
    created_at timestamptz not null,
    task_id uuid not null,
    primary key (tenant_id, name, value, created_at, task_id)
);

-- A row for each ready task that has an agent. It is narrow and small, so vacuum keeps up with it.
create table fencepost.queue (
    task_id uuid primary key,
    tenant_id uuid not null,
    due_at timestamptz, -- null once a claim has seen that it is due
    priority integer not null,
    agent text collate "C" not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
create index queue_due on fencepost.queue (tenant_id, agent, priority desc, task_id) where due_at is null;
create index queue_delayed on fencepost.queue (tenant_id, agent, due_at) where due_at is not null;

create table fencepost.attempts (
    id uuid primary key,
    tenant_id uuid not null,
    task_id uuid not null,
    started_at timestamptz not null,
    lease_expires_at timestamptz not null,
    timeout_at timestamptz not null,
    finished_at timestamptz,
    number integer not null,
    generation integer not null default 1,
    lease_seconds integer not null,
    leased boolean not null default true, -- outlasts a cancellation, until the worker lets go or the lease ends
    graced boolean not null default false, -- an outage has renewed the lease since the last heartbeat
    state text not null default 'active'
        check (state in ('active', 'succeeded', 'failed', 'expired', 'released', 'cancelled')),
    agent text collate "C" not null,
    worker_issuer text not null,
    worker_subject text not null,
    completion_digest bytea, -- recognises the same completion sent again
    reason text,
    progress text, -- JSON
    observed text, -- JSON
    result text, -- JSON, of a failed attempt; the task holds a successful one's
    constraint active_means_leased check (leased = (state = 'active') or state = 'cancelled')
) with (autovacuum_vacuum_scale_factor = 0.05);
create unique index attempts_one_lease_per_task on fencepost.attempts (task_id) where leased;
create unique index attempts_by_task on fencepost.attempts (task_id, number) where number > 0;
create index attempts_by_expiry on fencepost.attempts (lease_expires_at) where leased;
create index attempts_by_agent on fencepost.attempts (tenant_id, agent) where leased;

-- Webhooks in --------------------------------------------------------------------------------------------------

create table fencepost.deliveries (
    id uuid primary key,
    tenant_id uuid not null,
    received_at timestamptz not null,
    task_id uuid,
    route integer,
    hook text collate "C" not null,
    -- Digests of the tenant, hook and path with the sender's id, and with the body. A match is a duplicate.
    id_key bytea,
    body_key bytea,
    outcome text not null check (outcome in ('routed', 'unmatched', 'ignored', 'error')),
    agent text,
    event text,
    detail text,
    path text not null,
    query text not null,
    headers text not null, -- JSON pairs, without credentials
    body bytea not null
);
create unique index deliveries_by_id_key on fencepost.deliveries (id_key) where id_key is not null;
create unique index deliveries_by_body_key on fencepost.deliveries (body_key) where body_key is not null;
create index deliveries_listing on fencepost.deliveries (tenant_id, hook, received_at, id) where hook <> '';

-- Events -------------------------------------------------------------------------------------------------------

-- Writers commit here, in any order. A pass moves the rows to `events` and numbers them without gaps.
create table fencepost.staged_events (
    seq bigint generated always as identity primary key,
    tenant_id uuid not null,
    at timestamptz not null,
    task_id uuid,
    subject_id uuid, -- an attempt, a delivery or a token, as the type says
    type text not null,
    agent text,
    subject_name text, -- an agent, a hook or a tenant
    actor_issuer text not null,
    actor_subject text not null,
    data text not null -- JSON
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);

create table fencepost.events (
    tenant_id uuid not null,
    position bigint not null,
    at timestamptz not null,
    task_id uuid,
    subject_id uuid, -- an attempt, a delivery or a token, as the type says
    type text not null,
    agent text,
    subject_name text, -- an agent, a hook or a tenant
    actor_issuer text not null,
    actor_subject text not null,
    data text not null, -- JSON
    primary key (tenant_id, position)
);
create index events_by_task on fencepost.events (task_id) where task_id is not null;

-- Each tenant's last position.
create table fencepost.event_heads (
    tenant_id uuid primary key,
    position bigint not null
);

-- Idempotency --------------------------------------------------------------------------------------------------

create table fencepost.idempotency_keys (
    id bytea primary key, -- a digest of the tenant, caller, operation and key
    tenant_id uuid not null,
    created_at timestamptz not null,
    replayed boolean not null default false,
    fingerprint bytea not null, -- a digest of the request
    memo text not null -- JSON: what a replay needs to rebuild the reply. Never a fence or a token.
);
create index idempotency_keys_by_age on fencepost.idempotency_keys (created_at);

-- Tenancy ------------------------------------------------------------------------------------------------------

-- A transaction sees the tenants that it has entered, and no row before that. The subqueries make Postgres
-- read each setting once per statement.
create procedure fencepost.isolate_tenants(tenant_table regclass) language plpgsql as $$
begin
    execute format('alter table %s enable row level security, force row level security', tenant_table);
    execute format($policy$
        create policy tenant_isolation on %s using (
            tenant_id = any ((select nullif(current_setting('fencepost.tenants', true), '')::uuid[])::uuid[])
            or (select current_setting('fencepost.all_tenants', true) = 'on')
        )$policy$, tenant_table);
end $$;

call fencepost.isolate_tenants('fencepost.tenants');
call fencepost.isolate_tenants('fencepost.tokens');
call fencepost.isolate_tenants('fencepost.agents');
call fencepost.isolate_tenants('fencepost.hooks');
call fencepost.isolate_tenants('fencepost.tasks');
call fencepost.isolate_tenants('fencepost.task_inputs');
call fencepost.isolate_tenants('fencepost.task_labels');
call fencepost.isolate_tenants('fencepost.queue');
call fencepost.isolate_tenants('fencepost.attempts');
call fencepost.isolate_tenants('fencepost.deliveries');
call fencepost.isolate_tenants('fencepost.staged_events');
call fencepost.isolate_tenants('fencepost.events');
call fencepost.isolate_tenants('fencepost.event_heads');
call fencepost.isolate_tenants('fencepost.idempotency_keys');
