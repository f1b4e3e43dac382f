//! Faults, what ranks do about them, and how a call can end.

use std::fmt;
use std::str::FromStr;

use quadrille_schedule::OpRef;

/// What ranks do about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Policy {
    /// A rank that sees an error returns it at once, and tells nobody.
    Return,
    /// It goes on, and its later messages carry a mark that fails their receivers.
    Mark,
    /// It ends the call on every rank, as the executor does.
    Abort,
    /// It aborts, and the other ranks repeat the call without it, on the same buffers.
    Shrink,
}

/// One rank's failure, just before a send, receive, call, wait, copy or reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct InjectedFault {
    /// The operation that it strikes.
    pub at: OpRef,
    /// How it fails.
    pub mode: FaultMode,
}

/// How a rank fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FaultMode {
    /// It does nothing more. Requests that need more of it fail.
    Crash,
    /// The operation returns an error.
    Error,
}

/// How a rank's call ends after an [`InjectedFault`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RankOutcome {
    /// With the right result, unless an abort overtakes it.
    Success,
    /// With an error.
    Error,
    /// The rank crashed.
    Dead,
    /// Never.
    Hang,
    /// With success and bad data.
    Corrupt,
}

impl Policy {
    /// Every policy.
    pub const ALL: [Self; 4] = [Self::Return, Self::Mark, Self::Abort, Self::Shrink];

    /// The name used in files and on the command line.
    pub fn name(self) -> &'static str {
        match self {
            Self::Return => "return",
            Self::Mark => "mark",
            Self::Abort => "abort",
            Self::Shrink => "shrink",
        }
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Policy {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let named = |policy: &Self| policy.name().eq_ignore_ascii_case(text.trim());
        Self::ALL.into_iter().find(named).ok_or_else(|| {
            let all = itertools::join(Self::ALL, ", ");
            format!("`{text}` is not a policy; they are {all}")
        })
    }
}
