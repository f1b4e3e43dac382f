//! Looks for the precondition that a failing algorithm lacks.

use quadrille_schedule::{Case, Catalog, Placement};

use super::cache::Cache;
use super::layouts::EXHAUSTIVE_RANKS;
use super::{Sweep, Sweeper};
use crate::Verdict;

type Condition = fn(&Case) -> bool;

/// By their names in the language.
const CONDITIONS: [(&str, Condition); 6] = [
    ("out_of_place", |case| {
        case.placement == Placement::OutOfPlace
    }),
    ("in_place", |case| case.placement == Placement::InPlace),
    ("consecutive", |case| case.layout.nodes().is_consecutive()),
    ("balanced", |case| case.layout.nodes().is_balanced()),
    ("even", |case| case.ranks().is_multiple_of(2)),
    ("power_of_two", |case| case.ranks().is_power_of_two()),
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
        .filter(|(_, holds)| !holds(failing))
        .find_map(|(name, holds)| {
            let outcome = Sweeper {
                catalog: Cache::new(catalog),
                sweep,
                admits: holds,
            }
            .run(EXHAUSTIVE_RANKS, &|_| {})
            .ok()?;
            let is_telling = outcome
                .coverage
                .rank_counts
                .last()
                .is_some_and(|&ranks| ranks > 2 && ranks >= failing.ranks());
            (outcome.report.verdict() == Verdict::Ok && is_telling)
                .then_some((*name, outcome.coverage.cases))
        })
}
