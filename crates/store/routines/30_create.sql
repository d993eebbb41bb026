-- The ids of the items whose agent does not exist. The others' agents cannot be deleted until the commit.
create function routines.without_agent(p_tenants uuid[], p_agents text[], p_ids uuid[]) returns uuid[]
language plpgsql as $$
begin
    return array(
        select unnest(wanted.ids)
        from (
            select tenant_id, agent, array_agg(id) as ids
            from unnest(p_tenants, p_agents, p_ids) as item(tenant_id, agent, id)
            where agent is not null group by tenant_id, agent
        ) wanted
        left join lateral (
            select true as known from fencepost.agents a
            where a.tenant_id = wanted.tenant_id and a.name = wanted.agent for key share
        ) agent on true
        where agent.known is null
    );
end $$;

-- Makes tasks. Returns the time, and the ids of those refused because their agent does not exist.
create function routines.create_tasks(
    p_tenants uuid[], p_ids uuid[], p_agents text[], p_titles text[], p_instructions text[], p_inputs text[],
    p_priorities integer[], p_run_ats timestamptz[], p_labels text[], p_references text[], p_sources text[],
    p_issuers text[], p_subjects text[],
    out created_at timestamptz, out refused uuid[]
) language plpgsql as $$
declare
    v_now timestamptz;
begin
    perform routines.enter(p_tenants);
    refused := routines.without_agent(p_tenants, p_agents, p_ids);
    v_now := clock_timestamp();
    created_at := v_now;

    with item as materialized (
        select *, coalesce(octet_length(input), 0) as input_bytes
        from unnest(
            p_tenants, p_ids, p_agents, p_titles, p_instructions, p_inputs, p_priorities, p_run_ats, p_labels,
            p_references, p_sources, p_issuers, p_subjects
        ) as item(
            tenant_id, id, agent, title, instruction, input, priority, run_at, labels,
            reference, source, issuer, subject
        )
        where id <> all (refused)
    ), task as (
        insert into fencepost.tasks (
            id, tenant_id, created_at, updated_at, ready_at, run_at, priority, input_bytes, state, agent, title,
            labels, reference, source, creator_issuer, creator_subject
        )
        select id, tenant_id, v_now, v_now, greatest(run_at, v_now), run_at, priority,
            input_bytes + coalesce(octet_length(instruction), 0), 'ready', agent, title,
            labels, reference, source, issuer, subject
        from item
    ), input as (
        insert into fencepost.task_inputs (task_id, tenant_id, instruction, input)
        select id, tenant_id, instruction, input from item
    ), label as (
        insert into fencepost.task_labels (tenant_id, name, value, created_at, task_id)
        select tenant_id, label.key, label.value, v_now, id
        from item, json_each_text(labels::json) as label
        where labels is not null
    ), queued as (
        insert into fencepost.queue (task_id, tenant_id, due_at, priority, agent)
        select id, tenant_id, case when run_at > v_now then run_at end, priority, agent
        from item where agent is not null
    )
    insert into fencepost.staged_events (tenant_id, at, task_id, type, agent, actor_issuer, actor_subject, data)
    select tenant_id, v_now, id, 'task.created', agent, issuer, subject,
        format('{"priority":%s,"input_bytes":%s}', priority, input_bytes)
    from item;
end $$;
