-- Reads on in a tenant's log, and returns the topmost runs and tasks whose rows in `repository_work` may be out of date.
-- The head stays locked until the commit, so that replicas write those rows in turn.
create function routines.take_repository_work(p_tenant uuid, p_limit integer, out roots uuid[], out more boolean)
language plpgsql as $$
declare
    v_head bigint := coalesce((select position from fencepost.event_heads where tenant_id = p_tenant), 0);
    v_from bigint := coalesce((select position from fencepost.repository_heads where tenant_id = p_tenant), 0);
    v_to bigint;
    v_names_one text := '%"repository":"%';
begin
    if v_head <= v_from then
        select '{}', false into roots, more;
        return;
    end if;
    insert into fencepost.repository_heads as h (tenant_id, position) values (p_tenant, 0)
    on conflict (tenant_id) do update set position = h.position
    returning greatest(position, (select pruned_position from fencepost.audit_heads where tenant_id = p_tenant)) into v_from;
    v_to := greatest(v_from, least(v_head, v_from + p_limit));
    update fencepost.repository_heads set position = v_to where tenant_id = p_tenant;

    more := v_to < v_head;
    roots := array(
        select distinct routines.root_of(changed.id)
        from (
            select distinct coalesce(e.task_id, e.subject_id) as id, e.task_id is null as is_run
            from routines.events_between(p_tenant, v_from, v_to) e where e.task_id is not null or e.type ^@ 'run.'
        ) changed
        where case when is_run then exists (
            select from fencepost.runs r
            where r.id = changed.id and (
                r.record like v_names_one or exists (select from fencepost.repository_work w where w.work_id = r.root_id offset 0)
            )
            offset 0
        ) else exists (
            select from fencepost.tasks t where t.id = changed.id and (t.workspace is not null or t.source like v_names_one) offset 0
        ) end
    );
end $$;
