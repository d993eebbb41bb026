//! Implements `fencepost approval`, which shows approvals and decides them.

use std::io::{IsTerminal, Write};

use anyhow::{Result, bail, ensure};
use fencepost_client::Client;
use fencepost_domain::infra::canonical;
use fencepost_wire::{
    Approval, ApprovalId, ApprovalQuery, ApprovalState, Decide, Digest, Json, RunId, SkillPin,
    TaskId, Verdict, WaitQuery,
};
use serde::Deserialize;
use serde_json::Value;

use super::Group;
use crate::output::{Output, harmless, or_dash, table, time};
use crate::remote::Paging;
use crate::{files, usage_error};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the approvals that are pending, newest first
    List {
        /// Another state instead
        #[arg(long)]
        state: Option<ApprovalState>,
        /// Those of any state
        #[arg(long, conflicts_with = "state")]
        all: bool,
        #[arg(long, value_name = "ID")]
        task: Option<TaskId>,
        #[arg(long, value_name = "ID", conflicts_with = "task")]
        run: Option<RunId>,
        #[command(flatten)]
        paging: Paging,
    },
    /// Show what is asked, with its artifacts and skills in full
    #[command(visible_alias = "show")]
    Get { id: ApprovalId },
    /// Approve what has this digest. Without one, it shows the approval and asks
    Approve {
        #[command(flatten)]
        decision: Decision,
        /// For a question: JSON, or plain text. Text that looks like a number needs double quotes
        #[arg(long)]
        answer: Option<String>,
    },
    /// Reject it. The note goes to whoever waits
    Reject(Decision),
}

#[derive(clap::Args)]
pub struct Decision {
    id: ApprovalId,
    /// As `show` gave it
    #[arg(long)]
    digest: Option<Digest>,
    #[arg(long)]
    note: Option<String>,
}

pub async fn run(
    Group {
        action,
        output,
        remote,
    }: Group<Action>,
) -> Result<()> {
    let client = remote.client()?;
    match action {
        Action::List {
            state,
            all,
            task,
            run,
            paging: Paging { limit, cursor },
        } => {
            let state = state.or((!all).then_some(ApprovalState::Pending));
            let approvals = client
                .approvals(&ApprovalQuery {
                    state,
                    task_id: task,
                    run_id: run,
                    limit,
                    cursor,
                })
                .await?;
            output.page(
                &approvals,
                [
                    "ID", "KIND", "STATE", "AGENT", "ASKED BY", "EXPIRES", "TITLE",
                ],
                |one| {
                    [
                        one.id.to_string(),
                        one.kind.to_string(),
                        one.state.to_string(),
                        or_dash(one.agent.as_ref()),
                        one.requested_by.subject.to_string(),
                        time(one.deadline.unwrap_or(one.expires_at)),
                        one.title.clone(),
                    ]
                },
            );
        }
        Action::Get { id } => {
            let approval = client.approval(id, &WaitQuery::default()).await?;
            let text = if output.json {
                String::new()
            } else {
                in_full(&client, &approval).await?
            };
            output.one(&approval, |_| text);
        }
        Action::Approve { decision, answer } => {
            let answer = answer.map(|text| match files::json_argument(&text) {
                Err(_) if !text.starts_with(['{', '[', '"', '@']) => Ok(Json::of(&text)),
                json => json.map_err(|why| usage_error(format!("--answer: {why}"))),
            });
            decision
                .make(&client, Verdict::Approve, answer.transpose()?, output)
                .await?
        }
        Action::Reject(decision) => {
            decision
                .make(&client, Verdict::Reject, None, output)
                .await?
        }
    }
    Ok(())
}

impl Decision {
    async fn make(
        self,
        client: &Client,
        decision: Verdict,
        answer: Option<Json>,
        output: Output,
    ) -> Result<()> {
        let digest = match self.digest {
            Some(digest) => digest,
            None => {
                let approval = client.approval(self.id, &WaitQuery::default()).await?;
                if decision == Verdict::Approve && approval.state == ApprovalState::Pending {
                    confirm(client, &approval).await?;
                }
                approval.digest
            }
        };
        let decided = client
            .decide(
                self.id,
                &Decide {
                    decision,
                    digest,
                    note: self.note,
                    answer,
                },
            )
            .await?;
        output.one(&decided, |decided| {
            format!("{} is {}.", decided.id, decided.state)
        });
        Ok(())
    }
}

async fn confirm(client: &Client, approval: &Approval) -> Result<()> {
    if !std::io::stdin().is_terminal() {
        bail!(usage_error(format!(
            "read it with `fencepost approval get {}`, and give the digest there as --digest",
            approval.id
        )));
    }
    eprint!(
        "{}\n\nApprove this? [y/N] ",
        harmless(&in_full(client, approval).await?)
    );
    std::io::stderr().flush()?;
    let reply = std::io::stdin()
        .lines()
        .next()
        .transpose()?
        .unwrap_or_default();
    ensure!(
        ["y", "yes"].contains(&&*reply.trim().to_lowercase()),
        "nothing was decided"
    );
    Ok(())
}

/// Renders an approval with nothing cut short, because the decision covers all of it. The digest
/// comes last, so that it stays in view after a long diff.
async fn in_full(client: &Client, approval: &Approval) -> Result<String> {
    #[derive(Default, Deserialize)]
    struct Skills {
        skills: Vec<SkillPin>,
    }
    let content = approval.content.clone().unwrap_or_else(Json::null);
    let mut sections = canonical::members(&content);
    if sections.is_empty() {
        sections.push(("content".into(), content.as_str().into()));
    }
    sections.retain(|(_, value)| !["null", "[]"].contains(&value.as_str()));
    sections
        .iter_mut()
        .for_each(|(_, value)| *value = serde_json::from_str(value).unwrap_or(value.clone()));

    let task = approval
        .task_id
        .filter(|_| approval.attempt_id.is_none() && approval.state == ApprovalState::Pending);
    for (task, pin) in task.into_iter().cycle().zip(
        serde_json::from_str::<Skills>(content.as_str())
            .unwrap_or_default()
            .skills,
    ) {
        let skill = client.task_skill(task, &pin.name).await?;
        ensure!(
            skill.outline.digest == pin.digest,
            "the skill `{}` has just changed, so the approval is void",
            pin.name
        );
        for (path, content) in skill.bundle.into_files()? {
            sections.push((format!("skill {}: {path}", pin.name), readable(content)));
        }
    }
    for digest in &approval.artifacts {
        let mut content = Vec::new();
        client.download(*digest, &mut content).await?;
        sections.push((format!("artifact {digest}"), readable(content)));
    }
    // Content is indented, so that no text can pose as a heading or as the summary.
    let section = |(name, text): &(String, String)| {
        let lines: String = text.lines().map(|line| format!("  {line}\n")).collect();
        format!("{}:\n{lines}\n", name.replace(['\n', '\r'], " "))
    };
    Ok(with_nothing_hidden(
        &(sections.iter().map(section).collect::<String>() + &summary(approval)),
    ))
}

fn readable(content: Vec<u8>) -> String {
    // Invalid UTF-8 is tolerated, because stray bytes must not hide a diff or a script.
    let text = String::from_utf8_lossy(&content);
    let is_mostly_binary =
        text.matches(['\0', char::REPLACEMENT_CHARACTER]).count() > content.len() / 4;
    if is_mostly_binary && !text.starts_with("#!") && !text.contains("diff --git ") {
        return format!("({} bytes that are not text)", content.len());
    }
    text.into()
}

/// Escapes invisible characters, which a model would read but a terminal would not show.
fn with_nothing_hidden(text: &str) -> String {
    let is_invisible = |c: char| {
        matches!(c, '\u{ad}' | '\u{34f}' | '\u{61c}' | '\u{115f}'..='\u{1160}' | '\u{180b}'..='\u{180f}' | '\u{200b}'..='\u{200f}')
            || matches!(c, '\u{2060}'..='\u{206f}' | '\u{3164}' | '\u{fe00}'..='\u{fe0f}' | '\u{feff}' | '\u{e0000}'..='\u{e0fff}')
    };
    text.chars()
        .map(|c| {
            if is_invisible(c) {
                c.escape_unicode().to_string()
            } else {
                c.into()
            }
        })
        .collect()
}

fn summary(approval: &Approval) -> String {
    let decided = approval.decided_by.as_ref().zip(approval.decided_at);
    let fields = [
        ("id", Some(approval.id.to_string())),
        ("title", Some(approval.title.clone())),
        ("state", Some(approval.state.to_string())),
        ("reason", approval.reason.clone()),
        (
            "for",
            crate::output::made(approval.task_id, approval.run_id),
        ),
        (
            "asked",
            Some(format!(
                "{} by {}",
                time(approval.created_at),
                approval.requested_by.subject
            )),
        ),
        ("expires", approval.deadline.map(time)),
        (
            "decided",
            decided.map(|(by, at)| format!("{} by {}", time(at), by.subject)),
        ),
        ("note", approval.note.clone()),
        (
            "answer must fit",
            approval.answer_schema.as_ref().map(canonical::text),
        ),
        ("answer", approval.answer.as_ref().map(canonical::text)),
    ];
    // A workflow quotes these from a step's result, which is the worker's word.
    let content: Value = approval
        .content
        .as_ref()
        .and_then(|content| serde_json::from_str(content.as_str()).ok())
        .unwrap_or_default();
    let findings = super::evidence::findings(&content["content"]["observed"]);
    table(
        fields
            .into_iter()
            .chain(findings)
            .chain([("digest", Some(approval.digest.to_string()))])
            .filter_map(|(name, value)| Some([name.into(), value?])),
    )
}
