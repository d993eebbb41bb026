//! Blobs. A blob's content is in chunks, or in an object in the bucket.

use fencepost_wire::TenantId;
use sqlx::FromRow;
use uuid::Uuid;

use crate::infra::bind;
use crate::infra::statement::query;
use crate::{Result, Tx};

#[derive(FromRow, Clone, Copy)]
pub struct Blob {
    pub id: Uuid,
    #[sqlx(try_from = "i64")]
    pub bytes: u64,
}

pub async fn add_chunk(tx: &mut Tx, blob: Uuid, number: u32, content: &[u8]) -> Result<()> {
    let insert = query(sql!(
        "with blob as (
            insert into fencepost.blobs (tenant_id, id, sweep_at) values ($1, $2, ",
        routine!("reprieve()"),
        ") on conflict (tenant_id, id) do update set sweep_at = excluded.sweep_at
         )
         insert into fencepost.blob_chunks (tenant_id, blob_id, number, content) values ($1, $2, $3, $4)"
    ))
    .bind(tx.tenant().0)
    .bind(blob)
    .bind(bind::int(number))
    .bind(content);
    tx.execute(insert).await
}

#[derive(FromRow)]
pub struct Chunk {
    pub content: Option<Vec<u8>>,
    /// The object to read instead, if the content has been moved.
    pub object: Option<Uuid>,
}

/// Reads a chunk, or returns `None` if the blob has been deleted.
pub async fn read_chunk(tx: &mut Tx, blob: Uuid, number: u32) -> Result<Option<Chunk>> {
    let select = query(sql!(
        "select (select content from fencepost.blob_chunks where tenant_id = $1 and blob_id = $2 and number = $3),
            case when move_at is null then object end as object
         from fencepost.blobs where tenant_id = $1 and id = $2"
    ))
    .bind(tx.tenant().0)
    .bind(blob)
    .bind(bind::int(number));
    tx.optional(select).await
}

/// Has an upload swept soon, rather than once it has long been idle.
pub async fn abandon_blob(tx: &mut Tx, blob: Uuid) -> Result<()> {
    let update = query(sql!(
        "update fencepost.blobs set sweep_at = now() where tenant_id = $1 and id = $2"
    ))
    .bind(tx.tenant().0)
    .bind(blob);
    tx.execute(update).await
}

#[derive(FromRow)]
pub struct SweptBlob {
    pub tenant: TenantId,
    pub blob: Uuid,
    /// The caller must delete this object, and then call [`delete_emptied_blob`].
    pub doomed_object: Option<Uuid>,
}

/// Sweeps up to `limit` blobs, and lists all that were due.
pub async fn sweep_blobs(tx: &mut Tx, limit: u32) -> Result<Vec<SweptBlob>> {
    let call = query(sql!(
        "select tenant, blob, doomed_object from ",
        routine!("sweep_blobs($1)")
    ));
    tx.all(call.bind(bind::int(limit))).await
}

pub async fn delete_emptied_blob(tx: &mut Tx, blob: Uuid) -> Result<()> {
    let delete = query(sql!(
        "delete from fencepost.blobs where tenant_id = $1 and id = $2"
    ));
    let delete = delete.bind(tx.tenant().0).bind(blob);
    tx.execute(delete).await
}

#[derive(FromRow, Clone, Copy)]
pub struct NamedBlob {
    pub tenant_id: TenantId,
    #[sqlx(flatten)]
    pub blob: Blob,
    pub object: Uuid,
}

/// Lists the tenants that have logs or blobs in Postgres. The transaction must see all tenants.
pub async fn tenants_with_content(tx: &mut Tx) -> Result<Vec<TenantId>> {
    let select = query(sql!(
        "select tenant_id from fencepost.tenants t where deleted_at is null and (
            exists (select from fencepost.log_entries e where e.tenant_id = t.tenant_id offset 0)
            or exists (select from fencepost.blobs b where b.tenant_id = t.tenant_id and b.move_at <= now() offset 0)
         )"
    ));
    tx.values(select).await
}

/// Takes the next blob to move to the bucket, and keeps others from it for `seconds`. The blob keeps
/// the object of an earlier try, and otherwise gets `object`.
pub async fn begin_move(tx: &mut Tx, object: Uuid, seconds: u32) -> Result<Option<NamedBlob>> {
    let update = query(sql!(
        "update fencepost.blobs set object = coalesce(object, $2), move_at = now() + make_interval(secs => $3)
         where tenant_id = $1 and id = (
            select id from fencepost.blobs where tenant_id = $1 and move_at <= now() order by move_at limit 1 for no key update skip locked
         )
         returning tenant_id, id, bytes, object"
    ));
    let update = update
        .bind(tx.tenant().0)
        .bind(object)
        .bind(bind::int(seconds));
    tx.optional(update).await
}

/// Lets a blob whose move has failed be tried again.
pub async fn give_up_move(tx: &mut Tx, blob: Uuid) -> Result<()> {
    let update = query(sql!(
        "update fencepost.blobs set move_at = now() where tenant_id = $1 and id = $2 and move_at is not null"
    ));
    let update = update.bind(tx.tenant().0).bind(blob);
    tx.execute(update).await
}

/// Deletes the chunks of a blob whose object is complete, unless the blob has lost that object
/// meanwhile.
pub async fn end_move(tx: &mut Tx, blob: Uuid, object: Uuid) -> Result<()> {
    let update = query(sql!(
        "update fencepost.blobs set move_at = null where tenant_id = $1 and id = $2 and object = $3 returning id"
    ));
    let update = update.bind(tx.tenant().0).bind(blob).bind(object);
    if tx.count_returned(update).await? == 0 {
        return Ok(());
    }
    let delete = query(sql!(
        "delete from fencepost.blob_chunks where tenant_id = $1 and blob_id = $2"
    ));
    let delete = delete.bind(tx.tenant().0).bind(blob);
    tx.execute(delete).await
}

#[derive(FromRow)]
pub struct BlobInBucket {
    #[sqlx(flatten)]
    pub named: NamedBlob,
    /// The object is the only copy of content that is still needed.
    pub is_only_copy: bool,
    /// A server is writing the object, or was doing so when it died.
    pub is_moving: bool,
}

/// Locks a blob of any tenant that has an object. The transaction must see all tenants.
pub async fn lock_a_blob_in_bucket(tx: &mut Tx) -> Result<Option<BlobInBucket>> {
    // `object is not null` selects the partial index `blobs_in_bucket`.
    let select = query(sql!(
        "select tenant_id, id, bytes, object, move_at is null and (digest is not null or sweep_at is null) as is_only_copy,
            coalesce(move_at > now(), false) as is_moving
         from fencepost.blobs where object is not null order by tenant_id limit 1 for no key update"
    ));
    tx.optional(select).await
}

/// Adds a chunk to a locked blob whose content is coming back from the bucket.
pub async fn restore_chunk(tx: &mut Tx, blob: Uuid, number: u32, content: &[u8]) -> Result<()> {
    let insert = query(sql!(
        "with blob as (update fencepost.blobs set move_at = now() where tenant_id = $1 and id = $2 and move_at is null)
         insert into fencepost.blob_chunks (tenant_id, blob_id, number, content) values ($1, $2, $3, $4)"
    ));
    let insert = insert
        .bind(tx.tenant().0)
        .bind(blob)
        .bind(bind::int(number))
        .bind(content);
    tx.execute(insert).await
}

/// Notes that a blob's object has been deleted.
pub async fn forget_object(tx: &mut Tx, blob: Uuid) -> Result<()> {
    let update = query(sql!(
        "update fencepost.blobs set object = null where tenant_id = $1 and id = $2"
    ));
    let update = update.bind(tx.tenant().0).bind(blob);
    tx.execute(update).await
}
