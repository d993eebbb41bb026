-- What a worker has saved for its task's later attempts. A task that moves to another agent starts afresh there.
create table fencepost.task_checkpoints (
    task_id uuid not null,
    tenant_id uuid not null,
    saved_at timestamptz not null,
    agent text collate "C" not null,
    name text collate "C" not null,
    value text not null,
    primary key (task_id, agent, name)
);
call fencepost.isolate_tenants('fencepost.task_checkpoints');
