-- Builds an event about a task. `p_subject` may name one of the task's attempts, or its delivery.
create function routines.event(
    p_tenant uuid, p_at timestamptz, p_type text, p_task uuid, p_agent text, p_subject uuid,
    p_issuer text, p_actor text, p_request text, p_data text
) returns fencepost.staged_event language sql immutable as $$
    select (
        p_tenant, p_at, p_task, p_subject, p_type, p_agent, null, p_issuer, p_actor, p_request, p_data
    )::fencepost.staged_event
$$;

-- Stages events in order, so that they commit together with the change that they describe.
create function routines.stage(p_events fencepost.staged_event[]) returns void language plpgsql as $$
begin
    if p_events is null or cardinality(p_events) = 0 then
        return;
    end if;
    -- Most calls have entered one tenant, and need not take the events apart.
    if current_setting('fencepost.tenants') = '{' || (p_events[1]).tenant_id || '}' then
        insert into fencepost.staged_events (tenant_id, events) values ((p_events[1]).tenant_id, p_events);
        return;
    end if;
    insert into fencepost.staged_events (tenant_id, events)
    select (event).tenant_id, array_agg(event order by n)
    from (select unnest(p_events) as event, generate_subscripts(p_events, 1) as n) numbered
    group by 1;
end $$;

-- Works like `stage`, for events that are passed as one array for each field.
create function routines.stage_each(
    p_tenants uuid[], p_tasks uuid[], p_subject_ids uuid[], p_types text[], p_agents text[], p_subject_names text[],
    p_issuers text[], p_actors text[], p_requests text[], p_data text[]
) returns void language plpgsql as $$
begin
    perform routines.enter(p_tenants);
    perform routines.stage(array(
        select (
            p_tenants[n], clock_timestamp(), p_tasks[n], p_subject_ids[n], p_types[n], p_agents[n], p_subject_names[n],
            p_issuers[n], p_actors[n], p_requests[n], p_data[n]
        )::fencepost.staged_event
        from generate_subscripts(p_tenants, 1) n
    ));
end $$;

-- The figures that an event's data may have.
create type routines.facts as (
    waited_ms bigint, running_ms bigint, input_tokens bigint, output_tokens bigint, cost_micros bigint,
    input_bytes bigint, instruction_bytes bigint, result_bytes bigint, output_bytes bigint, body_bytes bigint, bytes bigint
);

-- An event as `roll_up` hands it on, so that the log is expanded and its data parsed only once.
create type routines.summed_event as (
    "position" bigint, page bigint, at timestamptz, waited_ms bigint, running_ms bigint, input_tokens bigint,
    output_tokens bigint, cost_micros bigint, payload_bytes bigint, task_id uuid, subject_id uuid, type text, agent text
);
