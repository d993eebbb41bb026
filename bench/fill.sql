-- Adds $COUNT finished and $COUNT queued tasks, with their inputs, attempts and events. They are copies of one that
-- a benchmark has worked, dated to the hour before it. The queued ones are for another agent, since a benchmark
-- begins by cancelling what its own has left.
create temporary table model as
select * from fencepost.tasks where agent = 'fencepost-bench' and state = 'succeeded' order by id limit 1;

create temporary table copies as
select n, n <= $COUNT as finished, at,
    (lpad(to_hex((extract(epoch from at) * 1000)::bigint), 12, '0') || lpad(to_hex(n), 20, '0'))::uuid as id
from model, generate_series(1, 2 * $COUNT) n,
    lateral (select created_at - interval '1 hour' + n * interval '1 millisecond') moment(at);

insert into fencepost.tasks (
    id, tenant_id, created_at, updated_at, ready_at, finished_at, latest_attempt_id, attempts_made, priority,
    input_bytes, state, agent, title, creator_issuer, creator_subject, requires_approval, watched, review_due
)
select copies.id, tenant_id, at, at, at, case when finished then at end, case when finished then copies.id end,
    finished::integer, priority, input_bytes, case when finished then 'succeeded' else 'ready' end,
    case when finished then agent else 'backlog' end, title, creator_issuer, creator_subject, requires_approval, watched, review_due
from copies, model;

insert into fencepost.task_inputs (task_id, tenant_id, input)
select copies.id, model.tenant_id, (select input from fencepost.task_inputs where task_id = model.id) from copies, model;

insert into fencepost.queue (task_id, tenant_id, priority, lane, controlled, agent)
select copies.id, tenant_id, priority, 0, false, 'backlog' from copies, model where not finished;

insert into fencepost.attempts (
    id, tenant_id, task_id, started_at, lease_expires_at, timeout_at, finished_at, number, lease_seconds, leased, paced,
    state, agent, worker_issuer, worker_subject
)
select copies.id, tenant_id, copies.id, at, at, at, at, 1, 60, false, false, 'succeeded', agent, creator_issuer, creator_subject
from copies, model where finished;

-- Below the log's first position, so that they fill its table and indexes and are never summed.
insert into fencepost.events (tenant_id, position, at, task_id, type, agent, actor_issuer, actor_subject, data)
select e.tenant_id, row_number() over () - 5 * $COUNT, copies.at, copies.id, e.type, e.agent, e.actor_issuer, e.actor_subject, e.data
from copies, (select e.* from fencepost.events e, model where e.task_id = model.id) e
where finished or e.type = 'task.created';
