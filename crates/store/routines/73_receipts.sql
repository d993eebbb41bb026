-- These functions track which receipts are due to be signed. The signing itself is done in Rust.

-- Marks a receipt as due for each task and run that ended in these events.
create function routines.note_endings(p_tenant uuid, p_events routines.summed_event[]) returns void language sql as $$
    insert into fencepost.receipts_due (subject_id, tenant_id, due_at, is_run)
    select coalesce(e.task_id, e.subject_id), p_tenant, e.at, e.type ^@ 'run.'
    from unnest(p_events) e
    where e.type in (
        'task.succeeded', 'task.failed', 'task.cancelled', 'run.succeeded', 'run.failed', 'run.cancelled'
    )
    on conflict do nothing
$$;

-- Locks and returns the given tasks whose receipts can be signed now, up to about `p_max_bytes` of
-- payloads. The returned tasks are no longer due, and neither are tasks that need no receipt.
--
-- A task whose record may still change is put off. Either its approvals have yet to be reviewed, or
-- its cancelled worker may still report usage.
create function routines.take_unsigned_tasks(p_tenant uuid, p_tasks uuid[], p_max_bytes integer) returns uuid[]
language plpgsql as $$
declare
    -- A task that has been retried is left unlocked, or a claim would pass over it meanwhile.
    v_locked uuid[] := array(
        select id from fencepost.tasks where id = any (p_tasks) and finished_at is not null
        order by id for no key update skip locked
    );
    v_put_off uuid[];
    v_taken uuid[];
    v_left uuid[];
begin
    with unsigned as (
        select t.id, t.input_bytes + coalesce(octet_length(t.result), 0) as bytes,
            t.id <> all (v_locked) or t.review_due
                or exists (select from fencepost.attempts a where a.task_id = t.id and a.leased offset 0) as must_wait
        from (select * from fencepost.tasks where id = any (p_tasks) offset 0) t
        where t.finished_at is not null and not exists (
            select from fencepost.receipts r where r.tenant_id = p_tenant and r.subject_id = t.id and r.revision = t.revision offset 0
        )
    )
    select array_agg(id) filter (where must_wait), array_agg(id) filter (where not must_wait and before < p_max_bytes), array_agg(id)
    into v_put_off, v_taken, v_left
    from (select *, sum(bytes) over (partition by must_wait order by id) - bytes as before from unsigned) sized;

    update fencepost.receipts_due set due_at = now() + interval '2 seconds' where subject_id = any (v_put_off);
    delete from fencepost.receipts_due
    where subject_id = any (array(select unnest(p_tasks) except (select unnest(v_left) except select unnest(v_taken))));
    return coalesce(v_taken, '{}');
end $$;

-- Filters tasks or runs that retention is about to delete, and returns those whose latest receipt
-- is signed. The others' receipts become due.
create function routines.only_signed(p_tenant uuid, p_subjects uuid[], p_revisions integer[], p_are_runs boolean)
returns uuid[] language sql as $$
    with judged as (
        select id, exists (
            select from fencepost.receipts r where r.tenant_id = p_tenant and r.subject_id = id and r.revision = last_revision offset 0
        ) as is_signed
        from unnest(p_subjects, p_revisions) as subject(id, last_revision)
    ), noted as (
        insert into fencepost.receipts_due (subject_id, tenant_id, due_at, is_run)
        select id, p_tenant, now(), p_are_runs from judged where not is_signed on conflict do nothing
    )
    select array(select id from judged where is_signed)
$$;

-- Locks and returns the finished runs that can be signed together: those with at most
-- `p_max_members` tasks and child runs, all of which have their receipts. They are no longer due.
create function routines.take_unsigned_runs(p_tenant uuid, p_runs uuid[], p_max_members integer) returns uuid[]
language plpgsql as $$
declare
    v_locked uuid[] := array(
        select id from fencepost.runs where id = any (p_runs) and finished_at is not null for no key update skip locked
    );
    v_taken uuid[] := array(
        select run.id from (select * from fencepost.runs where id = any (v_locked) offset 0) run
        where not exists (
            select from fencepost.receipts r
            where r.tenant_id = p_tenant and r.subject_id = run.id and r.revision >= (select (run.record::json ->> 'revision')::integer)
            offset 0
        ) and (
            select count(*) <= p_max_members and count(*) filter (where not exists (
                select from fencepost.receipts r
                where r.tenant_id = p_tenant and r.subject_id = member.id and r.revision = member.revision offset 0
            )) = 0
            from (
                select t.id, t.revision from fencepost.tasks t where t.parent_id = run.id
                union all
                select c.id, (c.record::json ->> 'revision')::integer from fencepost.runs c where c.parent_id = run.id
                limit p_max_members + 1
            ) member
        )
    );
begin
    delete from fencepost.receipts_due where subject_id = any (v_taken);
    return v_taken;
end $$;
