//! Why there is no time.

use quadrille_check::Report;

/// Why a schedule, or a call of NCCL, cannot be timed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TimingError {
    /// It hangs, or has an invalid or unmatched operation.
    #[error("{0}")]
    Faulty(Report),
    /// It hangs once the bounded queues of an imported file are full.
    #[error("{0}")]
    Stuck(String),
    /// The ranks, counts or options do not fit it, NCCL has no such call, or it is past a limit.
    #[error("{0}")]
    Unfit(String),
    /// Two of its ranks have no route between them.
    #[error(transparent)]
    Unreachable(#[from] quadrille_topo::TopologyError),
}

/// `count` as an index, unless it is past `limit`.
pub(crate) fn within(count: usize, limit: usize, what: &str) -> Result<u32> {
    match count <= limit {
        true => Ok(count as u32),
        false => Err(TimingError::Unfit(format!(
            "the simulation is past its limit of {limit} {what}"
        ))),
    }
}

pub(crate) type Result<T> = std::result::Result<T, TimingError>;
