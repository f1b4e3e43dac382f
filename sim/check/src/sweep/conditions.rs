//! Looks for the precondition that a failing algorithm lacks.

use quadrille_schedule::{Case, Catalog, Placement};

use super::cache::Cache;
use super::layouts::EXHAUSTIVE_RANKS;
use super::{Sweep, Sweeper};
use crate::Verdict;

pub(super) struct Condition {
    /// Its name in the language.
    name: &'static str,
    pub reads_layout: bool,
    pub holds: fn(&Case) -> bool,
}

const fn condition(name: &'static str, reads_layout: bool, holds: fn(&Case) -> bool) -> Condition {
    Condition {
        name,
        reads_layout,
        holds,
    }
}

#[rustfmt::skip]
static CONDITIONS: [Condition; 6] = [
    condition("out_of_place", false, |case| case.placement == Placement::OutOfPlace),
    condition("in_place", false, |case| case.placement == Placement::InPlace),
    condition("consecutive", true, |case| case.layout.nodes().is_consecutive()),
    condition("balanced", true, |case| case.layout.nodes().is_balanced()),
    condition("even", false, |case| case.ranks().is_multiple_of(2)),
    condition("power_of_two", false, |case| case.ranks().is_power_of_two()),
];

/// A standard precondition that rules out the `failing` case, and under which every case of up to
/// eight ranks passes, with the number of those cases.
pub fn missing_precondition(
    catalog: &dyn Catalog,
    sweep: &Sweep,
    failing: &Case,
) -> Option<(&'static str, u64)> {
    // All smaller cases passed without any, so they would speak for every precondition.
    if failing.ranks() > EXHAUSTIVE_RANKS {
        return None;
    }
    let sweep = &Sweep {
        shard: (0, 1),
        ..sweep.clone()
    };
    CONDITIONS
        .iter()
        .filter(|condition| !(condition.holds)(failing))
        .find_map(|condition| {
            let outcome = Sweeper {
                catalog: Cache::new(catalog),
                sweep,
                condition: Some(condition),
            }
            .run(EXHAUSTIVE_RANKS, &|_| {})
            .ok()?;
            let is_telling = outcome
                .coverage
                .rank_counts
                .last()
                .is_some_and(|&ranks| ranks > 2 && ranks >= failing.ranks());
            (outcome.report.verdict() == Verdict::Ok && is_telling)
                .then_some((condition.name, outcome.coverage.cases))
        })
}
