//! Why a job ended.

use quadrille_schedule::Rank;
use serde::{Deserialize, Serialize};

/// Why a job ended. `D` is whatever a rank reports about its own fault.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct JobFailure<D> {
    /// What happened.
    pub cause: FailureCause<D>,
    /// The rank where it began; for a cut link, the end with the higher number.
    pub culprit: Rank,
    /// The rank that noticed; for a cut link, the other end.
    pub witness: Rank,
}

/// What a [`JobFailure`] consists of.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum FailureCause<D> {
    /// The witness saw an error, its own or the culprit's.
    Reported(D),
    /// The witness lost its link to the culprit, and no other rank got an answer from it.
    Died,
    /// The link between two live ranks broke.
    Cut,
    /// The witness waited for the culprit past the deadline, and the culprit answers nothing.
    Frozen,
    /// The witness waited for the culprit past the deadline; it lives, but is not in a call.
    Absent,
    /// The witness waited for the culprit past the deadline, and every rank involved waits too.
    Deadlock,
}

impl<D> JobFailure<D> {
    /// The rank that the others cannot go on with, if there is one.
    pub fn lost_rank(&self) -> Option<Rank> {
        match self.cause {
            FailureCause::Died
            | FailureCause::Cut
            | FailureCause::Frozen
            | FailureCause::Absent => Some(self.culprit),
            FailureCause::Reported(_) | FailureCause::Deadlock => None,
        }
    }
}
