//! How a handler fails, and how the calls that it makes can fail.

use fencepost_wire::{Approval, StaleReason, Task};

use crate::Error;

/// Says why a task is no longer this worker's.
#[derive(Clone, Debug, thiserror::Error)]
pub enum StopReason {
    /// The server has refused the fence, or the token.
    #[error(transparent)]
    Refused(Error),
    #[error("the server was out of reach until the lease ran out")]
    Unreachable,
    #[error("the worker is stopping")]
    Shutdown,
}

impl StopReason {
    pub fn stale_reason(&self) -> Option<StaleReason> {
        match self {
            Self::Refused(error) => error.stale_reason(),
            Self::Unreachable | Self::Shutdown => None,
        }
    }
}

#[derive(thiserror::Error)]
pub enum TaskError {
    #[error(transparent)]
    Stopped(StopReason),
    /// The person's note stays out of the message, which may become the task's `reason`.
    #[error("the question is {}: {}", .0.state, .0.title)]
    Rejected(Box<Approval>),
    #[error("{} is {}: {}", .0.id, .0.state, .0.reason.as_deref().unwrap_or("no reason is given"))]
    ChildFailed(Box<Task>),
    /// A value cannot be sent or read, or a checkpoint's name is used twice.
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Call(#[from] Error),
}

// Approvals and tasks have no `Debug`, since their content is private.
impl std::fmt::Debug for TaskError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "TaskError({self})")
    }
}

/// Fails an attempt. `?` makes one from any error or text, with the error's causes in the reason.
#[derive(Debug)]
pub struct Failure {
    pub(super) reason: String,
    pub(super) retry: bool,
}

impl Failure {
    /// Fails the task at once, whatever attempts remain.
    pub fn permanent(error: impl Into<Self>) -> Self {
        Self {
            retry: false,
            ..error.into()
        }
    }

    /// Another attempt would do the work again, only to fail in the same way.
    pub(super) fn unsendable(cause: impl std::fmt::Display) -> Self {
        Self::permanent(format!("the result cannot be sent: {cause}"))
    }
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Failure {
    fn from(error: E) -> Self {
        let error: Box<dyn std::error::Error> = error.into();
        let chain = std::iter::successors(Some(&*error), |error| error.source());
        Self {
            reason: Vec::from_iter(chain.map(ToString::to_string)).join("\nCaused by: "),
            // Another attempt would only ask the person again.
            retry: !matches!(error.downcast_ref(), Some(TaskError::Rejected(_))),
        }
    }
}
