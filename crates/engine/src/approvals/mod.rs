//! Approvals: reading and deciding them, and a worker's questions. `review` says what each means for its task.

pub(crate) mod ledger;
mod review;

use fencepost_domain::approval::{self, Decider};
use fencepost_domain::{canonical, check, digest, plan};
use fencepost_store::{ApprovalFilter, Author, Position, Tx};
use fencepost_wire::{
    Approval, ApprovalId, ApprovalKind, ApprovalPolicy, ApprovalQuery, ApprovalState, AskQuestion, AttemptId,
    Decide, Error, Json, Name, Page, Result, Scope, WaitQuery, limits,
};
use ledger::Petition;
pub(crate) use review::{approved_instruction, review_if_due};
use serde_json::json;

use crate::idempotency::Change;
use crate::open_task::OpenTask;
use crate::paging::Paging;
use crate::permission::{DecideApprovals, ReadOwnWork, ReadTasks, Work};
use crate::runs::Session;
use crate::{Caller, Can, Engine, IdempotencyKey, Replayable, artifacts, compute};

fn missing() -> Error {
    Error::not_found("approval")
}

async fn read(tx: &mut Tx, caller: &Caller, id: ApprovalId, whole: bool) -> Result<Approval> {
    tx.approval(id, caller.reach(), whole).await?.ok_or_else(missing)
}

/// As it is now, so that taking an approver off the list takes effect at once.
async fn policy_of(tx: &mut Tx, agent: Option<&Name>) -> Result<ApprovalPolicy> {
    let Some(name) = agent else { return Ok(ApprovalPolicy::default()) };
    Ok(tx.agent(name).await?.map(|agent| agent.approval).unwrap_or_default())
}

/// Locks what waits for the approval, and brings that up to date.
async fn catch_up(
    session: &mut Session<'_>,
    caller: &Caller,
    approval: &Approval,
    decider: Option<&Author>,
) -> Result<()> {
    if let Some(task) = approval.task_id {
        OpenTask::lock(session.tx, caller, task).await?;
        review::review(session.tx, task, decider).await?;
    }
    match approval.run_id {
        Some(run) => session.advance(run).await,
        None => Ok(()),
    }
}

impl Engine {
    /// With `tasks:work` alone, a caller reads the questions that it asked.
    pub async fn approval(
        &self,
        caller: &Can<ReadOwnWork>,
        id: ApprovalId,
        query: &WaitQuery,
    ) -> Result<Approval> {
        let wait = crate::paging::wait(query.wait_seconds)?;
        self.catch_up_on_reviews(caller).await;
        let found = read(&mut self.begin(caller).await?, caller, id, true).await?;
        if !caller.has(Scope::TasksRead)
            && (found.attempt_id.is_none() || found.requested_by != *caller.actor())
        {
            return Err(missing());
        }
        if wait.is_zero() {
            return Ok(found);
        }
        let tenant = caller.tenant();
        let reread = || async move { self.store.begin(tenant).await?.approval(id, None, false).await };
        Ok(
            match self
                .watch(tenant, Some(caller), wait, reread, |now| now.state != ApprovalState::Pending)
                .await
            {
                Some(later) => Approval { content: found.content, report: found.report, ..later },
                None => found,
            },
        )
    }

    pub async fn list_approvals(
        &self,
        caller: &Can<ReadTasks>,
        query: &ApprovalQuery,
    ) -> Result<Page<Approval>> {
        let paging = Paging::new(query.limit, query.cursor.as_deref())?;
        self.catch_up_on_reviews(caller).await;
        let states = if query.state.is_some() { query.state.as_slice() } else { ApprovalState::ALL };
        let filter = ApprovalFilter { states, task: query.task_id, run: query.run_id, reach: caller.reach() };
        let found = self
            .begin(caller)
            .await?
            .approvals(&filter, paging.after.unwrap_or_default(), paging.fetch())
            .await?;
        Ok(paging.page(found, |approval| Position { at: approval.created_at, id: approval.id.0 }))
    }

    /// Under the lock of its task or run, so that racing decisions have one outcome.
    pub async fn decide(
        &self,
        caller: &Can<DecideApprovals>,
        id: ApprovalId,
        request: Decide,
        key: IdempotencyKey,
    ) -> Result<Replayable<Approval>> {
        let key = key.bind(caller, "decide", &(id, &request));
        let (change, memo) = Change::begin::<()>(self.begin(caller).await?, key).await?;
        self.record_decision(change, caller, id, request, memo.is_some()).await
    }

    pub(crate) async fn record_decision(
        &self,
        mut change: Change,
        caller: &Caller,
        id: ApprovalId,
        request: Decide,
        is_replay: bool,
    ) -> Result<Replayable<Approval>> {
        let whole = caller.has(Scope::TasksRead);
        let asked = read(&mut change, caller, id, false).await?;
        let mut session = Session::new(self, &mut change);
        catch_up(&mut session, caller, &asked, None).await?;

        let approval = read(session.tx, caller, id, whole).await?;
        if is_replay {
            return Ok(Replayable::replay(approval));
        }
        let policy = match approval.run_id.zip(approval.step.as_ref()) {
            Some((run, step)) => session.policy_of(run, step).await?,
            None => policy_of(session.tx, approval.agent.as_ref()).await?,
        };
        let decider = Decider { actor: caller.actor(), minters: caller.minters() };
        let Some(state) = approval::decide(&approval, &policy, &decider, &request)? else {
            return Ok(Replayable::replay(approval));
        };
        let (decided_by, decided_at) = (Some(caller.actor().clone()), Some(session.tx.now().await?));
        let decided = Approval {
            state,
            decided_by,
            decided_at,
            note: request.note,
            answer: request.answer,
            ..approval
        };
        ledger::record(session.tx, &decided, caller.author()).await?;
        catch_up(&mut session, caller, &decided, Some(caller.author())).await?;
        let aftermath = session.finish().await?;
        change.commit(self, Json::null()).await?;
        aftermath.begin(self);
        self.wakeups.task_ready(caller.tenant(), decided.agent.as_ref());
        Ok(Replayable::fresh(decided))
    }

    pub async fn ask(
        &self,
        caller: &Can<Work>,
        id: AttemptId,
        question: AskQuestion,
        key: IdempotencyKey,
    ) -> Result<Replayable<Approval>> {
        approval::check_question(&question)?;
        let key = key.bind(caller, "ask", &(id, &question));
        let (mut change, memo) = Change::begin(self.begin(caller).await?, key).await?;
        if let Some(asked) = memo {
            return Ok(Replayable::replay(read(&mut change, caller, asked, true).await?));
        }
        let attempt = self.lock_for_evidence(&mut change, caller, id, &question.fence, false).await?;
        check::count(
            "the task's approvals",
            change.count_approvals(attempt.task_id).await? as usize + 1,
            limits::QUESTIONS,
        )?;
        artifacts::check_readable(&mut change, caller, &question.artifacts).await?;
        let policy = policy_of(&mut change, Some(&attempt.agent)).await?;
        let (AskQuestion { kind, title, content, artifacts, answer_schema, .. }, asker) =
            (question, caller.actor().clone());
        let petition = compute(move || {
            let (kind, title) =
                (kind.unwrap_or(ApprovalKind::Question), check::tame(&title.0, limits::TITLE_CHARS));
            Petition {
                digest: canonical::digest(&(kind, id, &title, &content, &artifacts, &answer_schema)),
                report: Json::of(
                    &json!({"title": digest::of(&title), "inputs": plan::shapes("content", content.as_ref())}),
                ),
                content: content.unwrap_or_else(Json::null),
                workspace: None,
                task_id: Some(attempt.task_id),
                attempt_id: Some(id),
                step: None,
                agent: Some(attempt.agent),
                requested_by: asker,
                kind,
                title,
                artifacts,
                answer_schema,
            }
        });
        let asked = ledger::open(&mut change, petition.await?, &policy, caller.author()).await?;
        change.commit(self, Json::of(&asked.id)).await?;
        Ok(Replayable::fresh(asked))
    }
}
