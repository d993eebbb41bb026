-- Locks the runs that are about to be advanced, and returns them. Their alarms are deleted, and the
-- caller reads the runs afterwards, so an alarm that is set later causes another advance.
--
-- `p_take` is `waiting`, for a caller who holds the flow lock, or `if_free`, or `if_due`. The last
-- also leaves out runs without a due alarm, and puts off a suspended tenant's runs.
create function routines.take_runs(p_tenant uuid, p_runs uuid[], p_take text) returns uuid[] language plpgsql as $$
begin
    if p_take = 'if_due' then
        if exists (select from fencepost.tenants t where t.tenant_id = p_tenant and coalesce(suspended_at, deleted_at) is not null) then
            update fencepost.run_alarms set at = greatest(at, clock_timestamp() + interval '10 seconds') where run_id = any (p_runs);
            return '{}';
        end if;
        -- An alarm can outlive its run, and would then be due for ever.
        delete from fencepost.run_alarms a
        where run_id = any (p_runs) and not exists (select from fencepost.runs r where r.id = a.run_id offset 0);
        p_runs := array(select run_id from fencepost.run_alarms where run_id = any (p_runs) and at <= clock_timestamp());
        perform set_config('fencepost.never_wait', 'on', true);
    end if;
    if p_take = 'waiting' then
        p_runs := array(select id from fencepost.runs where id = any (p_runs) order by id for no key update);
    else
        p_runs := array(select id from fencepost.runs where id = any (p_runs) for no key update skip locked);
    end if;
    delete from fencepost.run_alarms where run_id = any (p_runs);
    return p_runs;
end $$;

-- Returns whether a task in this tree of runs has the artifact. A digest in a run's input grants no
-- access by itself.
create function routines.run_has_artifact(p_tenant uuid, p_root uuid, p_digest bytea) returns boolean language sql stable as $$
    select exists (
        select from fencepost.artifacts link,
            lateral (select t.parent_id from fencepost.tasks t where t.id = link.task_id offset 0) t,
            lateral (select r.root_id from fencepost.runs r where r.id = t.parent_id offset 0) r
        -- `link.digest <> ''` selects the index `artifacts_by_digest`.
        where link.tenant_id = p_tenant and link.digest = p_digest and link.digest <> '' and r.root_id = p_root
        offset 0
    )
$$;

-- Describes the family of a task that is about to delegate. `depth` counts the tasks above it,
-- `descendants` counts all tasks below the topmost, and `payers` lists the owners whose budgets its
-- children share.
create function routines.family_of(p_task uuid, out depth integer, out descendants integer, out payers text[])
language sql stable as $$
    with recursive above(id, depth) as (
        select p_task, 0
        union all
        select up.parent_id, above.depth + 1 from above, lateral (
            select t.parent_id from fencepost.tasks t where t.id = above.id and t.bond <> 'step' offset 0
        ) up
    ), below(id) as (
        (select id from above order by depth desc limit 1)
        union all
        select child.id from below, lateral (select c.id from fencepost.tasks c where c.parent_id = below.id offset 0) child
    )
    select (select max(depth) from above), (select count(*)::integer - 1 from below),
        coalesce(t.payers, '{}') || array_remove(array[case when t.budgets is not null then routines.task_owner(t.id) end], null)
    from fencepost.tasks t where t.id = p_task
$$;
