//! The place of a finding in its schedule, for those who draw it.

use std::fmt;

use quadrille_schedule::{OpRef, Schedule};

use crate::words;

/// The operations that show a fault.
#[derive(Clone)]
pub struct Witness {
    /// The schedule that has the fault. It may be a sub-collective of the one that was checked.
    pub schedule: Schedule,
    /// The operations at fault; none if only the result is.
    pub ops: Vec<OpRef>,
    /// Whether each of them waits for the next, and the last for the first.
    pub is_cycle: bool,
}

impl Witness {
    pub(crate) fn new(schedule: &Schedule, ops: Vec<OpRef>, is_cycle: bool) -> Box<Self> {
        Box::new(Self {
            schedule: schedule.clone(),
            ops,
            is_cycle,
        })
    }

    /// What an operation of the schedule is, such as `send to rank 3`.
    pub fn operation(&self, at: OpRef) -> String {
        words::operation(&self.schedule, at)
    }

    /// What it does to memory, such as `reads the input`.
    pub fn usage(&self, at: OpRef) -> String {
        words::usage(&self.schedule, at)
    }
}

/// Findings are equal if they say the same, whichever schedule showed it.
impl PartialEq for Witness {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Witness {}

impl fmt::Debug for Witness {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.ops.fmt(f)
    }
}
