-- The tables, and at the end their row-level security. The functions over them live in crates/store/routines.
--
-- Users' JSON is `text`, because `jsonb` refuses \u0000 and rewrites what it keeps. The hot tables have no
-- foreign keys, whose per-row triggers would cost more than the writes, and few checks, which every statement has to
-- compile. Their primary keys are one column, and their other indexes are partial, so that a plan made while they
-- were empty cannot pick the wrong index. Where an index's condition is always true, such as `version > 0`, only the
-- queries that it is meant for say so, which keeps other plans off it.

-- The installation ---------------------------------------------------------------------------------------------

-- A `master` row holds the root key, sealed under one master key. The root key seals the other rows, and secrets.
create table fencepost.keys (
    id uuid primary key,
    purpose text not null,
    sealed bytea not null,
    created_at timestamptz not null default clock_timestamp(),
    retires_at timestamptz
);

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
    slug text collate "C" unique, -- null once it is deleted, while its rows are being removed
    created_at timestamptz not null default clock_timestamp(),
    suspended_at timestamptz,
    deleted_at timestamptz,
    keep_tasks_seconds integer check (keep_tasks_seconds > 0),
    keep_events_seconds integer check (keep_events_seconds > 0),
    check ((slug is null) = (deleted_at is not null))
);

-- While a tenant has a row, none of its attempts starts. A row for the nil id pauses every tenant.
create table fencepost.pauses (
    tenant_id uuid primary key,
    paused_at timestamptz not null default clock_timestamp()
);

-- What an operator allows a tenant, and the token bucket that holds it to the request rate on every replica.
create table fencepost.tenant_limits (
    tenant_id uuid primary key references fencepost.tenants,
    request_limit integer check (request_limit > 0),
    request_seconds integer check (request_seconds > 0),
    request_tokens double precision,
    refilled_at timestamptz not null default clock_timestamp(),
    max_queued_tasks integer check (max_queued_tasks > 0),
    -- The room that the queue had when it was last counted, less the tasks made since.
    queue_room integer not null default 0,
    counted_at timestamptz not null default 'epoch'
);

create table fencepost.tokens (
    id uuid primary key,
    tenant_id uuid not null,
    subject text not null,
    scopes text[] not null,
    agent text,
    minter_issuer text not null,
    minter_subject text not null,
    minters text not null, -- JSON: its minter, the minter of that one's token, and so on
    created_at timestamptz not null,
    expires_at timestamptz not null,
    revoked_at timestamptz,
    last_used_at timestamptz
);
create index tokens_listing on fencepost.tokens (tenant_id, created_at, id);

-- Each is deleted as it becomes a token.
create table fencepost.sign_in_links (
    code bytea primary key, -- its digest
    tenant_id uuid not null,
    expires_at timestamptz not null,
    invitation text not null -- JSON
);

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
    start_limit integer check (start_limit > 0), -- in any `start_seconds`
    start_seconds integer check (start_seconds > 0),
    submitters text, -- JSON, as it was given
    submitter_keys text[], -- each an issuer, a space and a subject
    budgets text not null, -- JSON
    wake_url text,
    wake_secret_name text,
    delegates_to text not null, -- JSON
    topics text not null, -- JSON
    a2a boolean not null,
    requires_approval boolean not null,
    approval text not null, -- JSON
    paused boolean not null,
    version integer not null default 1,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    primary key (tenant_id, name)
);

-- The named things that SQL never needs to look into: hooks, issuers, secrets, schedules, skills, subscriptions and workflows.
create table fencepost.definitions (
    tenant_id uuid not null references fencepost.tenants,
    kind text collate "C" not null,
    name text collate "C" not null,
    spec text not null, -- JSON, without what is write-only
    sealed bytea not null, -- what is write-only
    secret_names text[] not null, -- the named secrets that it uses
    version integer not null default 1,
    created_at timestamptz not null default now(),
    updated_at timestamptz not null default now(),
    primary key (tenant_id, kind, name)
);

-- The caps of one owner over one length of window, and what has been spent of them since `window_start`.
create table fencepost.budgets (
    tenant_id uuid not null,
    owner text collate "C" not null, -- '' for the tenant, an agent's name, '~' and a task's id, or '~~' and a run's
    window_seconds integer not null, -- 0 for life
    on_spent text not null check (on_spent in ('hold', 'fail')),
    max_tokens bigint,
    max_cost_micros bigint,
    max_attempts bigint,
    max_running_seconds bigint,
    window_start timestamptz not null default 'epoch',
    tokens bigint not null default 0,
    cost_micros bigint not null default 0,
    attempts bigint not null default 0,
    running_ms bigint not null default 0,
    primary key (tenant_id, owner, window_seconds)
);

-- Tasks --------------------------------------------------------------------------------------------------------

-- A task's row lock guards the task, its attempts and its place in the queue.
create table fencepost.tasks (
    id uuid primary key,
    tenant_id uuid not null,
    created_at timestamptz not null,
    updated_at timestamptz not null,
    ready_at timestamptz not null, -- no claim takes it earlier: `run_at`, or the end of a debounce or a backoff
    run_at timestamptz,
    finished_at timestamptz,
    latest_attempt_id uuid,
    approval_id uuid,
    parent_id uuid, -- the run or the task that made it
    version integer not null default 1,
    priority integer not null,
    input_bytes integer not null, -- with the instruction's, to bound a claim's reply
    attempts_made integer not null default 0,
    attempts_used integer not null default 0, -- against `max_attempts`; a retry resets it
    revision integer not null default 1, -- of its receipt
    requires_approval boolean not null,
    watched boolean not null, -- it has approvals, or needs one, so each change of its state calls for a review
    review_due boolean not null, -- until that review it has no place in the queue
    state text collate "C" not null,
    agent text collate "C",
    title text not null,
    labels text, -- JSON
    reference text,
    source text, -- JSON
    traceparent text,
    concurrency_key text collate "C",
    on_conflict text,
    debounce_seconds integer,
    fairness_key text,
    budgets text, -- JSON
    workspace text, -- JSON
    artifacts text, -- JSON
    skill text,
    expected_digest bytea,
    plan text, -- JSON
    covers text, -- JSON
    bond text, -- to its parent: 'step', 'child' or 'detached'
    payers text[], -- the owners above it whose budgets it shares
    on_expiry text, -- it beats the agent's
    creator_issuer text not null,
    creator_subject text not null,
    reason text,
    result text -- JSON
) with (autovacuum_vacuum_scale_factor = 0.05);
create index tasks_by_state on fencepost.tasks (tenant_id, state, created_at, id) where version > 0;
create index tasks_by_agent on fencepost.tasks (tenant_id, agent, state, created_at, id) where version > 0;
create index tasks_by_key on fencepost.tasks (tenant_id, agent, concurrency_key, state)
    where concurrency_key is not null and finished_at is null;
create index tasks_by_parent on fencepost.tasks (parent_id, id) where parent_id is not null;
create index tasks_to_review on fencepost.tasks (tenant_id, created_at) where review_due;
create index tasks_planned on fencepost.tasks (tenant_id) where (watched or plan is not null) and finished_at is null;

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
    due_at timestamptz, -- null once a claim has seen that it is due; infinity while it is parked behind its key
    priority integer not null,
    lane integer not null, -- a hash of the fairness key, or 0. Lanes take turns.
    controlled boolean not null, -- the task has a key of either kind, or a budget
    agent text collate "C" not null,
    concurrency_key text collate "C"
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 5000, vacuum_truncate = false);
-- Every lane is at least 0. Only queries that say so can use these two, so no search for keyed tasks walks a backlog.
create index queue_due on fencepost.queue (tenant_id, agent, priority desc, lane, task_id) where due_at is null and lane >= 0;
create index queue_delayed on fencepost.queue (tenant_id, agent, due_at) where due_at is not null and lane >= 0;
create index queue_controlled on fencepost.queue (tenant_id, agent, due_at) where controlled;
create index queue_by_key on fencepost.queue (tenant_id, agent, concurrency_key, due_at, priority desc, lane, task_id)
    where concurrency_key is not null;

-- The lane that was last served, for each priority of an agent that has used fairness keys.
create table fencepost.turns (
    tenant_id uuid not null,
    agent text collate "C" not null,
    priority integer not null,
    lane integer not null,
    primary key (tenant_id, agent, priority)
);

create table fencepost.attempts (
    id uuid primary key,
    tenant_id uuid not null,
    task_id uuid not null,
    started_at timestamptz not null,
    lease_expires_at timestamptz not null,
    timeout_at timestamptz not null,
    finished_at timestamptz,
    input_tokens bigint not null default 0,
    output_tokens bigint not null default 0,
    cost_micros bigint not null default 0,
    metered_ms bigint not null default 0, -- the running time that budgets have been charged with
    number integer not null,
    generation integer not null default 1,
    lease_seconds integer not null,
    leased boolean not null default true, -- outlasts a cancellation, until the worker lets go or the lease ends
    graced boolean not null default false, -- an outage has renewed the lease since the last heartbeat
    paced boolean not null, -- it counts against its agent's start rate
    state text not null default 'active',
    agent text collate "C" not null,
    concurrency_key text collate "C",
    worker_issuer text not null,
    worker_subject text not null,
    completion_digest bytea, -- recognises the same completion sent again
    reason text,
    progress text, -- JSON
    observed text, -- JSON
    plan text, -- JSON: its task's, as it began
    result text, -- JSON, of a failed attempt; the task holds a successful one's
    constraint active_means_leased check (leased = (state = 'active') or state = 'cancelled')
) with (autovacuum_vacuum_scale_factor = 0.05);
create unique index attempts_one_lease_per_task on fencepost.attempts (task_id) where leased;
create unique index attempts_by_task on fencepost.attempts (task_id, number) where number > 0;
create index attempts_by_expiry on fencepost.attempts (lease_expires_at) where leased;
-- Counts an agent's leases, and allows only one for each concurrency key.
create unique index attempts_one_lease_per_key on fencepost.attempts (tenant_id, agent, concurrency_key) where leased;
create index attempts_by_start on fencepost.attempts (tenant_id, agent, started_at) where paced;

-- Short names for leases, which a model can copy.
create table fencepost.attempt_refs (
    tenant_id uuid not null,
    name text collate "C" not null,
    task_id uuid not null,
    attempt_id uuid not null,
    generation integer not null,
    holder_issuer text not null,
    holder_subject text not null,
    primary key (tenant_id, name)
);
create index attempt_refs_by_task on fencepost.attempt_refs (task_id) where name <> '';

-- When each agent's work was last asked for. It is apart from `agents`, whose rows claims lock.
create table fencepost.workers_seen (
    tenant_id uuid not null,
    agent text collate "C" not null,
    at timestamptz not null,
    primary key (tenant_id, agent)
);

-- Logs, artifacts and runners ----------------------------------------------------------------------------------

-- Written under the task's lock. The last entry says where the log stands.
create table fencepost.log_entries (
    tenant_id uuid not null,
    attempt_id uuid not null,
    at timestamptz not null default clock_timestamp(),
    number integer not null,
    generation integer not null, -- of the fence that wrote it
    sequence integer not null, -- how many entries that fence has written
    weight integer not null, -- of the log up to here, against its cap
    kind text not null,
    text text not null,
    data text, -- JSON
    primary key (tenant_id, attempt_id, number)
);

-- The content of artifacts, once for each tenant.
create table fencepost.blobs (
    tenant_id uuid not null,
    id uuid not null,
    bytes bigint not null default 0,
    sweep_at timestamptz, -- it is deleted then, unless a task has it
    digest bytea, -- null until its upload is complete
    primary key (tenant_id, id)
);
create unique index blobs_by_digest on fencepost.blobs (tenant_id, digest) where digest is not null;
create index blobs_to_sweep on fencepost.blobs (sweep_at) where sweep_at is not null;

create table fencepost.blob_chunks (
    tenant_id uuid not null,
    blob_id uuid not null,
    number integer not null,
    content bytea not null,
    primary key (tenant_id, blob_id, number)
);

-- The artifacts that a task was given, under the nil attempt, and those that its attempts made.
create table fencepost.artifacts (
    tenant_id uuid not null,
    task_id uuid not null,
    attempt_id uuid not null,
    created_at timestamptz not null default clock_timestamp(),
    name text collate "C" not null,
    digest bytea not null,
    primary key (tenant_id, task_id, attempt_id, name)
);
create index artifacts_by_digest on fencepost.artifacts (tenant_id, digest) where digest <> '';

create table fencepost.runners (
    tenant_id uuid not null,
    instance_id uuid not null,
    started_at timestamptz not null default clock_timestamp(),
    last_contact_at timestamptz not null default clock_timestamp(),
    name text collate "C" not null,
    owner_issuer text not null,
    owner_subject text not null,
    sole_agent text, -- set if it works for one agent only, whose tokens may then see it
    inventory text not null, -- JSON
    primary key (tenant_id, name)
);

-- Skills, approvals and receipts -------------------------------------------------------------------------------

-- Never changed. A definition says which one a name stands for.
create table fencepost.skill_versions (
    tenant_id uuid not null,
    created_at timestamptz not null default clock_timestamp(),
    name text collate "C" not null,
    digest bytea not null,
    outline text not null, -- JSON
    bundle text not null, -- JSON
    primary key (tenant_id, name, digest)
);

-- Written under the lock of its task, or of its run.
create table fencepost.approvals (
    id uuid primary key,
    tenant_id uuid not null,
    task_id uuid,
    run_id uuid,
    created_at timestamptz not null,
    expires_at timestamptz not null,
    state text collate "C" not null,
    agent text,
    record text not null, -- JSON, of all but the next two
    content text not null, -- JSON
    report text not null -- JSON
);
create index approvals_listing on fencepost.approvals (tenant_id, state, created_at, id) where record <> '';
create index approvals_by_task on fencepost.approvals (task_id) where task_id is not null;
create index approvals_by_run on fencepost.approvals (run_id) where run_id is not null;
create index approvals_by_expiry on fencepost.approvals (expires_at) where state = 'pending' and run_id is null;

-- Signed when it is first read, or before its task is retried.
create table fencepost.receipts (
    tenant_id uuid not null,
    subject_id uuid not null,
    revision integer not null,
    envelope text not null, -- JSON
    primary key (tenant_id, subject_id, revision)
);

-- Runs ---------------------------------------------------------------------------------------------------------

-- The tenant's flow lock guards a run, and its rows in the next tables.
create table fencepost.runs (
    id uuid primary key,
    tenant_id uuid not null,
    parent_id uuid,
    root_id uuid not null,
    created_at timestamptz not null,
    finished_at timestamptz,
    state text collate "C" not null,
    workflow text collate "C" not null,
    concurrency_key text collate "C",
    next_order text, -- JSON: what it is to do at its next advance
    record text not null, -- JSON
    sheet text not null, -- JSON
    spec text not null, -- JSON: the workflow as the run began
    input text not null, -- JSON
    output text -- JSON
) with (autovacuum_vacuum_scale_factor = 0.05);
create index runs_by_state on fencepost.runs (tenant_id, state, created_at, id) where record <> '';
create index runs_by_workflow on fencepost.runs (tenant_id, workflow, state, created_at, id) where sheet <> '';
create index runs_by_key on fencepost.runs (tenant_id, workflow, concurrency_key, id) where finished_at is null;
create index runs_by_parent on fencepost.runs (parent_id, id) where parent_id is not null;

-- A run is advanced once it has a row here that is due. Anyone may add one without a lock; an advance clears them first.
create table fencepost.run_alarms (
    tenant_id uuid not null,
    run_id uuid not null,
    at timestamptz not null
) with (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 2000, vacuum_truncate = false);
create index run_alarms_by_run on fencepost.run_alarms (run_id);
create index run_alarms_due on fencepost.run_alarms (at) where at > '-infinity';

-- A row for each item of a `for_each`. Item -1 is the step as a whole, whose `value` is what its last round left.
create table fencepost.run_values (
    tenant_id uuid not null,
    run_id uuid not null,
    item integer not null,
    step text collate "C" not null,
    value text, -- JSON
    output text, -- JSON
    primary key (run_id, step, item)
);

-- Signals, callbacks and the outcomes of calls, until their steps take them. A callback's row then stays, as used.
create table fencepost.run_inbox (
    tenant_id uuid not null,
    run_id uuid not null,
    number bigint not null,
    name text collate "C" not null,
    payload text, -- JSON
    primary key (run_id, name, number)
);

-- How far a workflow that starts on events has read the log.
create table fencepost.triggers (
    tenant_id uuid not null,
    workflow text collate "C" not null,
    position bigint not null,
    primary key (tenant_id, workflow)
);

-- Memory and messages ------------------------------------------------------------------------------------------

create table fencepost.memory (
    tenant_id uuid not null,
    updated_at timestamptz not null,
    expires_at timestamptz,
    version integer not null,
    agent text collate "C" not null, -- '' for the tenant's
    key text collate "C" not null,
    value text not null, -- JSON
    primary key (tenant_id, agent, key)
);
create index memory_by_expiry on fencepost.memory (expires_at) where expires_at is not null;

-- A message for one recipient, whose task stands for it in the queue.
create table fencepost.messages (
    task_id uuid primary key,
    tenant_id uuid not null,
    id uuid not null,
    due_at timestamptz, -- its expiry, until that has been seen to
    sealed bytea not null,
    sealed_reply bytea
);
create index messages_by_id on fencepost.messages (id) where sealed is not null;
create index messages_by_expiry on fencepost.messages (due_at) where due_at is not null;

-- Webhooks in --------------------------------------------------------------------------------------------------

create table fencepost.deliveries (
    id uuid primary key,
    tenant_id uuid not null,
    received_at timestamptz not null,
    task_id uuid,
    run_id uuid,
    route integer,
    hook text collate "C" not null,
    -- Digests of the tenant, hook and path with the sender's id, and with the body. A match is a duplicate.
    id_key bytea,
    body_key bytea,
    dedupe_key bytea, -- the same, of the tenant and hook with what the route rendered
    pull_request bytea, -- its key, while a push to it would cancel this delivery's task or run
    replay_of uuid,
    misses text, -- JSON
    outcome text not null,
    agent text,
    event text,
    detail text,
    path text not null,
    query text not null,
    headers text not null, -- JSON pairs, without credentials
    body_bytes integer not null,
    body bytea -- null when it is its task's input, byte for byte
);
create unique index deliveries_by_id_key on fencepost.deliveries (id_key) where id_key is not null;
create unique index deliveries_by_body_key on fencepost.deliveries (body_key) where body_key is not null;
create unique index deliveries_by_dedupe_key on fencepost.deliveries (dedupe_key) where dedupe_key is not null;
create index deliveries_by_pull_request on fencepost.deliveries (pull_request) where pull_request is not null;
create index deliveries_listing on fencepost.deliveries (tenant_id, hook, received_at, id) where hook <> '';
create index deliveries_in_error on fencepost.deliveries (tenant_id, hook, received_at, id) where outcome = 'error';
create index deliveries_by_age on fencepost.deliveries (tenant_id, received_at) where outcome <> '';

-- Those that hooks follow. A lock on the repository's key guards them.
create table fencepost.pull_requests (
    key bytea primary key, -- a digest of the repository's key and the number
    tenant_id uuid not null,
    repository bytea not null, -- a digest of the tenant, the hook and its name
    commit text collate "C" not null,
    record text not null, -- JSON
    updated_at timestamptz not null
);
create index pull_requests_by_commit on fencepost.pull_requests (repository, commit) where commit <> '';
create index pull_requests_by_age on fencepost.pull_requests (tenant_id, updated_at) where record <> '';

-- Commits that workers have said that they would push.
create table fencepost.pushes (
    tenant_id uuid not null,
    task_id uuid not null,
    commit text collate "C" not null,
    primary key (task_id, commit)
);
create index pushes_by_commit on fencepost.pushes (tenant_id, commit) where commit <> '';

-- One row for each hook, however many requests it refuses.
create table fencepost.hook_refusals (
    tenant_id uuid not null,
    hook text collate "C" not null,
    count bigint not null,
    recent text[] not null, -- JSON each, newest first
    primary key (tenant_id, hook)
);

-- Schedules ----------------------------------------------------------------------------------------------------

-- A tick's task commits together with the move of `next_at`, under this row's lock, so each fires once.
create table fencepost.clocks (
    tenant_id uuid not null,
    schedule text collate "C" not null,
    anchor timestamptz not null, -- an interval counts from here
    next_at timestamptz,
    ticks bigint not null default 0,
    primary key (tenant_id, schedule)
);
create index clocks_due on fencepost.clocks (next_at) where next_at is not null;

create table fencepost.ticks (
    tenant_id uuid not null,
    schedule text collate "C" not null,
    number bigint not null,
    tick text not null, -- JSON
    primary key (tenant_id, schedule, number)
);

-- Calls out ----------------------------------------------------------------------------------------------------

-- Where a subscription stands. One replica at a time serves it, as `holder`.
create table fencepost.outboxes (
    tenant_id uuid not null,
    subscription text collate "C" not null,
    position bigint not null, -- the events up to here have their dispatches
    work_only boolean not null, -- whoever last put it lacked `audit:read`
    holder uuid,
    quiet_until timestamptz not null default 'epoch', -- the holder's lease
    paused_until timestamptz, -- for the receiver's sake
    failing_since timestamptz,
    disabled_reason text,
    primary key (tenant_id, subscription)
);

create table fencepost.dispatches (
    id uuid primary key,
    tenant_id uuid not null,
    created_at timestamptz not null default clock_timestamp(),
    next_try_at timestamptz default clock_timestamp(), -- null unless it is pending
    tried_at timestamptz,
    tries integer not null default 0,
    tries_before integer not null default 0, -- its last replay
    status integer,
    subscription text collate "C" not null,
    state text not null default 'pending',
    event text not null, -- JSON
    detail text
);
create index dispatches_due on fencepost.dispatches (tenant_id, subscription, next_try_at) where next_try_at is not null;
create index dispatches_listing on fencepost.dispatches (tenant_id, subscription, created_at, id) where state <> '';

-- What a subscription last wrote at a place on a forge or in a chat.
create table fencepost.postings (
    tenant_id uuid not null,
    subscription text collate "C" not null,
    place text collate "C" not null,
    posting text not null, -- JSON
    updated_at timestamptz not null,
    primary key (tenant_id, subscription, place)
);
create index postings_by_age on fencepost.postings (tenant_id, subscription, updated_at) where posting <> '';

-- A row for each agent that has a wake URL.
create table fencepost.wakes (
    tenant_id uuid not null,
    agent text collate "C" not null,
    waiting_task uuid, -- the first in its queue, when that was last looked at
    calls integer not null default 0, -- since the last sign of a worker
    next_at timestamptz not null default 'epoch',
    primary key (tenant_id, agent)
);

-- Events -------------------------------------------------------------------------------------------------------

create type fencepost.staged_event as (
    tenant_id uuid,
    at timestamptz,
    task_id uuid,
    subject_id uuid, -- an attempt, a delivery or a token, as the type says
    type text,
    agent text,
    subject_name text, -- anything else
    actor_issuer text,
    actor_subject text,
    request_id text,
    data text -- JSON
);

-- Writers commit here, in any order. A pass moves the events to `events` and numbers them without gaps. A row holds
-- all that one call staged for a tenant, so that few dead rows pile up while an old snapshot keeps vacuum away.
create table fencepost.staged_events (
    seq bigint generated always as identity primary key,
    tenant_id uuid not null,
    events fencepost.staged_event[] not null
) with (
    autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 1000, vacuum_truncate = false,
    toast_tuple_target = 8160
);
alter table fencepost.staged_events alter events set storage external;

create table fencepost.events (
    tenant_id uuid not null,
    position bigint not null,
    at timestamptz not null,
    task_id uuid,
    subject_id uuid,
    type text not null,
    agent text,
    subject_name text,
    actor_issuer text not null,
    actor_subject text not null,
    request_id text,
    data text not null, -- JSON
    primary key (tenant_id, position)
);
create index events_by_task on fencepost.events (task_id) where task_id is not null;

-- Each tenant's last position.
create table fencepost.event_heads (
    tenant_id uuid primary key,
    position bigint not null
);

-- A signed statement of the hash chain's value at a position. Apart from `events`, whose rows are so never rewritten.
create table fencepost.checkpoints (
    tenant_id uuid not null,
    position bigint not null,
    at timestamptz not null,
    hashes bytea not null, -- 32 bytes for each event since the checkpoint before
    statement text not null,
    primary key (tenant_id, position)
);
alter table fencepost.checkpoints alter hashes set storage external;

create table fencepost.audit_heads (
    tenant_id uuid primary key,
    position bigint not null default 0, -- of the last checkpoint
    hash bytea,
    pruned_position bigint not null default 0, -- retention has removed the events up to here
    start_statement text -- says so, signed
);

-- Sums of events -----------------------------------------------------------------------------------------------

-- The position up to which each tenant's events are in the two tables below.
create table fencepost.rollup_heads (
    tenant_id uuid primary key,
    position bigint not null
);

-- How many events of a type there were in a minute, an hour or a day. Starts are split by how long they waited.
create table fencepost.stats (
    tenant_id uuid not null,
    step_seconds integer not null,
    agent text collate "C" not null, -- '' for none, '*' for all
    at timestamptz not null,
    type text collate "C" not null,
    bucket integer not null,
    count bigint not null,
    sum_ms bigint not null,
    max_ms bigint not null,
    primary key (tenant_id, step_seconds, agent, at, type, bucket)
);

-- A row for each label of the tasks, and one with an empty name for all tasks.
create table fencepost.usage_days (
    tenant_id uuid not null,
    label_name text collate "C" not null,
    day date not null,
    agent text collate "C" not null,
    label_value text collate "C" not null,
    input_tokens numeric not null,
    output_tokens numeric not null,
    cost_micros numeric not null,
    attempts bigint not null,
    running_ms bigint not null,
    primary key (tenant_id, label_name, day, agent, label_value)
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

-- Compression --------------------------------------------------------------------------------------------------

-- The default compression is several times slower.
do $$ begin
    alter table fencepost.deliveries alter body set compression lz4;
    alter table fencepost.task_inputs alter input set compression lz4, alter instruction set compression lz4;
    alter table fencepost.tasks alter result set compression lz4;
    alter table fencepost.runs alter sheet set compression lz4, alter spec set compression lz4, alter input set compression lz4;
    alter table fencepost.log_entries alter text set compression lz4;
    alter table fencepost.blob_chunks alter content set compression lz4;
exception when feature_not_supported then null;
end $$;

-- Tenancy ------------------------------------------------------------------------------------------------------

-- A transaction sees the tenants that it has entered, and no row before that. The subquery makes Postgres
-- parse the list once per statement.
create procedure fencepost.isolate_tenants(tenant_table regclass) language plpgsql as $$
begin
    execute format('alter table %s enable row level security, force row level security', tenant_table);
    execute format($policy$
        create policy tenant_isolation on %s using (
            tenant_id = any ((select nullif(current_setting('fencepost.tenants', true), '')::uuid[])::uuid[])
            or current_setting('fencepost.all_tenants', true) = 'on'
        )$policy$, tenant_table);
end $$;

-- Every table that has a tenant. A later migration calls it for each that it adds.
do $$
declare
    v_table regclass;
begin
    for v_table in
        select c.oid from pg_class c join pg_attribute a on a.attrelid = c.oid
        where c.relnamespace = 'fencepost'::regnamespace and c.relkind = 'r' and a.attname = 'tenant_id'
    loop
        call fencepost.isolate_tenants(v_table);
    end loop;
end $$;

-- Each tenant's claims must see the installation's pause.
create policy of_the_installation on fencepost.pauses for select using (tenant_id = '00000000-0000-0000-0000-000000000000');
