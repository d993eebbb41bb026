//! The publisher pushes a diff as one commit. It runs no code from the repository or from
//! an agent, which is why only the publisher gets the credential that can write.

use std::fs;

use fencepost_client::retry_transient;
use fencepost_wire::{AnnouncePush, Cover, Digest, Heartbeat, Json, Lease, Workspace, decode};
use serde::Deserialize;

use crate::attempt::{evidence, prepare};
use crate::checks::protection;
use crate::config::{Agent, Branches, Permit};
use crate::context::AttemptContext;
use crate::git::{Author, Checkout, Patience, Remote, Source, TASK_TRAILER};
use crate::infra::files;
use crate::journal::Stage;
use crate::journal::report::{Failure, Observed, Published};

/// A commit's message names its receipt in this trailer, by the receipt's path on the server.
pub const RECEIPT_TRAILER: &str = "Fencepost-Receipt: ";

pub(crate) fn author(agent: &Agent) -> Author<'_> {
    Author {
        name: agent.author_name.as_deref().unwrap_or("Fencepost"),
        email: agent
            .author_email
            .as_deref()
            .unwrap_or("fencepost@localhost"),
        signing_key: agent.signing_key_file.as_deref(),
    }
}

/// This is the input of a publisher's task.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct PublishInput {
    /// The diff defaults to the task's only artifact.
    diff: Option<Digest>,
    /// The commit message defaults to the task's title.
    message: Option<String>,
    /// Whether to create a missing branch. Otherwise the task fails, since a merge may have deleted
    /// the branch.
    #[serde(default)]
    create_branch: bool,
}

pub(crate) async fn publish(
    attempt: &AttemptContext,
    Lease {
        task, approvals, ..
    }: &Lease,
    workspace: &Workspace,
    observed: &mut Observed,
) -> Result<(), Failure> {
    let agent = attempt.settings()?;
    let input = task
        .input
        .as_ref()
        .map(Json::as_str)
        .filter(|input| *input != "null")
        .unwrap_or("{}");
    let order: PublishInput =
        decode(input.as_bytes()).map_err(|error| Failure::permanent(format!("input: {error}")))?;
    let digest = match (order.diff, &task.artifacts[..]) {
        (Some(digest), artifacts) if artifacts.contains(&digest) => digest,
        (None, [only]) => *only,
        _ => {
            return Err(Failure::permanent(
                "artifacts: list the diff's digest; if there are several, name it as `input.diff` too",
            ));
        }
    };
    let branch = workspace
        .branch
        .as_deref()
        .ok_or_else(|| Failure::permanent("workspace.branch: name the branch to push to"))?;
    let permit = Branches::read(&agent.branches)?.permit(branch);
    if permit == Permit::Refused {
        return Err(Failure::permanent(format!(
            "workspace.branch: the runner's file does not allow pushing to `{branch}`"
        )));
    }
    let covers = |cover: &&Cover| {
        cover.workspace.as_ref() == Some(workspace) && cover.artifacts.contains(&digest)
    };
    let approval = approvals.iter().find(covers);
    let unapproved = || {
        Failure::permanent(format!(
            "nobody has approved this diff for this repository, branch and commit; put an `approval` step with the same `workspace` and `artifacts` before this one, or give the agent `{}` `requires_approval`",
            attempt.agent
        ))
    };
    let is_own = !agent.unapproved_branches.is_empty()
        && Branches::read(&agent.unapproved_branches)?.permit(branch) != Permit::Refused;
    if approval.is_none() && !is_own {
        return Err(unapproved());
    }

    let path = prepare::download(attempt, digest, attempt.diff_file()).await?;
    let changes = fs::read(&path).map_err(files::failure("read", &path))?;
    let source = Source::fetch(attempt, workspace).await?;
    source.check_base(&changes)?;
    let mut checkout = Checkout::new(&source, attempt.empty_folder("publish")?).await?;
    let diff = observed
        .diff
        .insert(evidence::describe(attempt, &mut checkout, &changes, 0).await?);
    if diff.files_changed == 0 {
        return Err(Failure::permanent("the diff changes nothing"));
    }

    protection::enforce(&source, &checkout.changes_since(&source.commit).await?).await?;

    let remote = Remote::new(
        attempt,
        &source.repository.url,
        agent.credential.as_ref(),
        checkout.git_dir(),
    )
    .for_pushing();
    if (permit == Permit::ByWildcard || approval.is_none())
        && is_default_branch(&remote, branch).await?
    {
        if approval.is_none() {
            return Err(unapproved());
        }
        return Err(Failure::permanent(format!(
            "workspace.branch: the runner's file does not allow pushing to `{branch}`: it is the default branch, which no wildcard in `branches` matches"
        )));
    }
    let target = Target {
        checkout: &checkout,
        remote: &remote,
        branch,

        may_create: order.create_branch,
    };
    let (commit, pushed) = match target.look().await? {
        BranchState::Has(commit) => (commit, false),
        BranchState::Open { tip } => {
            let message = order
                .message
                .filter(|message| !message.trim().is_empty())
                .unwrap_or(task.title.clone());
            let message = format!(
                "{}\n\n{TASK_TRAILER}{task}\nFencepost-Diff: {digest}\n{}{RECEIPT_TRAILER}/api/v1/tasks/{task}/receipt\n",
                message.trim().replace('\0', "\u{fffd}"),
                String::from_iter(
                    approval.map(|approval| format!("Fencepost-Approval: {}\n", approval.id))
                ),
                task = task.id
            );
            let commit = checkout.commit(&author(agent), &message).await?;
            remote.push_large_files(&changes).await?;
            target.push(attempt, commit, tip.as_deref()).await?
        }
    };
    attempt.log.note(&if pushed {
        format!("Pushed {commit} to {branch}")
    } else {
        format!("{branch} has this diff already, as {commit}")
    });
    observed.published = Some(Published {
        branch: branch.into(),
        commit,
        pushed,
    });
    Ok(())
}

struct Target<'a> {
    checkout: &'a Checkout<'a>,
    remote: &'a Remote<'a>,
    branch: &'a str,

    may_create: bool,
}

enum BranchState {
    /// The branch is at the base commit, or is to be created.
    Open { tip: Option<String> },
    /// This commit in the branch's history already holds the diff. The commit is recognised by its
    /// content, whichever attempt or task pushed it.
    Has(String),
}

impl Target<'_> {
    async fn look(&self) -> Result<BranchState, Failure> {
        let source = self.checkout.source;
        let branch = self.branch;
        let unreadable = |why: String| format!("cannot read the branch `{branch}`: {why}");
        match self.remote.list().await.map_err(unreadable)?.tip(branch) {
            None if self.may_create => Ok(BranchState::Open { tip: None }),
            None => Err(Failure::permanent(format!(
                "the branch `{branch}` does not exist; to create it, set `input.create_branch`"
            ))),
            Some(tip) if tip == source.commit => Ok(BranchState::Open { tip: Some(tip) }),
            Some(tip) => {
                source
                    .get(&tip)
                    .await
                    .map_err(|why| unreadable(why.reason))?;
                let moved = || {
                    Failure::permanent(format!(
                        "the branch `{branch}` has moved: it is at {tip}, and not at {}",
                        source.commit
                    ))
                };
                self.checkout
                    .find_successor(&tip)
                    .await?
                    .map(BranchState::Has)
                    .ok_or_else(moved)
            }
        }
    }

    /// Pushes the commit. Returns the commit that holds the diff on the branch, and whether that is
    /// the commit that was passed in.
    async fn push(
        &self,
        attempt: &AttemptContext,
        commit: String,
        tip: Option<&str>,
    ) -> Result<(String, bool), Failure> {
        let mut patience = Patience::new(attempt);
        loop {
            announce(attempt, &commit).await?;
            let Err(why) = self
                .remote
                .impatient()
                .push(&commit, self.branch, tip)
                .await
            else {
                return Ok((commit, true));
            };
            let may_try_again = patience.wait_after(&why).await;
            // The push may have arrived despite the error, or may have lost a race.
            match self.look().await {
                Ok(BranchState::Has(found)) => return Ok((found.clone(), found == commit)),
                Ok(BranchState::Open { .. }) if may_try_again => {}
                Err(refusal) if !refusal.retry => return Err(refusal),
                _ => {
                    return Err(format!(
                        "cannot push to `{}`: {}",
                        self.branch,
                        patience.explain(why)
                    )
                    .into());
                }
            }
        }
    }
}

async fn announce(attempt: &AttemptContext, commit: &str) -> Result<(), String> {
    // Renew the lease first. A recent cancellation may not have been noticed yet, and a push
    // cannot be taken back.
    let request = Heartbeat {
        fence: attempt.fence.clone(),
        progress: None,
        usage: None,
        observed: None,
    };
    let renewed = retry_transient("renew the lease", || {
        attempt.host.client.heartbeat(attempt.id, &request)
    })
    .await;
    renewed.map_err(|error| format!("nothing was pushed: {error}"))?;
    let request = AnnouncePush {
        fence: attempt.fence.clone(),
        commit: commit.into(),
    };
    let announced = retry_transient("announce the push", || {
        attempt.host.client.announce_push(attempt.id, &request)
    })
    .await;
    announced.map_err(|error| format!("nothing was pushed: {error}"))?;
    attempt.record(|entry| entry.stage = Stage::Running)
}

/// Whether `branch` is the default branch. If the remote does not say, the usual names count.
async fn is_default_branch(remote: &Remote<'_>, branch: &str) -> Result<bool, String> {
    let listing = remote
        .list()
        .await
        .map_err(|why| format!("cannot find the default branch: {why}"))?;
    Ok(
        match listing.default_branch().and_then(|default| default.name) {
            Some(name) => name.eq_ignore_ascii_case(branch),
            None => ["main", "master", "trunk"].contains(&branch),
        },
    )
}
