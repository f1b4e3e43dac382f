//! The crate's one error.

use std::fmt::Display;

/// Why a topology cannot be read or built, or has no route.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct TopologyError(pub(crate) String);

pub(crate) type Result<T> = std::result::Result<T, TopologyError>;

impl TopologyError {
    /// The same error, said to be at `place`.
    pub(crate) fn at(self, place: impl Display) -> Self {
        Self(format!("{place}: {}", self.0))
    }
}

macro_rules! error {
    ($($message:tt)+) => { $crate::TopologyError(format!($($message)+)) };
}

macro_rules! bail {
    ($($message:tt)+) => { return Err($crate::TopologyError(format!($($message)+))) };
}

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            $crate::error::bail!($($message)+);
        }
    };
}

pub(crate) use {bail, ensure, error};
