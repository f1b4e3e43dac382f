//! The error of the model of NCCL.

/// Why there is no prediction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum NcclModelError {
    /// The name is not that of a [`Pattern`](super::Pattern).
    #[error("{0}")]
    Pattern(String),
    /// A setting is unknown, or leaves NCCL nothing to choose.
    #[error("{0}")]
    Setting(String),
    /// Dead links cut ranks apart.
    #[error(transparent)]
    Unreachable(#[from] quadrille_topo::TopologyError),
}
