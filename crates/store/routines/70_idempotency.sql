-- Locks the keys until the transaction ends, and returns those already remembered. A racing request waits here,
-- and then finds what the first one did.
create function routines.recall(p_tenants uuid[], p_ids bytea[])
returns table (item integer, fingerprint bytea, memo text) language plpgsql as $$
begin
    perform routines.enter(p_tenants);
    perform pg_advisory_xact_lock(lock_id)
    from (select ('x' || encode(substring(id for 8), 'hex'))::bit(64)::bigint as lock_id from unnest(p_ids) id order by 1) locks;

    return query
    select key.n::integer, known.fingerprint, known.memo
    from unnest(p_tenants, p_ids) with ordinality as key(tenant_id, id, n)
    cross join lateral (
        select k.fingerprint, k.memo from fencepost.idempotency_keys k
        where k.id = key.id and k.tenant_id = key.tenant_id offset 0
    ) known;
end $$;

create function routines.remember(p_tenants uuid[], p_ids bytea[], p_fingerprints bytea[], p_memos text[])
returns void language plpgsql as $$
begin
    perform routines.enter(p_tenants);
    insert into fencepost.idempotency_keys (tenant_id, id, fingerprint, memo, created_at)
    select *, clock_timestamp() from unnest(p_tenants, p_ids, p_fingerprints, p_memos);
end $$;
