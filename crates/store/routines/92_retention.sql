-- These functions delete old rows, and the rows of deleted tenants. Each call deletes one small
-- batch.

-- Deletes tasks and the rows that belong to them. The caller holds the tasks' locks.
create function routines.delete_tasks(p_tenant uuid, p_tasks uuid[]) returns void language plpgsql as $$
declare
    -- `number > 0` selects the index `attempts_by_task`.
    v_attempts uuid[] := array(select id from fencepost.attempts where task_id = any (p_tasks) and number > 0);
begin
    delete from fencepost.task_labels where ctid = any (array(
        select stored.ctid
        from (select * from fencepost.tasks where id = any (p_tasks) offset 0) t, json_each_text(t.labels::json) label,
            lateral (
                select l.ctid from fencepost.task_labels l
                where l.tenant_id = p_tenant and l.name = label.key and l.value = label.value
                    and l.created_at = t.created_at and l.task_id = t.id
                offset 0
            ) stored
    ));
    delete from fencepost.budgets
    where tenant_id = p_tenant and owner = any (array(select routines.task_owner(id) from unnest(p_tasks) id));
    delete from fencepost.log_entries where tenant_id = p_tenant and attempt_id = any (v_attempts);
    with unlinked as (
        delete from fencepost.log_segments where tenant_id = p_tenant and attempt_id = any (v_attempts) returning blob_id
    )
    update fencepost.blobs set sweep_at = now() where tenant_id = p_tenant and id = any (array(select blob_id from unlinked));
    with unlinked as (
        delete from fencepost.artifacts where tenant_id = p_tenant and task_id = any (p_tasks) returning digest
    )
    update fencepost.blobs set sweep_at = greatest(sweep_at, now()) where tenant_id = p_tenant and id = any (array(
        select id from fencepost.blobs
        -- `digest is not null` selects the index `blobs_by_digest`.
        where tenant_id = p_tenant and digest = any (array(select digest from unlinked)) and digest is not null
        order by digest for no key update
    ));
    delete from fencepost.approvals where task_id = any (p_tasks);
    -- `name <> ''` selects the index `attempt_refs_by_task`.
    delete from fencepost.attempt_refs where name <> '' and task_id = any (p_tasks);
    delete from fencepost.messages where task_id = any (p_tasks);
    delete from fencepost.pushes where task_id = any (p_tasks);
    delete from fencepost.task_checkpoints where task_id = any (p_tasks);
    delete from fencepost.steering where work_id = any (p_tasks);
    delete from fencepost.push_configs where work_id = any (p_tasks);
    delete from fencepost.questions_shown where tenant_id = p_tenant and task_id = any (p_tasks);
    delete from fencepost.attempts where id = any (v_attempts);
    delete from fencepost.queue where task_id = any (p_tasks);
    delete from fencepost.task_inputs where task_id = any (p_tasks);
    delete from fencepost.tasks where id = any (p_tasks);
end $$;

-- Deletes finished runs, or runs in any state if `p_before` is infinity. Retention deletes a child
-- run only after its parent, and a run's tasks only after the run. The caller holds the flow lock.
create function routines.delete_runs(p_tenant uuid, p_before timestamptz, p_limit integer) returns integer
language plpgsql as $$
declare
    v_runs uuid[] := array(
        select old.id from unnest(array['queued', 'running', 'paused', 'succeeded', 'failed', 'cancelled']) wanted(state), lateral (
            select r.id from fencepost.runs r
            -- `r.created_at > '-infinity'` selects the index `runs_by_state`.
            where r.created_at > '-infinity' and r.tenant_id = p_tenant and r.state = wanted.state collate "C" and r.created_at < p_before
                and (p_before = 'infinity' or (
                    r.finished_at < p_before and not exists (select from fencepost.runs up where up.id = r.parent_id offset 0)
                ))
            order by r.created_at limit p_limit
        ) old
        where p_before = 'infinity' or wanted.state in ('succeeded', 'failed', 'cancelled')
        limit p_limit
    );
begin
    perform from fencepost.runs where id = any (v_runs) order by id for no key update;
    if p_before <> 'infinity' then
        select routines.only_signed(p_tenant, array_agg(id), array_agg((record::json ->> 'revision')::integer), true) into v_runs
        from fencepost.runs where id = any (v_runs);
    end if;
    delete from fencepost.budgets where tenant_id = p_tenant and owner = any (array(select '~~' || unnest(v_runs)));
    delete from fencepost.approvals where run_id = any (v_runs);
    delete from fencepost.run_alarms where run_id = any (v_runs);
    delete from fencepost.run_inbox where run_id = any (v_runs);
    delete from fencepost.run_values where run_id = any (v_runs);
    delete from fencepost.steering where work_id = any (v_runs);
    delete from fencepost.push_configs where work_id = any (v_runs);
    delete from fencepost.remote_tasks where run_id = any (v_runs);
    delete from fencepost.questions_shown where tenant_id = p_tenant and task_id = any (v_runs);
    delete from fencepost.runs where id = any (v_runs);
    return cardinality(v_runs);
end $$;

-- Deletes old deliveries. A receipt includes the digest of its delivery's body, so a delivery whose
-- work has ended stays until that receipt is signed.
create function routines.delete_deliveries(
    p_tenant uuid, p_before timestamptz, p_limit integer, out chosen integer, out deleted integer
) language plpgsql as $$
declare
    v_old uuid[] := array(
        select id from fencepost.deliveries
        -- `outcome <> ''` selects the index `deliveries_by_age`.
        where outcome <> '' and tenant_id = p_tenant and received_at < p_before order by received_at limit p_limit
    );
    v_unsigned uuid[] := '{}';
begin
    if p_before <> 'infinity' then
        with ended as (
            select work.* from (select * from fencepost.deliveries where id = any (v_old) offset 0) d, lateral (
                select id, revision, false as is_run from fencepost.tasks where id = d.task_id and finished_at is not null
                union all
                select id, (record::json ->> 'revision')::integer, true from fencepost.runs where id = d.run_id and finished_at is not null
                offset 0
            ) work
        )
        select array(
            select id from ended except
            select unnest(routines.only_signed(p_tenant, array_agg(id), array_agg(revision), is_run)) from ended group by is_run
        ) into v_unsigned;
    end if;
    with gone as (
        delete from fencepost.deliveries
        where id = any (v_old) and not coalesce(task_id = any (v_unsigned) or run_id = any (v_unsigned), false) returning id
    ), signed as (
        delete from fencepost.signed_requests where delivery_id = any (array(select id from gone))
    )
    select cardinality(v_old), count(*) into chosen, deleted from gone;
end $$;

-- Deletes old deliveries, and finished runs and tasks. Their receipts are signed first, and are
-- kept. `wants_signing` says that this call has made some receipts due.
create function routines.prune_work(
    p_tenant uuid, p_seconds integer, p_limit integer, out deliveries integer, out runs integer, out tasks integer,
    out wants_signing boolean
) language plpgsql as $$
declare
    v_summed bigint := coalesce((select position from fencepost.rollup_heads where tenant_id = p_tenant), 0);
    -- Usage is summed by a task's labels, so a task must stay until its events have been summed.
    v_before timestamptz := least(
        now() - make_interval(secs => p_seconds),
        (select at from routines.events_between(p_tenant, v_summed, v_summed + 1))
    );
    v_tasks uuid[] := '{}';
    v_chosen integer;
begin
    runs := 0;
    -- `created_at > '-infinity'` selects the index `runs_by_state`.
    if exists (select from fencepost.runs where created_at > '-infinity' and tenant_id = p_tenant) then
        perform routines.lock_flow(array[p_tenant]);
        runs := routines.delete_runs(p_tenant, v_before, p_limit);
    end if;
    -- Deliveries are deleted first, because a delivery's body may be stored in its task.
    select chosen, deleted into v_chosen, deliveries from routines.delete_deliveries(p_tenant, v_before, p_limit);
    if v_chosen < p_limit then
        v_tasks := array(
            select old.id from unnest(array['succeeded', 'failed', 'cancelled']) ended(state), lateral (
                select t.id from fencepost.tasks t
                -- `t.version > 0` selects the index `tasks_by_state`.
                where t.version > 0 and t.tenant_id = p_tenant and t.state = ended.state collate "C"
                    and t.created_at < v_before and t.finished_at < v_before
                    and not exists (select from fencepost.runs r where r.id = t.parent_id offset 0)
                    -- Leased and recent attempts must stay, because slots and start rates are
                    -- counted from them. `a.number > 0` selects the index `attempts_by_task`.
                    and not exists (
                        select from fencepost.attempts a
                        where a.task_id = t.id and a.number > 0
                            and (a.leased or (a.paced and a.started_at > now() - interval '1 day'))
                        offset 0
                    )
                order by t.created_at limit p_limit for no key update skip locked
            ) old
            limit p_limit
        );
        select routines.only_signed(p_tenant, array_agg(t.id), array_agg(t.revision), false) into v_tasks
        from fencepost.tasks t where t.id = any (v_tasks);
        perform routines.delete_tasks(p_tenant, v_tasks);
    end if;
    tasks := cardinality(v_tasks);
    -- This does not go by what was just deleted, since an earlier release may have deleted work too.
    delete from fencepost.repository_work where ctid = any (array(
        select ctid from fencepost.repository_work w
        where tenant_id = p_tenant and created_at < v_before
            and not exists (select from fencepost.runs r where r.id = w.work_id offset 0)
            and not exists (select from fencepost.tasks t where t.id = w.work_id offset 0)
        order by created_at limit 5 * p_limit
    ));
    delete from fencepost.conversations where ctid = any (array(
        select ctid from fencepost.conversations
        -- `saved_at > '-infinity'` selects the index `conversations_by_age`.
        where saved_at > '-infinity' and tenant_id = p_tenant and saved_at < v_before order by saved_at limit p_limit
    ));
    -- `due_at > '-infinity'` selects the index `receipts_due_by_time`.
    wants_signing := exists (select from fencepost.receipts_due where due_at > '-infinity' and due_at = now() and tenant_id = p_tenant);
    -- A tenant that is refused makes no events, so only this check notices that the tenant has room
    -- again.
    if exists (select from fencepost.tenant_limits where tenant_id = p_tenant and excess = 'storage_full') then
        perform routines.judge_limits(p_tenant);
    end if;
end $$;

-- Deletes a batch of a deleted tenant's rows, and finally the tenant's own row. Returns whether to
-- call again at once.
create function routines.purge_tenant(p_tenant uuid, p_limit integer) returns boolean language plpgsql as $$
declare
    v_deleted_at timestamptz := (select deleted_at from fencepost.tenants where tenant_id = p_tenant);
    v_tasks uuid[];
    v_table text;
    v_deleted integer;
begin
    if v_deleted_at is null then
        return false;
    end if;
    perform routines.lock_flow(array[p_tenant]);
    -- `version > 0` selects the index `tasks_by_state`.
    v_tasks := array(select id from fencepost.tasks where version > 0 and tenant_id = p_tenant limit p_limit);
    perform from fencepost.tasks where id = any (v_tasks) order by id for no key update;
    perform routines.delete_tasks(p_tenant, v_tasks);
    if (routines.delete_deliveries(p_tenant, 'infinity', p_limit)).deleted + routines.delete_runs(p_tenant, 'infinity', p_limit) > 0
        or v_tasks <> '{}'
    then
        return true;
    end if;

    -- A blob's row is the only trace of its object, so the sweep must have deleted the objects first.
    -- `object is not null` selects the index `blobs_in_bucket`.
    update fencepost.blobs set sweep_at = now() where tenant_id = p_tenant and object is not null and sweep_at is null;
    if exists (select from fencepost.blobs where tenant_id = p_tenant and object is not null) then
        return false;
    end if;

    -- The tables come from the catalog, so that a table added later cannot be forgotten. The event
    -- log is deleted last, followed only by its heads.
    for v_table in
        select c.relname from pg_class c
        where c.relnamespace = 'fencepost'::regnamespace and c.relrowsecurity
            and c.relname not in ('tenants', 'tasks', 'task_inputs', 'attempts', 'queue', 'deliveries', 'approvals')
            and c.relname not like 'run\_%' and c.relname <> 'runs'
        order by c.relname like '%heads', c.relname = 'event_pages', c.relname
    loop
        -- The lock keeps a late event from getting a position between the log's end and its
        -- recorded head.
        if v_table = 'event_pages' then
            perform pg_advisory_xact_lock(hashtext('fencepost'), hashtext('publish_events'));
        end if;
        -- For `dispatches`, `state <> ''` selects the index `dispatches_listing`.
        execute format(
            'delete from fencepost.%1$I where ctid = any (array(select ctid from fencepost.%1$I where tenant_id = $1 %2$s limit $2))',
            v_table, case v_table when 'dispatches' then 'and state <> ''''' end
        ) using p_tenant, 5 * p_limit;
        get diagnostics v_deleted = row_count;
        if v_deleted = 5 * p_limit then
            return true;
        end if;
    end loop;

    -- After five minutes, no request that was admitted before the deletion can still be writing.
    delete from fencepost.tenants where tenant_id = p_tenant and deleted_at < now() - interval '5 minutes';
    return false;
end $$;
