//! The types of a tenant's events, and the patterns that choose among them.

use fencepost_wire::{Error, Event, Result, suggestion};

use crate::infra::check;

/// The families that `tasks:read` shows. The others need `audit:read`.
const WORK: [&str; 5] = ["task", "attempt", "run", "approval", "delivery"];
/// Every event family with its types. Patterns are checked against this list, because a misspelt
/// pattern would silently match nothing.
const FAMILIES: [(&str, &str); 18] = [
    (
        "task",
        "created waiting ready assigned requeued uncertain succeeded failed cancelled retried steered",
    ),
    (
        "attempt",
        "started taken_over usage artifact_added checkpointed replied failed expired released cancelled",
    ),
    (
        "run",
        "created started paused resumed retried signalled steered called_back succeeded failed cancelled \
         step_succeeded step_failed step_skipped step_cancelled step_repeated step_uncertain step_resolved",
    ),
    ("approval", "requested approved rejected expired voided"),
    ("delivery", "routed unmatched ignored error"),
    ("agent", "created updated deleted"),
    ("skill", "created updated deleted"),
    ("workflow", "created updated deleted start_refused"),
    ("memory", "updated deleted"),
    ("runner", "registered deleted"),
    ("hook", "created updated deleted"),
    ("issuer", "created updated deleted"),
    ("secret", "created updated deleted"),
    (
        "schedule",
        "created updated deleted fired skipped missed error",
    ),
    (
        "subscription",
        "created updated deleted disabled enabled tested replayed",
    ),
    ("token", "created revoked"),
    (
        "tenant",
        "created imported paused resumed suspended unsuspended limits_updated budgets_updated retention_updated pruned",
    ),
    ("request", "refused more_refused"),
];
const MAX_PATTERNS: usize = 50;

/// Checks a type, a family such as `task.*`, or `*`.
pub fn check_pattern(pattern: &str) -> std::result::Result<(), String> {
    let (family, rest) = pattern.split_once('.').unwrap_or((pattern, ""));
    match FAMILIES.iter().find(|(name, _)| *name == family) {
        None if pattern == "*" => Ok(()),
        None => {
            let fix = suggestion(family, FAMILIES.map(|(name, _)| name)).unwrap_or("task");
            Err(format!(
                "expected a type such as `task.failed`, a family such as `{fix}.*`, or `*`"
            ))
        }
        Some((_, types)) if rest == "*" || types.split(' ').any(|known| known == rest) => Ok(()),
        Some((_, types)) => Err(format!(
            "after `{family}.` comes `*`, or one of {}",
            types.replace(' ', ", ")
        )),
    }
}

pub(crate) fn check_patterns(field: &str, patterns: &[impl AsRef<str>]) -> Result<()> {
    check::range(
        format_args!("{field} (their number)"),
        patterns.len(),
        1..=MAX_PATTERNS,
    )?;
    patterns
        .iter()
        .enumerate()
        .try_for_each(|(position, pattern)| {
            check_pattern(pattern.as_ref())
                .map_err(|why| Error::invalid(format_args!("{field}[{position}]"), why))
        })
}

/// Checks that the patterns match only events that `tasks:read` shows.
pub(crate) fn check_work_patterns(field: &str, patterns: &[String]) -> Result<()> {
    check_patterns(field, patterns)?;
    match patterns
        .iter()
        .position(|pattern| pattern == "*" || needs_audit_scope(pattern))
    {
        Some(position) => Err(Error::invalid(
            format_args!("{field}[{position}]"),
            format_args!("expected events of {}", WORK.join(", ")),
        )),
        None => Ok(()),
    }
}

/// Returns whether an event type or a pattern needs `audit:read`. The caller must handle `*`
/// itself.
pub fn needs_audit_scope(kind: &str) -> bool {
    kind.split_once('.')
        .is_some_and(|(family, _)| !WORK.contains(&family))
}

pub(crate) fn fits(pattern: &str, event: &Event) -> bool {
    pattern
        .strip_suffix('*')
        .map_or(pattern == event.kind, |prefix| {
            event.kind.starts_with(prefix)
        })
}
