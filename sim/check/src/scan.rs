//! Ways to go through a schedule's operations.

use quadrille_schedule::{Action, OpRef, Program, Rank, Schedule};
use rayon::prelude::*;

/// What `inspect` finds on each rank, in rank order.
pub(crate) fn on_each_rank<T: Send>(
    schedule: &Schedule,
    inspect: impl Fn(Rank, &Program) -> Vec<T> + Sync,
) -> Vec<T> {
    let ranks = schedule.programs().par_iter().with_min_len(8).enumerate();
    ranks
        .flat_map_iter(|(rank, program)| inspect(Rank(rank as u32), program))
        .collect()
}

/// Keeps one fault for each place in the source, so that a rank's loop does not report each turn.
pub(crate) fn once_per_place<T>(
    schedule: &Schedule,
    faults: impl Iterator<Item = T>,
    at: impl Fn(&T) -> OpRef,
) -> Vec<T> {
    let mut seen = rustc_hash::FxHashSet::default();
    faults
        .filter(|fault| seen.insert(schedule.op(at(fault)).span))
        .collect()
}

/// A rank's operations.
pub(crate) fn ops_of(rank: Rank, program: &Program) -> impl Iterator<Item = (OpRef, Action)> {
    let actions = program.actions().zip(0..);
    actions.map(move |(action, index)| (OpRef { rank, index }, action))
}

/// Every operation, rank after rank.
pub(crate) fn all_ops(schedule: &Schedule) -> impl Iterator<Item = (OpRef, Action)> {
    let ranks = schedule.programs().iter().zip(0..);
    ranks.flat_map(|(program, rank)| ops_of(Rank(rank), program))
}

pub(crate) fn has_lanes(schedule: &Schedule) -> bool {
    let programs = schedule.programs();
    programs.iter().any(|program| program.lane_count() > 1)
}
