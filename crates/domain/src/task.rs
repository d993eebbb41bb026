//! What a request to make a task must look like.

use std::collections::BTreeMap;

use fencepost_wire::{CreateTask, Error, Result, limits};

use crate::{budget, check, flow};

/// `max_input_bytes` is a parameter because a webhook's whole body becomes its task's input.
pub fn check_new(task: &CreateTask, max_input_bytes: usize) -> Result<()> {
    check::line("title", &task.title, limits::TITLE_CHARS)?;
    check::instruction(task.instruction.as_deref())?;
    check::json("input", task.input.as_ref(), max_input_bytes)?;
    if let Some(reference) = &task.reference {
        check::line("reference", reference, limits::KEY_CHARS)?;
    }
    if let Some(concurrency) = &task.concurrency {
        check::line("concurrency.key", &concurrency.key, limits::KEY_CHARS)?;
        flow::check_concurrency(concurrency)?;
        if task.agent.is_none() && flow::clash(concurrency).is_some() {
            return Err(Error::invalid(
                "agent",
                "is needed to drop, replace or debounce, since each agent has its own keys",
            ));
        }
    }
    if let Some(key) = &task.fairness_key {
        check::line("fairness_key", key, limits::KEY_CHARS)?;
    }
    budget::check_all(task.budgets.as_deref().unwrap_or_default(), budget::Owner::Task)?;
    task.labels.iter().try_for_each(check_labels)
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    check::count("labels", labels.len(), limits::LABELS)?;
    labels.iter().try_for_each(|(name, value)| check_label(name, value))
}

pub fn check_label(name: &str, value: &str) -> Result<()> {
    check::line("labels (a name)", name, limits::LABEL_NAME_CHARS)?;
    // The list filter `label=name:value` splits at the first colon.
    if name.contains(':') {
        return Err(Error::invalid(format_args!("labels.{name}"), "a label's name must not contain `:`"));
    }
    check::short_text(format_args!("labels.{name}"), value, limits::KEY_CHARS)
}
