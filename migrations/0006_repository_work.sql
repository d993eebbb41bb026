-- What each topmost run or task did in each repository. A pass keeps the rows in step with the event log.
create table fencepost.repository_work (
    work_id uuid not null,
    tenant_id uuid not null,
    created_at timestamptz not null,
    pull_request bigint,
    cost_micros bigint not null,
    green_ms bigint,
    rounds integer not null,
    approved integer not null,
    rejected integer not null,
    state text not null,
    repository text collate "C" not null, -- in lower case
    agent text collate "C",
    primary key (work_id, repository)
);
create index repository_work_listing on fencepost.repository_work (tenant_id, repository, created_at, work_id);
create index repository_work_by_age on fencepost.repository_work (tenant_id, created_at);
create index repository_work_by_pull_request on fencepost.repository_work (tenant_id, repository, pull_request)
    where pull_request is not null;
call fencepost.isolate_tenants('fencepost.repository_work');

-- How far that pass has read. It starts at the beginning of the log, and so takes in earlier work.
create table fencepost.repository_heads (
    tenant_id uuid primary key,
    position bigint not null
);
call fencepost.isolate_tenants('fencepost.repository_heads');
