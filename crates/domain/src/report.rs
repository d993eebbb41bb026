//! What is said of a task on a forge and in chat. Its title, reason and result are other people's text, or an agent's,
//! and so can mention nobody and hold no markup.

use fencepost_wire::{Approval, ApprovalState, Json, Scheme, Task, TaskId, TaskState};
use serde_json::{Value, json};

use crate::check;

/// Far below the forges' limits, which a reader would not want reached.
const COMMENT_CHARS: usize = 8_000;
const STATUS_CHARS: usize = 140;
/// Slack allows a section 3,000, and escaping can make five of one.
const SLACK_CHARS: usize = 2_900;
const ZERO_WIDTH_SPACE: char = '\u{200b}';
const MARK_OPENS: &str = "<!-- fencepost ";
const SLACK_LABEL: &str = "|Fencepost>: ";

fn standing(state: TaskState) -> &'static str {
    match state {
        TaskState::Waiting => "Waiting for approval",
        TaskState::Ready => "Queued",
        TaskState::Active => "Running",
        TaskState::Uncertain => "Outcome unknown",
        TaskState::Succeeded => "Succeeded",
        TaskState::Failed => "Failed",
        TaskState::Cancelled => "Cancelled",
    }
}

/// The title, and the reason or else the result.
fn story(task: &Task) -> String {
    let result = task.result.as_ref().map(Json::as_str).filter(|result| *result != "null").map(gist);
    let outcome = task.reason.clone().or(result).unwrap_or_default();
    format!("{}\n\n{outcome}", task.title).trim_end().into()
}

/// A result's `summary`, if it has one. What a runner observed tells of its machine, and is left out.
fn gist(result: &str) -> String {
    let value: Value = serde_json::from_str(result).unwrap_or_default();
    let (said, fallback) = match value.get("reported").filter(|_| value["observed"].is_object()) {
        Some(reported) => (reported, reported["message"].as_str().unwrap_or_default()),
        None => (&value, result),
    };
    said.as_str().or(said["summary"].as_str()).unwrap_or(fallback).into()
}

/// Breaks up what a service might act on even in plain text: mentions, code fences, and GitLab's `/merge`.
fn defuse(text: &str, max_chars: usize) -> String {
    let mut safe = String::new();
    for c in text.chars().filter(|c| !c.is_control() || matches!(c, '\n' | '\t')).take(max_chars + 1) {
        let starts_command =
            c == '/' && safe.rsplit('\n').next().is_some_and(|line| line.trim_start().is_empty());
        if starts_command || safe.ends_with('@') || (c == '`' && safe.ends_with('`')) {
            safe.push(ZERO_WIDTH_SPACE);
        }
        safe.push(c);
    }
    check::tame(&safe, max_chars)
}

pub fn status_description(task: &Task) -> String {
    // GitHub refuses a description with a character of four bytes.
    let title: String = task.title.chars().filter(|c| c.len_utf8() < 4).collect();
    defuse(&format!("{}: {title}", standing(task.state)).replace('\n', " "), STATUS_CHARS)
}

/// A comment's first line, which readers do not see.
pub fn comment_mark(id: impl std::fmt::Display) -> String {
    format!("{MARK_OPENS}{id} -->")
}

/// Whether a service is telling of one of these reports. A task for that would be reported in its turn, without end.
/// `text` looks up the first of some paths in the payload.
pub(crate) fn is_echo(scheme: Scheme, text: impl Fn(&[&str]) -> Option<String>) -> bool {
    match scheme {
        Scheme::Github | Scheme::Gitea | Scheme::Gitlab => {
            let is_task =
                |link: &str| link.rsplit_once("/tasks/").is_some_and(|(_, id)| id.parse::<TaskId>().is_ok());
            let is_status = text(&["target_url"]).is_some_and(|link| is_task(&link))
                && text(&["description"]).is_some_and(|description| {
                    TaskState::ALL.iter().any(|state| description.starts_with(standing(*state)))
                });
            is_status
                || text(&["comment.body", "object_attributes.note"])
                    .is_some_and(|body| body.starts_with(MARK_OPENS))
        }
        Scheme::Slack => {
            text(&["event.bot_id", "event.message.bot_id"]).is_some()
                && text(&["event.message.text", "event.text"]).is_some_and(|text| text.contains(SLACK_LABEL))
        }
        _ => false,
    }
}

/// In Markdown.
pub fn comment(task: &Task, link: &str) -> String {
    let agent = task.agent.iter().map(|agent| format!(" · agent `{agent}`")).collect::<String>();
    format!(
        "**{}** · [task]({link}){agent}\n\n```\n{}\n```",
        standing(task.state),
        defuse(&story(task), COMMENT_CHARS)
    )
}

/// The fields of a message. Slack reads no markup in `plain_text`, and `text` is for notifications.
pub fn slack_message(task: Option<&Task>, link: &str) -> Value {
    let (standing, story) =
        task.map_or(("Test", "Fencepost can post here.".into()), |task| (standing(task.state), story(task)));
    slack_blocks(standing, &story, link)
}

/// It has the title and how to decide, and none of the content.
pub fn slack_approval(approval: &Approval, link: &str) -> Value {
    let by = approval.decided_by.as_ref().map(|by| format!("By {}", by.subject)).unwrap_or_default();
    let (standing, more) = match approval.state {
        ApprovalState::Pending => ("Needs a decision", format!("fencepost approval show {}", approval.id)),
        ApprovalState::Approved => ("Approved", by),
        ApprovalState::Rejected => ("Rejected", by),
        ApprovalState::Expired => ("Expired", String::new()),
        ApprovalState::Void => ("Void", approval.reason.clone().unwrap_or_default()),
    };
    slack_blocks(standing, format!("{}\n\n{more}", approval.title).trim_end(), link)
}

fn slack_blocks(standing: &str, story: &str, link: &str) -> Value {
    let headline = format!("<{link}{SLACK_LABEL}{standing}");
    let escaped = defuse(story, SLACK_CHARS).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    json!({
        "text": headline,
        "blocks": [
            {"type": "section", "text": {"type": "mrkdwn", "text": headline}},
            {"type": "section", "text": {"type": "plain_text", "text": check::tame(&escaped, SLACK_CHARS), "emoji": false}},
        ],
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn of_a_runners_result_only_the_agents_word_is_told() {
        for reported in [r#""Fixed""#, r#"{"message": "Fixed"}"#, r#"{"summary": "Fixed", "more": 1}"#] {
            assert_eq!(
                gist(&format!(r#"{{"reported": {reported}, "observed": {{"runner": "box"}}}}"#)),
                "Fixed"
            );
        }
        assert_eq!(gist(r#"{"reported": null, "observed": {"runner": "box"}}"#), "");
        assert_eq!(gist(r#"{"reported": 1}"#), r#"{"reported": 1}"#);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2_000, ..Default::default() })]

        #[test]
        fn no_text_can_close_its_fence_mention_or_command(text in "[`@/a \\n\\r\\x00]{0,30}") {
            let safe = defuse(&text, 20);
            prop_assert!(!safe.contains("``") && !safe.contains("@a") && safe.chars().count() <= 20);
            prop_assert!(!safe.split(['\n', '\r']).any(|line| line.trim_start().starts_with('/')));
        }
    }
}
