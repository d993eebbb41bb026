//! What a receipt says. Whatever a user or a worker wrote appears only as a digest.

use std::collections::BTreeMap;

use fencepost_wire::{Approval, Attempt, AttemptId, Digest, Json, Name, Source, Task, TenantId, Usage};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{canonical, digest};

pub(super) const KINDS: &str = "urn:fencepost:receipt:";
/// Marks a subject whose digest is of its canonical text.
pub(super) const JSON: &str = "application/json";

pub struct TaskRecord {
    pub tenant: (TenantId, Option<Name>),
    pub revision: u32,
    /// With its input and result.
    pub task: Task,
    /// Of the body of the delivery that made it, unless retention has taken that.
    pub delivery_body: Option<Digest>,
    /// Without their results, which may be large.
    pub attempts: Vec<Attempt>,
    pub artifacts: BTreeMap<AttemptId, Vec<Digest>>,
    pub approvals: Vec<Approval>,
}

pub fn of_task(record: &TaskRecord) -> Value {
    let TaskRecord { tenant: (tenant, slug), task, attempts, .. } = record;
    let (input, result) = (canonical::digest(&task.input), canonical::digest(&task.result));
    let skills = task.plan.as_ref().map_or(&[][..], |plan| &plan.skills);

    let mut subjects = vec![json_subject("input", input), json_subject("result", result)];
    subjects.extend(skills.iter().map(|pin| subject(&format!("skill {}", pin.name), pin.digest)));
    subjects.extend(task.artifacts.iter().map(|digest| subject("given artifact", *digest)));
    let made = |attempt: &Attempt| record.artifacts.get(&attempt.id).into_iter().flatten().copied();
    for attempt in attempts {
        subjects.extend(
            made(attempt).map(|digest| subject(&format!("artifact of attempt {}", attempt.number), digest)),
        );
    }

    let describe = |attempt: &Attempt| {
        json!({
            "id": attempt.id, "number": attempt.number, "generation": attempt.generation, "state": attempt.state,
            "agent": attempt.agent, "worker": attempt.worker, "started_at": attempt.started_at,
            "finished_at": attempt.finished_at, "reason": attempt.reason.as_ref().map(digest::of), "usage": attempt.usage,
            "artifacts": Vec::from_iter(made(attempt)), "observed": attempt.observed.as_ref().map(observed),
        })
    };
    let total = |figure: fn(&Usage) -> Option<u64>| {
        attempts.iter().filter_map(|attempt| figure(&attempt.usage)).sum::<u64>()
    };
    let last = attempts.last();
    // A person who resolves an uncertain task speaks after its last attempt has ended.
    let is_late = last.is_some_and(|last| last.finished_at < task.finished_at);
    let predicate = json!({
        "tenant": {"id": tenant, "slug": slug},
        "revision": record.revision,
        "task": {
            "id": task.id, "state": task.state, "agent": task.agent, "created_by": task.created_by,
            "created_at": task.created_at, "finished_at": task.finished_at, "ended_after_last_attempt": is_late,
            "title": digest::of(&task.title), "instruction": task.instruction.iter().flatten().next().map(digest::of),
            "input": input, "result": result, "reason": task.reason.as_ref().map(digest::of),
            "workspace": task.workspace.as_ref().map(|workspace| json!({"digest": canonical::digest(workspace), "commit": workspace.commit})),
        },
        "plan": task.plan.as_ref().map(|plan| json!({"digest": plan.digest, "skills": plan.skills})),
        "source": task.source.as_ref().map(|source| describe_source(source, record.delivery_body)),
        "attempts": Vec::from_iter(attempts.iter().map(describe)),
        "approvals": Vec::from_iter(record.approvals.iter().map(describe_approval)),
        "usage": {
            "input_tokens": total(|usage| usage.input_tokens), "output_tokens": total(|usage| usage.output_tokens),
            "cost_micros": total(|usage| usage.cost_micros),
        },
        "reported": task.result.as_ref().map(reported),
    });
    statement("task", subjects, predicate)
}

fn statement(kind: &str, subjects: Vec<Value>, predicate: Value) -> Value {
    json!({
        "_type": "https://in-toto.io/Statement/v1",
        "subject": subjects,
        "predicateType": format!("{KINDS}{kind}:v1"),
        "predicate": predicate,
    })
}

fn subject(name: &str, digest: Digest) -> Value {
    json!({"name": name, "digest": {"sha256": digest.hex()}})
}

fn json_subject(name: &str, digest: Digest) -> Value {
    json!({"name": name, "digest": {"sha256": digest.hex()}, "mediaType": JSON})
}

fn describe_source(source: &Source, body: Option<Digest>) -> Value {
    json!({
        "kind": source.kind, "hook": source.hook, "sender": source.sender, "delivery_id": source.delivery_id,
        "body": body, "schedule": source.schedule, "scheduled_for": source.scheduled_for,
    })
}

fn describe_approval(approval: &Approval) -> Value {
    json!({
        "id": approval.id, "kind": approval.kind, "state": approval.state, "digest": approval.digest,
        "requested_by": approval.requested_by, "decided_by": approval.decided_by, "decided_at": approval.decided_at,
        "note": approval.note.as_ref().map(digest::of), "answer": approval.answer.as_ref().map(canonical::digest),
    })
}

/// The agent's word: all of a result, or that half of a runner's.
fn reported(result: &Json) -> Digest {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Halves {
        reported: Json,
        #[serde(rename = "observed")]
        _observed: Json,
    }
    let halves =
        serde_json::from_str::<Halves>(result.as_str()).ok().filter(|_| result.as_str().starts_with('{'));
    canonical::digest(halves.as_ref().map_or(result, |halves| &halves.reported))
}

/// Its digest, and those of a runner's findings that have a form in which no text fits.
fn observed(whole: &Json) -> Value {
    let all: Value = serde_json::from_str(whole.as_str()).unwrap_or_default();
    let keep =
        |pointer: &str, fits: fn(&Value) -> bool| all.pointer(pointer).filter(|value| fits(value)).cloned();
    let is_hash: fn(&Value) -> bool = |value| {
        let hex = value.as_str().map(|text| text.strip_prefix("sha256:").unwrap_or(text));
        hex.is_some_and(|hex| {
            [40, 64].contains(&hex.len()) && hex.bytes().all(|digit| digit.is_ascii_hexdigit())
        })
    };
    let is_known: fn(&Value) -> bool = |value| {
        let words =
            ["command", "claude", "codex", "acp", "publish", "gemini", "claude-agent-acp", "codex-acp"];
        words.iter().any(|word| value == word)
    };
    let version = all["runtime"]["version"].as_str().and_then(|text| text.split(['-', '+']).next());
    let is_numeric = |text: &&str| text.len() <= 20 && text.chars().all(|c| c.is_ascii_digit() || c == '.');
    json!({
        "digest": canonical::digest(whole),
        "driver": keep("/driver", is_known),
        "sandboxed": keep("/sandboxed", Value::is_boolean),
        "runtime": all["runtime"].is_object().then(|| json!({
            "kind": keep("/runtime/kind", is_known), "version": version.filter(is_numeric),
            "sha256": keep("/runtime/sha256", is_hash), "launches_sha256": keep("/runtime/launches/sha256", is_hash),
        })),
        "exit_code": keep("/exit_code", Value::is_i64),
        "base_commit": keep("/base_commit", is_hash),
        "diff": keep("/diff/digest", is_hash),
        "tree": keep("/diff/tree", is_hash),
        "check_exit_code": keep("/check/exit_code", Value::is_i64),
        "check_passed": keep("/check/passed", Value::is_boolean),
        "published_commit": keep("/published/commit", is_hash),
    })
}
