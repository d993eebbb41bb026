use fencepost_wire::{AgentSpec, Result};

use crate::check;

pub fn check_spec(spec: &AgentSpec) -> Result<()> {
    check::description(spec.description.as_deref())?;
    check::instruction(spec.instruction.as_deref())?;
    check::range("lease_seconds", spec.lease_seconds, 1..=3_600)?;
    check::range("timeout_seconds", spec.timeout_seconds, 1..=30 * 86_400)?;
    check::range("max_attempts", spec.max_attempts, 1..=1_000)?;
    check::range("retry_backoff_seconds", spec.retry_backoff_seconds, 0..=86_400)?;
    if let Some(limit) = spec.max_concurrency {
        check::range("max_concurrency", limit, 1..=1_000_000)?;
    }
    Ok(())
}
