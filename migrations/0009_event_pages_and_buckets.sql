-- An earlier release that is still running could add events behind the copy below. The other tables are locked now as
-- well, so that a wait for one of them cannot throw the copy away.
lock table fencepost.events, fencepost.rollup_heads, fencepost.receipts, fencepost.runs, fencepost.deliveries,
    fencepost.approvals, fencepost.blobs;

-- Earlier releases advance a run without its own lock, so one that is still running must fail from here on.
do $$
declare
    v_schema text;
begin
    for v_schema in delete from fencepost.routine_schemas returning name loop
        execute format('drop schema if exists %I cascade', v_schema);
    end loop;
end $$;

-- Events -------------------------------------------------------------------------------------------------------

-- A page holds up to 100 events whose positions follow one another.
create table fencepost.event_pages (
    tenant_id uuid not null,
    position bigint not null, -- of its last event
    size integer not null,
    events fencepost.staged_event[] not null,
    primary key (tenant_id, position)
);

-- Where a task's events are, as far as the log has been summed.
create table fencepost.task_events (
    tenant_id uuid not null,
    task_id uuid not null,
    position bigint not null, -- of the last event that this row stands for
    pages bigint[] not null,
    primary key (tenant_id, task_id, position)
);

do $$ begin
    alter table fencepost.event_pages alter events set compression lz4;
    alter table fencepost.receipts alter envelope set compression lz4;
exception when feature_not_supported then null;
end $$;

-- A gap in the positions ends a page, so that the audit log still shows the gap.
insert into fencepost.event_pages (tenant_id, position, size, events)
select tenant_id, max(position), count(*), array_agg(event order by position)
from (
    select tenant_id, position, position - row_number() over (partition by tenant_id order by position) as stretch, (
        tenant_id, at, task_id, subject_id, type, agent, subject_name, actor_issuer, actor_subject, request_id, data
    )::fencepost.staged_event as event
    from fencepost.events
) numbered
group by tenant_id, stretch, (position - 1) / 100;

insert into fencepost.task_events (tenant_id, task_id, position, pages)
select p.tenant_id, e.task_id, max(p.position - p.size + e.ordinality), array_agg(p.position)
from fencepost.event_pages p join fencepost.rollup_heads summed using (tenant_id), unnest(p.events) with ordinality e
where e.task_id is not null and p.position - p.size + e.ordinality <= summed.position
group by p.tenant_id, e.task_id;

drop table fencepost.events;
call fencepost.isolate_tenants('fencepost.event_pages');
call fencepost.isolate_tenants('fencepost.task_events');

-- Lists --------------------------------------------------------------------------------------------------------

-- The conditions now name columns that never change, so most advances of a run touch no index.
drop index fencepost.runs_by_state, fencepost.runs_by_workflow;
create index runs_by_state on fencepost.runs (tenant_id, state, created_at, id) where created_at > '-infinity';
create index runs_by_workflow on fencepost.runs (tenant_id, workflow, state, created_at, id) where workflow <> '';

drop index fencepost.deliveries_listing;
create index deliveries_listing on fencepost.deliveries (tenant_id, hook, outcome, received_at, id) where hook <> '';

create index approvals_by_agent on fencepost.approvals (tenant_id, agent, state, created_at, id) where agent <> '';

-- The bucket ---------------------------------------------------------------------------------------------------

alter table fencepost.blobs
    add move_at timestamptz, -- set while a complete blob's content is in `blob_chunks`, and ahead while it is being moved
    add object uuid; -- names it in the bucket, from just before it is written there until it has been deleted there
update fencepost.blobs set move_at = 'epoch' where digest is not null;
create index blobs_to_move on fencepost.blobs (tenant_id, move_at) where move_at is not null;
create index blobs_in_bucket on fencepost.blobs (tenant_id) where object is not null;

-- Entries of an ended attempt's log that have been packed into a blob. The other columns are those of the last entry.
create table fencepost.log_segments (
    tenant_id uuid not null,
    attempt_id uuid not null,
    blob_id uuid not null,
    number integer not null,
    generation integer not null,
    sequence integer not null,
    weight integer not null,
    kind text not null,
    primary key (tenant_id, attempt_id, number)
);
call fencepost.isolate_tenants('fencepost.log_segments');

-- Moved tenants ------------------------------------------------------------------------------------------------

-- The public keys of the installations that signed a tenant's receipts and checkpoints before it was imported.
create table fencepost.imported_keys (
    tenant_id uuid not null,
    id text collate "C" not null,
    jwk text not null, -- JSON
    primary key (tenant_id, id)
);
call fencepost.isolate_tenants('fencepost.imported_keys');
