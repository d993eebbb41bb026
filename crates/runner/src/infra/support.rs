//! Small helpers that every part of the runner uses.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

pub(crate) const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// Locks a mutex and ignores poisoning. The values behind these locks are valid between any two
/// statements, so a panic cannot corrupt them.
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Truncates a text to `max_bytes`, and appends an ellipsis if anything was cut.
pub(crate) fn clip(mut text: String, max_bytes: usize) -> String {
    if text.len() > max_bytes {
        text.truncate(text.floor_char_boundary(max_bytes));
        text.push('…');
    }
    text
}

/// Follows a relative path from a folder, by its text alone. Returns `None` if it leads above the
/// folder's first part.
pub(crate) fn follow_path<'a>(mut folder: Vec<&'a str>, relative: &'a str) -> Option<String> {
    for part in relative.split('/') {
        match part {
            "." | "" => {}
            ".." => drop(folder.pop()?),
            part => folder.push(part),
        }
    }
    Some(folder.join("/"))
}
