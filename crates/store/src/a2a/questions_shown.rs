//! The question that each A2A caller was last shown of a task or a run.

use fencepost_domain::a2a::WorkId;
use fencepost_domain::infra::digest::{self, Digest};
use fencepost_wire::{Actor, ApprovalId};
use uuid::Uuid;

use crate::infra::statement::query;
use crate::{Result, Tx};

pub(super) fn caller_key(caller: &Actor) -> Digest {
    digest::of_parts(&[caller.issuer.as_bytes(), caller.subject.as_bytes()])
}

pub async fn record_question_shown(
    tx: &mut Tx,
    work: WorkId,
    caller: &Actor,
    question: ApprovalId,
) -> Result<()> {
    record_shown_to(tx, work.uuid(), caller_key(caller), question).await
}

pub(super) async fn record_shown_to(
    tx: &mut Tx,
    work: Uuid,
    caller: Digest,
    question: ApprovalId,
) -> Result<()> {
    let upsert = query(
        sql!("insert into fencepost.questions_shown as shown (tenant_id, task_id, caller, approval_id) values ($1, $2, $3, $4)
         on conflict (tenant_id, task_id, caller) do update set approval_id = $4 where shown.approval_id <> $4"),
    ).bind(tx.tenant().0).bind(work).bind(caller).bind(question.0);
    tx.execute(upsert).await
}

pub async fn question_shown(
    tx: &mut Tx,
    work: WorkId,
    caller: &Actor,
) -> Result<Option<ApprovalId>> {
    let select = query(sql!(
        "select approval_id from fencepost.questions_shown where tenant_id = $1 and task_id = $2 and caller = $3"
    )).bind(tx.tenant().0).bind(work.uuid()).bind(caller_key(caller));
    tx.optional_value(select).await
}
