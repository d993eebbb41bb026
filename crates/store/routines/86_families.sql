-- These functions walk the tree of runs and tasks that made one another.

-- Returns the topmost run or task above this one, or the same id if nothing made it.
create function routines.root_of(p_id uuid) returns uuid language sql stable as $$
    with recursive above(id, depth) as (
        select p_id, 0
        union all
        select t.parent_id, depth + 1 from above, lateral (select * from fencepost.tasks where id = above.id offset 0) t
        where t.parent_id is not null
    )
    select coalesce((select root_id from fencepost.runs r where r.id = top.id), top.id)
    from (select id from above order by depth desc limit 1) top
$$;

-- Returns the ids of a run or a task and of all the runs and tasks below it.
create function routines.tree_of(p_root uuid) returns setof uuid language sql stable as $$
    with recursive below(id) as (
        select p_root
        union all
        select next.id from below, lateral (
            select t.id from fencepost.tasks t where t.parent_id = below.id
            union all
            select r.id from fencepost.runs r where r.parent_id = below.id
            offset 0
        ) next
    )
    select id from below
$$;

-- Returns what a task's attempts have cost.
create function routines.cost_of(p_task uuid) returns numeric language sql stable as $$
    -- `number > 0` selects the index `attempts_by_task`.
    select coalesce(sum(cost_micros), 0) from fencepost.attempts where task_id = p_task and number > 0
$$;

-- Returns the earliest time at which this run, or a run above it, times out.
create function routines.run_deadline(p_run uuid) returns timestamptz language sql stable as $$
    with recursive above(parent_id, timeout_at) as (
        select p_run, null::timestamptz
        union all
        select r.parent_id, (r.record::json -> 'run' ->> 'timeout_at')::timestamptz
        from above, lateral (select * from fencepost.runs where id = above.parent_id offset 0) r
    )
    select min(timeout_at) from above
$$;
