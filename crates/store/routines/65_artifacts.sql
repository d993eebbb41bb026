-- These functions keep and sweep blobs. A blob's row lock keeps its sweep from racing with a call
-- that gives the blob to a task. Several blobs are locked in the order of their digests.

-- Returns the blob with this digest, if the caller can reach a task that has the blob. With
-- `p_issuer`, the caller must also be working on that task.
--
-- `b.digest is not null` selects the index `blobs_by_digest`, and `link.digest <> ''` selects
-- `artifacts_by_digest`.
create function routines.readable_blob(p_tenant uuid, p_digest bytea, p_agent_scope text, p_issuer text, p_subject text)
returns table (id uuid, bytes bigint) language sql stable as $$
    select b.id, b.bytes from fencepost.blobs b
    where b.tenant_id = p_tenant and b.digest = p_digest and b.digest is not null and exists (
        select from fencepost.artifacts link,
            lateral (select * from fencepost.tasks t where t.id = link.task_id offset 0) t
        where link.tenant_id = p_tenant and link.digest = p_digest and link.digest <> ''
            and (p_agent_scope is null or t.agent = p_agent_scope)
            and (p_issuer is null or exists (
                select from fencepost.attempts a
                where a.id = t.latest_attempt_id and a.state = 'active'
                    and a.worker_issuer = p_issuer and a.worker_subject = p_subject
                offset 0
            ))
        offset 0
    )
$$;

-- Returns the time until which a blob without a task is kept, for a caller who is still writing the
-- blob or is about to give it to a task.
create function routines.reprieve() returns timestamptz language sql as $$
    select clock_timestamp() + interval '1 hour'
$$;

-- Gives a complete upload its digest. If the tenant already has that content, the upload is left to
-- be swept instead.
create function routines.keep_blob(p_tenant uuid, p_blob uuid, p_digest bytea, p_bytes bigint) returns void
language plpgsql as $$
begin
    perform pg_advisory_xact_lock(hashtext('blob'), hashtext(p_digest::text));
    -- `digest is not null` selects the index `blobs_by_digest`.
    perform from fencepost.blobs where tenant_id = p_tenant and digest = p_digest and digest is not null for no key update;
    if found then
        update fencepost.blobs set sweep_at = now() where tenant_id = p_tenant and id = p_blob;
        return;
    end if;
    update fencepost.blobs set digest = p_digest, bytes = p_bytes, sweep_at = null, move_at = now()
    where tenant_id = p_tenant and id = p_blob;
    assert found, 'an upload was swept while it was under way';
end $$;

-- Deletes the blobs that are due and that no task has. Returns a row for each that was due. A blob
-- that has an `object` is only emptied, and the caller deletes the object and then the blob.
create function routines.sweep_blobs(p_limit integer) returns table (tenant uuid, blob uuid, doomed_object uuid)
language plpgsql as $$
declare
    v fencepost.blobs;
begin
    for v in
        -- `sweep_at is not null` selects the index `blobs_to_sweep`. A blob that is being moved waits,
        -- or its object would be written after it had been deleted.
        select * from fencepost.blobs where sweep_at is not null and sweep_at <= now() and (move_at > now()) is not true
        order by sweep_at limit p_limit for update skip locked
    loop
        select v.tenant_id, v.id, null into tenant, blob, doomed_object;
        -- `digest <> ''` selects the index `artifacts_by_digest`.
        if exists (select from fencepost.artifacts where tenant_id = v.tenant_id and digest = v.digest and digest <> '') then
            update fencepost.blobs set sweep_at = null where tenant_id = v.tenant_id and id = v.id;
        else
            delete from fencepost.blob_chunks where tenant_id = v.tenant_id and blob_id = v.id;
            delete from fencepost.blobs where tenant_id = v.tenant_id and id = v.id and object is null;
            update fencepost.blobs set digest = null, move_at = null, sweep_at = now() + interval '1 minute'
            where tenant_id = v.tenant_id and id = v.id;
            doomed_object := v.object;
        end if;
        return next;
    end loop;
end $$;
