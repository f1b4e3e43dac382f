//! The standard preconditions that a failing algorithm may lack.

use quadrille_schedule::{Case, Placement};

pub(super) struct SuggestedCondition {
    /// Its name in the language.
    pub name: &'static str,
    pub reads_layout: bool,
    pub holds: fn(&Case) -> bool,
}

const fn condition(
    name: &'static str,
    reads_layout: bool,
    holds: fn(&Case) -> bool,
) -> SuggestedCondition {
    SuggestedCondition {
        name,
        reads_layout,
        holds,
    }
}

#[rustfmt::skip]
pub(super) static CONDITIONS: [SuggestedCondition; 6] = [
    condition("out_of_place", false, |case| case.placement == Placement::OutOfPlace),
    condition("in_place", false, |case| case.placement == Placement::InPlace),
    condition("consecutive", true, |case| case.layout.nodes().is_consecutive()),
    condition("balanced", true, |case| case.layout.nodes().is_balanced()),
    condition("even", false, |case| case.ranks().is_multiple_of(2)),
    condition("power_of_two", false, |case| case.ranks().is_power_of_two()),
];
