-- Grows a tenant with copies of what it has, dated two days back. It adds $COUNT finished and $COUNT queued tasks for
-- the benchmark's own agent, a tenth as many finished runs and pending approvals, and a hundredth as many agents.
create function pg_temp.moment(n integer) returns timestamptz language sql stable
return now() - interval '2 days' + n * interval '1 millisecond';

create function pg_temp.id(n integer) returns uuid language sql stable
return (lpad(to_hex((extract(epoch from pg_temp.moment(n)) * 1000)::bigint), 12, '0') || lpad(to_hex(n), 20, '0'))::uuid;

create temporary table model as
select * from fencepost.tasks where agent = 'fencepost-bench' and state = 'succeeded' and source is null order by id limit 1;

create temporary table copies as
select n, n <= $COUNT as finished, pg_temp.moment(n) as at, pg_temp.id(n) as id from generate_series(1, 2 * $COUNT) n;

insert into fencepost.tasks (
    id, tenant_id, created_at, updated_at, ready_at, finished_at, latest_attempt_id, attempts_made, priority,
    input_bytes, state, agent, title, labels, creator_issuer, creator_subject, requires_approval, watched, review_due
)
select copies.id, tenant_id, at, at, at, case when finished then at end, case when finished then copies.id end,
    finished::integer, priority, input_bytes, case when finished then 'succeeded' else 'ready' end,
    agent, title, '{"team": "a"}', creator_issuer, creator_subject, requires_approval, watched, review_due
from copies, model;

insert into fencepost.task_labels (tenant_id, name, value, created_at, task_id)
select tenant_id, 'team', 'a', at, copies.id from copies, model;

insert into fencepost.task_inputs (task_id, tenant_id, input)
select copies.id, model.tenant_id, (select input from fencepost.task_inputs where task_id = model.id) from copies, model;

insert into fencepost.queue (task_id, tenant_id, priority, lane, controlled, agent)
select copies.id, tenant_id, priority, 0, false, agent from copies, model where not finished;

insert into fencepost.attempts (
    id, tenant_id, task_id, started_at, lease_expires_at, timeout_at, finished_at, number, lease_seconds, leased, paced,
    state, agent, worker_issuer, worker_subject
)
select copies.id, tenant_id, copies.id, at, at, at, at, 1, 60, false, false, 'succeeded', agent, creator_issuer, creator_subject
from copies, model where finished;

-- These lie below the log's first position, so that they fill its tables and are never summed.
insert into fencepost.event_pages (tenant_id, position, size, events)
select tenant_id, -100 * n, size, events
from (select * from fencepost.event_pages order by size desc limit 1) page, generate_series(1, 4 * $COUNT / 100) n;

insert into fencepost.task_events (tenant_id, task_id, position, pages)
select tenant_id, copies.id, -n, '{}' from copies, model;

-- A run shares its id with a task, and so its receipt.
insert into fencepost.receipts (tenant_id, subject_id, revision, envelope, signed_at)
select tenant_id, copies.id, revision, envelope, at from (select * from fencepost.receipts limit 1) receipt, copies where finished;

insert into fencepost.runs (id, tenant_id, root_id, created_at, finished_at, state, workflow, record, sheet, spec, input, output)
select copies.id, tenant_id, copies.id, at, at, state, workflow, record, sheet, spec, input, output
from (select * from fencepost.runs where state = 'succeeded' limit 1) run, copies where n <= $COUNT / 10;

insert into fencepost.approvals (id, tenant_id, task_id, created_at, expires_at, state, agent, record, content, report)
select pg_temp.id(-n), tenant_id, task_id, at, expires_at, state, agent, record, content, report
from (select * from fencepost.approvals where state = 'pending' limit 1) approval, copies where n <= $COUNT / 10;

insert into fencepost.agents
select copy.* from fencepost.agents agent, generate_series(1, $COUNT / 100) n,
    jsonb_populate_record(agent, jsonb_build_object('name', 'agent-' || n)) copy
where agent.name = 'fencepost-bench';
