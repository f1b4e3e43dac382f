//! Why everything happened when it did: a tree of causes, one branch of which is the critical path.

use crate::Cause;

/// The latest thing that something had to wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct DependencyId(u32);

impl DependencyId {
    pub const START: Self = Self(u32::MAX);
}

/// Time that went to one cause, from the end of the previous step.
#[derive(Clone, Copy)]
pub(super) struct PathStep {
    pub slot: u32,
    pub cause: Cause,
    pub end: f64,
}

/// Lists side by side, because padding would add half to the largest thing that a simulation keeps.
pub(super) struct DependencyLog {
    is_kept: bool,
    /// Each step's previous one, slot and end.
    steps: Vec<(DependencyId, u32, f64)>,
    causes: Vec<Cause>,
}

impl DependencyLog {
    /// There are rarely more steps than `slots`, and room that stays unused costs no memory.
    pub fn new(is_kept: bool, slots: usize) -> Self {
        let room = if is_kept { slots } else { 0 };
        Self {
            is_kept,
            steps: Vec::with_capacity(room),
            causes: Vec::with_capacity(room),
        }
    }

    pub fn extend(
        &mut self,
        previous: DependencyId,
        slot: u32,
        cause: Cause,
        end: f64,
    ) -> DependencyId {
        if !self.is_kept {
            return previous;
        }
        self.steps.push((previous, slot, end));
        self.causes.push(cause);
        DependencyId(self.steps.len() as u32 - 1)
    }

    /// The steps from the start to `last`.
    pub fn path_to(&self, mut last: DependencyId) -> Vec<PathStep> {
        let mut path = Vec::new();
        while let Some(&(previous, slot, end)) = self.steps.get(last.0 as usize) {
            let cause = self.causes[last.0 as usize];
            path.push(PathStep { slot, cause, end });
            last = previous;
        }
        path.reverse();
        path
    }
}
