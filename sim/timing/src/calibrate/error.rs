//! The error of a fit.

pub(super) const TABLES_MAX: usize = 256;

/// Why there is no fit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CalibrationError {
    /// A table cannot be read or used.
    #[error("{place}: {problem}")]
    Table {
        /// Its file, and its line if it has one.
        place: String,
        /// What is wrong.
        problem: String,
    },
    /// There are none, or too many.
    #[error("a fit takes from 1 to {TABLES_MAX} tables, not {0}")]
    Count(usize),
    /// The topology cannot be built.
    #[error(transparent)]
    Topology(#[from] quadrille_topo::TopologyError),
}

pub(super) type FitResult<T> = Result<T, CalibrationError>;
