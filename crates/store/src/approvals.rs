//! Approvals.

use fencepost_wire::{Approval, ApprovalId, ApprovalState, Json, Name, RunId, TaskId};
use sqlx::query;
use uuid::Uuid;

use crate::rows::{self, Parsed, each};
use crate::{Position, Result, Tx};

pub struct ApprovalFilter<'a> {
    pub states: &'a [ApprovalState],
    pub task: Option<TaskId>,
    pub run: Option<RunId>,
    /// The agent that the caller is confined to, if any.
    pub reach: Option<&'a Name>,
}

fn record(approval: &Approval) -> Json {
    Json::of(&Approval { content: None, report: None, ..approval.clone() })
}

impl Tx {
    /// With `whole`, its content and report too.
    pub async fn approval(
        &mut self,
        id: ApprovalId,
        reach: Option<&Name>,
        whole: bool,
    ) -> Result<Option<Approval>> {
        let select = query(
            "select record, case when $4 then content end, case when $4 then report end
             from (select * from fencepost.approvals where id = $1 offset 0) one
             where tenant_id = $2 and ($3::text is null or agent = $3)",
        );
        (self.calls.optional(
            select.bind(id.0).bind(self.tenant.0).bind(rows::name(reach)).bind(whole),
            |row| {
                let Parsed(record) = row.next()?;
                Ok(Approval { content: row.next()?, report: row.next()?, ..record })
            },
        ))
        .await
    }

    /// Newest first, without their content and reports.
    pub async fn approvals(
        &mut self,
        filter: &ApprovalFilter<'_>,
        before: Position,
        limit: u32,
    ) -> Result<Vec<Approval>> {
        let select = query(match (filter.task, filter.run) {
            (Some(_), _) => {
                "select record from (select * from fencepost.approvals where task_id = $7 offset 0) a
                 where $8::uuid is null and tenant_id = $1 and state = any ($5) and (created_at, id) < ($2, $3) and ($6::text is null or agent = $6)
                 order by created_at desc, id desc limit $4"
            }
            (_, Some(_)) => {
                "select record from (select * from fencepost.approvals where run_id = $8 offset 0) a
                 where $7::uuid is null and tenant_id = $1 and state = any ($5) and (created_at, id) < ($2, $3) and $6::text is null
                 order by created_at desc, id desc limit $4"
            }
            _ => {
                "select record from unnest($5::text[]) wanted(state) cross join lateral (
                    select * from fencepost.approvals a
                    where record <> '' and tenant_id = $1 and a.state = wanted.state and (created_at, id) < ($2, $3)
                        and ($6::text is null or agent = $6) and $7::uuid is null and $8::uuid is null
                    order by created_at desc, id desc limit $4
                 ) newest order by created_at desc, id desc limit $4"
            }
        })
        .bind(self.tenant.0)
        .bind(before.at)
        .bind(before.id)
        .bind(rows::int(limit))
        .bind(each(filter.states, |state| state.as_str()))
        .bind(rows::name(filter.reach))
        .bind(filter.task.map(Uuid::from))
.bind(filter.run.map(Uuid::from));
        self.calls.all(select, |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    /// Those of these that are no longer pending.
    pub async fn settled_approvals(&mut self, ids: &[ApprovalId]) -> Result<Vec<Approval>> {
        let select = query(
            "select record from (select * from fencepost.approvals where id = any ($1) offset 0) a where state <> 'pending'",
        );
        self.calls.all(select.bind(each(ids, |id| id.0)), |row| Ok(row.next::<Parsed<_>>()?.0)).await
    }

    pub async fn count_approvals(&mut self, task: TaskId) -> Result<u64> {
        self.calls
            .one(query("select count(*) from fencepost.approvals where task_id = $1").bind(task.0), |row| {
                row.next()
            })
            .await
    }

    /// From then on its task is watched.
    pub async fn add_approval(&mut self, approval: &Approval) -> Result<()> {
        let record = record(approval);
        let insert = query(
            "with watch as (update fencepost.tasks set watched = true where id = $3 and not watched)
             insert into fencepost.approvals (id, tenant_id, task_id, created_at, expires_at, state, agent, record, content, report, run_id)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)",
        )
        .bind(approval.id.0)
        .bind(self.tenant.0)
        .bind(approval.task_id.map(Uuid::from))
        .bind(approval.created_at)
        .bind(approval.expires_at)
        .bind(approval.state.as_str())
        .bind(rows::name(approval.agent.as_ref()))
        .bind(record.as_str())
        .bind(rows::json(approval.content.as_ref()))
        .bind(rows::json(approval.report.as_ref()))
.bind(approval.run_id.map(Uuid::from));
        self.calls.execute(insert).await.map(drop)
    }

    pub async fn update_approval(&mut self, approval: &Approval) -> Result<()> {
        let (update, record) =
            (query("update fencepost.approvals set state = $2, record = $3 where id = $1"), record(approval));
        self.calls
            .execute(update.bind(approval.id.0).bind(approval.state.as_str()).bind(record.as_str()))
            .await
            .map(drop)
    }
}
