//! Writes a task's skills to a folder that the agent can read but not change.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use fencepost_client::retry_transient;
use fencepost_domain::catalog::skill;
use fencepost_wire::{Digest, SkillContent, SkillOutline, Task};
use tokio::task::block_in_place;

use crate::config::Agent;
use crate::context::AttemptContext;
use crate::infra::files;
use crate::journal::report::Failure;

pub(crate) struct LaidOut {
    pub outline: SkillOutline,
    pub folder: PathBuf,
}

/// Downloads and writes all of a task's skills. The task's own skill comes first in the list.
pub(crate) async fn lay_out_all(
    attempt: &AttemptContext,
    agent: &Agent,
    task: &Task,
    parent: &Path,
) -> Result<Vec<LaidOut>, Failure> {
    let Some(plan) = &task.plan else {
        return Ok(Vec::new());
    };
    if let Some(secret) = plan
        .secrets
        .iter()
        .find(|secret| !agent.secret_env.contains(secret))
    {
        return Err(Failure::permanent(format!(
            "the skill needs {secret}, which is not in the `secret_env` of `{}`",
            attempt.agent
        )));
    }
    let mut all = Vec::new();
    for pin in &plan.skills {
        let name = &pin.name;
        let folder = parent.join(pin.name.as_str());
        let content = retry_transient("download a skill", || {
            attempt.host.client.task_skill(task.id, name)
        })
        .await;
        let content =
            content.map_err(|error| format!("cannot download the skill `{name}`: {error}"))?;
        let outline = block_in_place(|| lay_out_skill(content, pin.digest, &folder));
        all.push(LaidOut {
            outline: outline.map_err(|why| format!("the skill `{name}`: {why}"))?,
            folder,
        });
    }
    Ok(all)
}

/// Checks a skill against its digest, and writes its files to a folder without overwriting any.
/// Files that start with `#!` are made executable.
pub fn lay_out_skill(
    content: SkillContent,
    digest: Digest,
    folder: &Path,
) -> Result<SkillOutline, String> {
    let contents = content.bundle.into_files().map_err(|error| error.detail)?;
    let outline =
        skill::outline(&contents, content.outline.name.as_str()).map_err(|error| error.detail)?;
    if outline.digest != digest {
        let changed = outline
            .files
            .iter()
            .find(|file| !content.outline.files.contains(file));
        let changed = changed
            .map(|file| format!("; `{}` does not have its digest", file.path))
            .unwrap_or_default();
        return Err(format!(
            "expected {digest}, but the server sent {}{changed}",
            outline.digest
        ));
    }
    for (path, content) in contents {
        let path = folder.join(path);
        let mode = if content.starts_with(b"#!") {
            0o777
        } else {
            0o666
        };
        let made = fs::create_dir_all(path.parent().unwrap_or(folder)).and_then(|()| {
            OpenOptions::new()
                .write(true)
                .create_new(true)
                .mode(mode)
                .open(&path)
        });
        made.and_then(|mut file| file.write_all(&content))
            .map_err(files::failure("write", &path))?;
    }
    Ok(outline)
}
