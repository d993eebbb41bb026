//! Cancels or retries one task, or all tasks that fit a filter.

use anyhow::{Result, bail};
use fencepost_wire::{BulkFilter, BulkOutcome, Name, TaskId, TaskState};

use super::{label, label_map};
use crate::output::Output;

#[derive(clap::Args)]
#[group(required = true, multiple = true)]
pub struct Selection {
    /// One task. Without it, all that fit the filters
    #[arg(conflicts_with_all = ["state", "agent", "labels"])]
    pub id: Option<TaskId>,
    #[arg(long)]
    state: Option<TaskState>,
    #[arg(long)]
    agent: Option<Name>,
    /// Repeat it to require several
    #[arg(long = "label", value_name = "NAME:VALUE", value_parser = label)]
    labels: Vec<(String, String)>,
}

impl Selection {
    /// Repeats `call` until the server has no more pages. `done` is the verb for the summary.
    pub async fn for_all(
        self,
        output: Output,
        done: &str,
        call: impl AsyncFn(BulkFilter, Option<String>) -> fencepost_client::Result<BulkOutcome>,
    ) -> Result<()> {
        let filter = BulkFilter {
            state: self.state,
            agent: self.agent,
            labels: label_map(self.labels)?,
            ids: None,
        };
        let mut all = BulkOutcome::default();
        let failure = loop {
            match call(filter.clone(), all.next_cursor.clone()).await {
                Ok(page) => {
                    all.task_ids.extend(page.task_ids);
                    all.skipped.extend(page.skipped);
                    all.next_cursor = page.next_cursor;
                }
                Err(error) if all.next_cursor.is_none() => return Err(error.into()),
                // The summary is still printed, to show how far the command got.
                Err(error) => break Some(error),
            }
            if all.next_cursor.is_none() {
                break None;
            }
        };
        output.one(&all, |all| {
            let skipped = all
                .skipped
                .iter()
                .map(|task| format!("\nSkipped {}: {}", task.task_id, task.detail));
            let plural = if all.task_ids.len() == 1 { "" } else { "s" };
            format!(
                "{done} {} task{plural}.{}",
                all.task_ids.len(),
                skipped.collect::<String>()
            )
        });
        match failure {
            Some(error) => bail!("stopped before the end; run it again for the rest: {error}"),
            None if all.skipped.is_empty() => Ok(()),
            None => bail!("{} of the tasks had to be skipped", all.skipped.len()),
        }
    }
}
