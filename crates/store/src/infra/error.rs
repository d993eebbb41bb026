//! What can go wrong with the database, and what a caller is told of it.

use fencepost_wire::Code;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Holds messages only. Postgres's `DETAIL` can quote a row, so it is left behind.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The database is down, overloaded or out of reach. Whether a commit under way took effect is
    /// unknown.
    #[error("the database is unavailable: {0}")]
    Unavailable(String),
    /// The transaction lost a race and was rolled back.
    #[error("the database gave up on a contended transaction: {0}")]
    Contended(String),
    /// The transaction could not wait for its tenant's lock, which was taken. It was rolled back.
    #[error("the tenant's lock was taken")]
    TenantLocked,
    /// The database cannot be used until someone changes it or the settings.
    #[error("{0}")]
    Unsuitable(String),
    #[error("a database call failed: {0}")]
    Failed(String),
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        use sqlx::Error::*;
        match error {
            Database(error) => {
                let code = error.code().unwrap_or_default();
                let message = format!("{} ({code})", error.message());
                match (code.get(..2).unwrap_or_default(), &*code) {
                    (_, "FP001") => Self::TenantLocked,
                    ("40", _) | (_, "55P03") => Self::Contended(message),
                    // These are failures of the connection, login or resources, a shutdown, a
                    // timeout, or a database that is read-only after a failover.
                    ("08" | "28" | "3D" | "53" | "57" | "58", _)
                    | (_, "25006" | "25P03" | "55000") => Self::Unavailable(message),
                    _ => Self::Failed(message),
                }
            }
            Io(_) | Tls(_) | Protocol(_) | PoolTimedOut | PoolClosed | WorkerCrashed => {
                Self::Unavailable(error.to_string())
            }
            _ => Self::Failed(error.to_string()),
        }
    }
}

/// The cause goes to the log, under the request's id, and not to the caller.
impl From<Error> for fencepost_wire::Error {
    fn from(error: Error) -> Self {
        match error {
            Error::TenantLocked => tracing::debug!(%error),
            Error::Unavailable(_) | Error::Contended(_) => tracing::warn!(%error),
            Error::Unsuitable(_) | Error::Failed(_) => {
                tracing::error!(%error);
                return Self::new(Code::Internal, "the server failed; its log has the cause");
            }
        }
        Self::new(
            Code::Unavailable,
            "the database is unreachable or overloaded; try again",
        )
    }
}
