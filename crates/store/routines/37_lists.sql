-- These functions find the pages of lists. Tasks come newest first.

-- Returns the tasks in these states that come before a position, of one agent unless `p_agent` is
-- null. The newest tasks of each state are merged, so that one index serves any choice of states.
-- `version > 0` selects the index `tasks_by_state` or `tasks_by_agent`.
create function routines.newest_tasks(
    p_tenant uuid, p_at timestamptz, p_id uuid, p_limit integer, p_states text[], p_agent text
) returns table (id uuid, created_at timestamptz) language sql stable as $$
    select newest.* from unnest(p_states) wanted(state), lateral (
        (
            select t.id, t.created_at from fencepost.tasks t
            where p_agent is null and t.version > 0 and t.tenant_id = p_tenant and t.state = wanted.state
                and (t.created_at, t.id) < (p_at, p_id)
            order by t.created_at desc, t.id desc limit p_limit
        ) union all (
            select t.id, t.created_at from fencepost.tasks t
            where p_agent is not null and t.version > 0 and t.tenant_id = p_tenant and t.agent = p_agent
                and t.state = wanted.state and (t.created_at, t.id) < (p_at, p_id)
            order by t.created_at desc, t.id desc limit p_limit
        )
    ) newest
    order by created_at desc, id desc limit p_limit
$$;

-- Works like `newest_tasks`, for the tasks that also have all of these labels.
--
-- Each label has an index, and the states and the agent share another. Each round reads a window
-- from every one of them, and checks only the window that reaches furthest back. So a list costs
-- about as much as its rarest filter has tasks, whichever filter that is.
create function routines.newest_labelled_tasks(
    p_tenant uuid, p_at timestamptz, p_id uuid, p_limit integer, p_states text[], p_agent text, p_names text[], p_values text[]
) returns table (id uuid, created_at timestamptz) language plpgsql stable as $$
declare
    v_labels jsonb[] := array(select jsonb_build_object(name, value) from unnest(p_names, p_values) label(name, value));
    v_window integer := p_limit;
    v_ids uuid[];
    v_times timestamptz[];
    v_found integer;
begin
    loop
        select ids, times into v_ids, v_times from (
            select w.* from unnest(p_names, p_values) label(name, value), lateral (
                select array_agg(l.task_id) as ids, array_agg(l.created_at) as times from (
                    select l.task_id, l.created_at from fencepost.task_labels l
                    where l.tenant_id = p_tenant and l.name = label.name and l.value = label.value
                        and (l.created_at, l.task_id) < (p_at, p_id)
                    order by l.created_at desc, l.task_id desc limit v_window
                ) l
            ) w
            union all
            select array_agg(t.id), array_agg(t.created_at)
            from routines.newest_tasks(p_tenant, p_at, p_id, v_window, p_states, p_agent) t
        ) windows
        -- A window that is not full reaches the end.
        order by times[v_window] nulls first, ids[v_window], cardinality(ids) nulls first limit 1;

        return query
        select t.id, t.created_at from unnest(v_ids) candidate(id), lateral (
            select t.id, t.created_at from (select * from fencepost.tasks t where t.id = candidate.id offset 0) t
            where t.state = any (p_states) and (p_agent is null or t.agent = p_agent) and t.labels::jsonb @> all (v_labels)
            offset 0
        ) t
        limit p_limit;
        get diagnostics v_found = row_count;
        p_limit := p_limit - v_found;
        exit when p_limit = 0 or v_ids[v_window] is null;
        p_at := v_times[v_window];
        p_id := v_ids[v_window];
        v_window := least(4 * v_window, 1000);
    end loop;
end $$;

-- The next two functions skip from one name to the next in a partial index, so a tenant's idle agents
-- and sound hooks cost nothing. They go only as far as their caller reads.

-- Returns the agents after `p_after` that have a ready task, in order. `lane >= 0` selects the
-- indexes `queue_due` and `queue_delayed`.
create function routines.busy_agents(p_tenant uuid, p_after text) returns setof text language sql stable as $$
    with recursive found(agent) as (
        select p_after collate "C"
        union all
        select least(
            (select q.agent from fencepost.queue q where q.tenant_id = p_tenant and q.agent > found.agent
                and q.due_at is null and q.lane >= 0 order by q.agent limit 1),
            (select q.agent from fencepost.queue q where q.tenant_id = p_tenant and q.agent > found.agent
                and q.due_at is not null and q.lane >= 0 order by q.agent limit 1)
        )
        from found where found.agent is not null
    )
    select agent from found where agent > p_after
$$;

-- Returns the hooks after `p_after` that have had an error or have refused a request, in order.
create function routines.failed_hooks(p_tenant uuid, p_after text) returns setof text language sql stable as $$
    with recursive found(hook) as (
        select p_after collate "C"
        union all
        select least(
            (select d.hook from fencepost.deliveries d where d.tenant_id = p_tenant and d.hook > found.hook
                and d.outcome = 'error' order by d.hook limit 1),
            (select r.hook from fencepost.hook_refusals r where r.tenant_id = p_tenant and r.hook > found.hook order by r.hook limit 1)
        )
        from found where found.hook is not null
    )
    select hook from found where hook > p_after
$$;
