//! What a request to make a task must look like.

use fencepost_wire::{CreateTask, Error, Result, limits};

use crate::check;

/// `max_input_bytes` is a parameter because a webhook's whole body becomes its task's input.
pub fn check_new(task: &CreateTask, max_input_bytes: usize) -> Result<()> {
    check::line("title", &task.title, limits::TITLE_CHARS)?;
    check::instruction(task.instruction.as_deref())?;
    check::json("input", task.input.as_ref(), max_input_bytes)?;
    if let Some(reference) = &task.reference {
        check::line("reference", reference, limits::KEY_CHARS)?;
    }
    if task.labels.as_ref().is_some_and(|labels| labels.len() > limits::LABELS) {
        return Err(Error::invalid("labels", format_args!("more than the limit of {}", limits::LABELS)));
    }
    task.labels.iter().flatten().try_for_each(|(name, value)| check_label(name, value))
}

pub fn check_label(name: &str, value: &str) -> Result<()> {
    check::line("labels (a name)", name, limits::LABEL_NAME_CHARS)?;
    // The list filter `label=name:value` splits at the first colon.
    if name.contains(':') {
        return Err(Error::invalid(format_args!("labels.{name}"), "a label's name must not contain `:`"));
    }
    check::short_text(format_args!("labels.{name}"), value, limits::KEY_CHARS)
}
