//! What happened to a process apart from its calls.

use quadrille_check::Kind;
use quadrille_schedule::Rank;

use super::{Operation, StackFrame};

/// Something other than a call that happened to a process.
#[derive(Clone, Debug, PartialEq)]
pub struct JobEvent {
    /// What happened.
    pub what: EventKind,
    /// The source's own words, on one line.
    pub text: String,
    /// The stack, innermost first; may be empty.
    pub stack: Vec<StackFrame>,
    /// The test that was running.
    pub test: Option<String>,
    /// Its line, or `u32::MAX` in a dump.
    pub at: u32,
}

impl JobEvent {
    /// An event with no stack, outside any test.
    pub(crate) fn new(what: EventKind, text: String, at: u32) -> Self {
        Self {
            what,
            text,
            stack: Vec::new(),
            test: None,
            at,
        }
    }

    pub(crate) fn is_from_log(&self) -> bool {
        self.at != u32::MAX
    }
}

/// The kinds of event. A `group` is an index into [`RankTrace::groups`](super::RankTrace::groups).
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum EventKind {
    /// It began to create a communicator, and did or did not finish. A split names its `parent`,
    /// and which of the parent's splits it is, from 1. With no `group` it asked for no colour.
    Creation {
        group: Option<u32>,
        parent: Option<(u32, u64)>,
        is_complete: bool,
    },
    /// It passed a colour that no split takes.
    InvalidColor(Option<i64>),
    /// It passed a root or peer that is not in the group.
    InvalidPeer,
    /// It found these global ranks on one GPU.
    DuplicateDevice(Vec<Rank>),
    /// It failed for a reason of its own: a fault signal, an uncaught exception that is not about
    /// communication, a CUDA error, no memory, a call of `MPI_Abort`.
    Crash(Option<LazyCreation>),
    /// It saw that sizes differ, but not who is wrong: gloo's preamble check, a truncated message.
    SizeConflict,
    /// Likewise, of something other than sizes.
    CallConflict(Kind),
    /// Communication failed under it, as it does for victims: a timeout, a closed connection, a
    /// remote error, the abort that follows a watchdog's timeout.
    CommunicationError,
    /// It gave up waiting for these global ranks by name: for rank 0's unique id, in a monitored barrier.
    WaitedFor(Vec<Rank>),
    /// Our executor gave up on a call, and may name one of the ranks that were not in it.
    Missed(Option<Rank>),
    /// Our executor says that another rank died, or had an error of its own.
    PeerFailed { origin: Rank, is_dead: bool },
    /// It is alive but blocked outside communication: its watchdog got stuck.
    Unresponsive,
    /// Another process reports it dead or silent, as RAS does.
    Unreachable,
    /// Its launcher reports how it ended: an exit status, or a signal's number negated. `is_first`
    /// if the launcher calls it the first failure, which may still be a victim's.
    Exit { status: i32, is_first: bool },
    /// The launcher or the scheduler ended it or the job: clean-up, a time limit, a cancellation.
    Terminated,
    /// It destroyed its communicators or otherwise ended in good order.
    Finished,
}

impl EventKind {
    /// The ranks that it accuses.
    pub(crate) fn accused(&self) -> &[Rank] {
        match self {
            Self::WaitedFor(ranks) => ranks,
            Self::Missed(rank) => rank.as_slice(),
            Self::PeerFailed { origin, .. } => std::slice::from_ref(origin),
            _ => &[],
        }
    }

    /// Whether it ended with `SIGILL`, `SIGBUS`, `SIGFPE` or `SIGSEGV`, which a process brings on itself.
    pub(crate) fn is_fault_signal(&self) -> bool {
        matches!(self, Self::Exit { status, .. } if [-4, -7, -8, -11].contains(status))
    }

    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::SizeConflict | Self::CallConflict(_))
    }

    /// Whether communication failed under the process, which need not be its own fault.
    pub(crate) fn is_communication_failure(&self) -> bool {
        self.is_conflict()
            || matches!(
                self,
                Self::CommunicationError
                    | Self::WaitedFor(_)
                    | Self::Missed(_)
                    | Self::PeerFailed { .. }
            )
    }
}

/// A crash inside the creation of a communicator that a call set off.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LazyCreation {
    /// What was being created, such as `UCC team`.
    pub object: String,
    /// The user's call that set it off.
    pub trigger: Option<Operation>,
    /// The library's own collective that was running.
    pub internal: Option<Operation>,
}
