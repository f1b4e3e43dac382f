//! Why a schedule cannot be made.

use crate::Location;

/// Why there is no schedule.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// The algorithm reads real counts, so it needs a case with [`Lengths::Exact`](crate::Lengths::Exact).
    #[error("the algorithm reads real element counts, and none were given")]
    NeedsCounts,
    /// The algorithm does not claim to work in this case; the text says why.
    #[error("{0}")]
    Precondition(String),
    /// The schedule has too many operations; the text gives the limit.
    #[error("{0}")]
    TooLarge(String),
    /// The input is unreadable, is not a program, or is past another limit.
    #[error("{}{message}", location.as_ref().map(|at| format!("{at}: ")).unwrap_or_default())]
    Invalid {
        /// What is wrong.
        message: String,
        /// Where.
        location: Option<Location>,
    },
}

impl BuildError {
    /// An [`Invalid`](Self::Invalid) with no place.
    pub fn invalid(message: impl Into<String>) -> Self {
        Self::invalid_at(None, message)
    }

    pub(crate) fn invalid_at(location: Option<Location>, message: impl Into<String>) -> Self {
        let message = message.into();
        Self::Invalid { message, location }
    }

    /// Gives `place` to an [`Invalid`](Self::Invalid) that has none.
    #[doc(hidden)]
    pub fn or_at(mut self, place: Option<Location>) -> Self {
        if let Self::Invalid { location, .. } = &mut self {
            *location = location.take().or(place);
        }
        self
    }
}
