//! One collective or message of a workload.

use quadrille_schedule::{Collective, Rank};

use crate::job::CallRef;

/// A collective or a message.
#[derive(Debug)]
pub(super) struct CommTask {
    pub group: usize,
    pub kind: TaskKind,
    /// Of one part of a collective, or of the message.
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum TaskKind {
    /// With its root.
    Call(Collective, Rank),
    /// From one rank to another.
    Message(Rank, Rank),
}

/// A rank's part in a task, as its place among the rank's calls, the task, and whether it was posted with the one before.
pub(super) type Posting = (CallRef, usize, bool);
