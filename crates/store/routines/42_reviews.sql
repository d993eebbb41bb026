-- These functions keep a task from starting until it has been reviewed. The review itself, which
-- compares the task with its approvals, is done in Rust. The caller holds the flow lock.

create function routines.call_for_review(p_tasks uuid[]) returns void language plpgsql as $$
begin
    perform from fencepost.tasks where id = any (p_tasks) order by id for no key update;
    update fencepost.tasks set watched = true, review_due = true where id = any (p_tasks);
    delete from fencepost.queue where task_id = any (p_tasks);
    perform routines.unpark_behind(p_tasks);
end $$;

-- Records the outcomes of reviews. The caller holds the tasks' locks.
create function routines.end_reviews(p_tasks uuid[], p_states text[], p_plans text[], p_approvals uuid[], p_covers text[])
returns void language plpgsql as $$
declare
    v_now timestamptz := clock_timestamp();
begin
    with reviewed as (
        update fencepost.tasks t set
            review_due = false,
            ready_at = case when state = 'waiting' then greatest(ready_at, v_now) else ready_at end,
            (state, plan, approval_id, covers, watched, version, updated_at) = (
                select p_states[n], p_plans[n], p_approvals[n], p_covers[n], watched or p_approvals[n] is not null,
                    version + changed::integer, case when changed then v_now else updated_at end
                from (select array_position(p_tasks, t.id) as n offset 0) place,
                    lateral (select (state, plan, approval_id) is distinct from (p_states[n], p_plans[n], p_approvals[n])) seen(changed)
            )
        where id = any (p_tasks)
        returning t
    )
    insert into fencepost.queue select q.* from reviewed, routines.queue_row(reviewed.t, v_now) q on conflict do nothing;
    delete from fencepost.queue
    where task_id = any (array(select id from unnest(p_tasks, p_states) as task(id, state) where state <> 'ready'));
end $$;

-- Returns the unfinished task that replaced this task through their shared concurrency key.
create function routines.replacement_of(p_task uuid) returns uuid language sql stable as $$
    select newer.id from (select * from fencepost.tasks where id = p_task offset 0) t, lateral (
        select n.id from fencepost.tasks n
        where n.finished_at is null and n.tenant_id = t.tenant_id and n.agent = t.agent and n.concurrency_key = t.concurrency_key
        order by n.created_at desc limit 1
    ) newer
    where t.reason = routines.replaced_reason()
$$;
