//! Checks who may decide an approval, and works out the state that a decision leads to.

use fencepost_wire::{
    Actor, Approval, ApprovalKind, ApprovalPolicy, ApprovalState, AskQuestion, Code, Cover, Decide,
    Drift, Error, Json, Result, Submitter, Verdict, limits,
};

use crate::infra::check;
use crate::infra::schema::Schema;
use crate::usage::flow;

pub fn check_policy(field: &str, policy: &ApprovalPolicy) -> Result<()> {
    check::range(
        format_args!("{field}.expiry_seconds"),
        policy.expiry_seconds,
        1..=365 * 86_400,
    )?;
    check_approvers(&format!("{field}.approvers"), policy.approvers.as_deref())
}

pub(crate) fn check_approvers(field: &str, approvers: Option<&[Submitter]>) -> Result<()> {
    match approvers {
        Some([]) => Err(Error::invalid(
            field,
            "would admit nobody; name someone, or leave it out",
        )),
        approvers => flow::check_callers(field, approvers.unwrap_or_default()),
    }
}

pub fn check_question(question: &AskQuestion) -> Result<()> {
    if !matches!(
        question.kind,
        None | Some(ApprovalKind::Question | ApprovalKind::Permission)
    ) {
        return Err(Error::invalid(
            "kind",
            "a worker asks a `question` or for `permission`",
        ));
    }
    check::line(
        "title",
        &check::truncate_for_storage(&question.title.0, limits::TITLE_CHARS),
        limits::TITLE_CHARS,
    )?;
    check::json("content", question.content.as_ref(), limits::PAYLOAD_BYTES)?;
    check::count("artifacts", question.artifacts.len(), limits::ARTIFACTS)?;
    question
        .answer_schema
        .iter()
        .try_for_each(|schema| Schema::new("answer_schema", schema).map(drop))
}

pub struct Decider<'a> {
    pub actor: &'a Actor,
    /// The caller who minted the decider's token, the caller who minted that caller's, and so on.
    pub minters: &'a [Actor],
}

/// Returns the state that the decision leads to, or `None` if the same decision is already
/// recorded.
pub fn decide(
    approval: &Approval,
    policy: &ApprovalPolicy,
    decider: &Decider<'_>,
    request: &Decide,
) -> Result<Option<ApprovalState>> {
    request
        .note
        .iter()
        .try_for_each(|note| check::short_text("note", note, limits::NOTE_CHARS))?;
    check::json("answer", request.answer.as_ref(), limits::REPORT_BYTES)?;
    check_decider(approval, policy, decider, request.decision)?;
    let state = match request.decision {
        Verdict::Approve => ApprovalState::Approved,
        Verdict::Reject => ApprovalState::Rejected,
    };
    // The error omits the right digest, because the decider must get it by reading the approval.
    if request.digest != approval.digest {
        return Err(Error::new(
            Code::DigestMismatch,
            "digest: is not this approval's; read it again, and decide on what it shows",
        ));
    }
    let is_repeat = (
        approval.state,
        approval.decided_by.as_ref(),
        &approval.note,
        &approval.answer,
    ) == (state, Some(decider.actor), &request.note, &request.answer);
    match (approval.state, &approval.decided_by) {
        (ApprovalState::Pending, _) => check_answer(approval, request).map(|()| Some(state)),
        _ if is_repeat => Ok(None),
        (ApprovalState::Approved | ApprovalState::Rejected, Some(by)) => Err(Error::conflict(
            format!("`{}` has {} it already", by.subject, approval.state),
        )),
        (state, _) => Err(Error::new(
            if approval.drift.is_empty() {
                Code::Conflict
            } else {
                Code::DigestMismatch
            },
            format!(
                "the approval is {state}: {}",
                approval.reason.as_deref().unwrap_or_default()
            ),
        )),
    }
}

pub fn check_decider(
    approval: &Approval,
    policy: &ApprovalPolicy,
    decider: &Decider<'_>,
    verdict: Verdict,
) -> Result<()> {
    let subject = &decider.actor.subject;
    let requester = &approval.requested_by;
    if !flow::admits(policy.approvers.as_deref(), decider.actor) {
        return Err(Error::new(
            Code::InsufficientScope,
            format!("`{subject}` is not among the `approvers`"),
        ));
    }
    let how = match verdict {
        Verdict::Reject => return Ok(()),
        _ if policy.allow_self_approval => return Ok(()),
        _ if decider.actor == requester => "",
        _ if decider.minters.contains(requester) => ", and this token comes from them",
        _ => return Ok(()),
    };
    let asked = &requester.subject;
    Err(Error::new(
        Code::SelfApproval,
        format!(
            "`{asked}` asked for this{how}; someone else must approve it, unless the policy has `allow_self_approval`"
        ),
    ))
}

/// Converts the answer of a caller who can only send text. For example, `"42"` becomes a number if
/// the question's schema refuses the string and accepts the number.
pub fn coerce_answer(question: &Approval, answer: Json) -> Json {
    let fits = |answer: &Json| {
        let request = Decide {
            decision: Verdict::Approve,
            digest: question.digest,
            note: None,
            answer: Some(answer.clone()),
        };
        check_answer(question, &request).is_ok()
    };
    let within = serde_json::from_str::<String>(answer.as_str())
        .ok()
        .and_then(|text| Json::parse(text.trim().into()).ok());
    within
        .filter(|within| !fits(&answer) && fits(within))
        .unwrap_or(answer)
}

fn check_answer(approval: &Approval, request: &Decide) -> Result<()> {
    let takes_one = request.decision == Verdict::Approve && approval.kind == ApprovalKind::Question;
    let problems = match (
        &request.answer,
        approval.answer_schema.as_ref().filter(|_| takes_one),
    ) {
        (Some(_), _) if !takes_one => {
            vec!["answer: only the approval of a question takes one; use `note`".into()]
        }
        (None, Some(_)) => {
            vec!["answer: is needed, and must fit the approval's `answer_schema`".into()]
        }
        (answer, Some(schema)) => {
            Schema::new("answer_schema", schema)?.problems("answer", answer.as_ref())
        }
        (_, None) => Vec::new(),
    };
    if problems.is_empty() {
        Ok(())
    } else {
        Err(Error::new(Code::InvalidRequest, problems.join("; ")))
    }
}

/// Returns the record of what was approved and by whom, or `None` unless the state is `approved`.
pub fn cover(approval: &Approval) -> Option<Cover> {
    Some(Cover {
        id: approval.id,
        digest: approval.digest,
        workspace: approval.workspace.clone(),
        artifacts: approval.artifacts.clone(),
        decided_by: approval
            .decided_by
            .clone()
            .filter(|_| approval.state == ApprovalState::Approved)?,
        decided_at: approval.decided_at?,
    })
}

/// Explains to the agent that asked why its approval was not given, with the decider's note.
pub fn refusal_with_note(approval: &Approval) -> String {
    let note = approval.note.as_ref().map(|note| format!(": {note}"));
    refusal(approval) + &note.unwrap_or_default()
}

/// Explains why an approval was not given. The decider's note is left out, because this text is
/// posted on pull requests and given to outside callers.
pub fn refusal(approval: &Approval) -> String {
    match (&approval.decided_by, approval.state) {
        (Some(by), ApprovalState::Rejected) => format!("rejected by {}", by.subject),
        (_, state) => format!(
            "the approval is {state}: {}",
            approval.reason.as_deref().unwrap_or_default()
        ),
    }
}

pub fn describe(drift: &[Drift]) -> String {
    let side = |digest: Option<_>| digest.map_or("none".into(), String::from);
    let each = drift.iter().map(|one| {
        format!(
            "`{}` changed from {} to {}",
            one.part,
            side(one.expected),
            side(one.actual)
        )
    });
    each.collect::<Vec<_>>().join("; ")
}
