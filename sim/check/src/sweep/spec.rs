//! What a sweep is asked to check.

use itertools::Itertools;
use quadrille_schedule::{
    BuildError, Case, Choice, Collective, Counts, Layout, Param, Placement, Rank,
};

use crate::{Policy, Runtime};

/// The sets of parameters, and the further levels, that one sweep varies.
const PARAMETER_SETS_MAX: usize = 1 << 16;
const LEVELS_MAX: usize = 16;

/// The cases to check an algorithm in. Whatever is left open is varied.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Sweep {
    /// The algorithm, and the parameters that are not varied.
    pub choice: Choice,
    /// The forms that it claims to implement.
    pub collectives: Vec<Collective>,
    /// The parameters that are varied, each with its default first.
    pub parameters: Vec<(String, Vec<Param>)>,
    /// The levels besides `node` that it needs in a layout.
    pub levels: Vec<String>,
    /// Levels that selection looks at if a layout has them. Layouts are tried with and without them.
    pub optional_levels: Vec<String>,
    /// The layouts of real machines, which are tried besides the usual ones.
    pub machines: Vec<Layout>,
    /// The only layout, and so the only number of ranks.
    pub layout: Option<Layout>,
    /// The only root.
    pub root: Option<Rank>,
    /// The only placement.
    pub placement: Option<Placement>,
    /// Real counts in place of all counts.
    pub counts: Option<Counts>,
    /// Sizes of call, in bytes, to try on both sides of if real counts are needed.
    pub byte_bounds: Vec<u64>,
    /// Cases to check after the usual ones, such as a production size.
    pub further: Vec<Case>,
    /// Only every `.1`th case is checked, from number `.0` on, counted from 0.
    pub shard: (usize, usize),
    /// Also fails each rank at each step, under this policy.
    pub faults: Option<Policy>,
    /// Whose rules of order a program must keep.
    pub runtime: Runtime,
}

/// One algorithm in one case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SweepTrial {
    /// The algorithm with its parameters.
    pub choice: Choice,
    /// The case.
    pub case: Case,
}

impl Sweep {
    /// The default sweep of an algorithm that has no parameters. A `v` form implies the even one.
    pub fn new(choice: Choice, implements: Collective) -> Self {
        let mut collectives = vec![implements.even(), implements];
        collectives.dedup();
        Self {
            choice,
            collectives,
            parameters: Vec::new(),
            levels: Vec::new(),
            optional_levels: Vec::new(),
            machines: Vec::new(),
            layout: None,
            root: None,
            placement: None,
            counts: None,
            byte_bounds: Vec::new(),
            further: Vec::new(),
            shard: (0, 1),
            faults: None,
            runtime: Runtime::Mpi,
        }
    }

    /// The levels that it adds to layouts.
    pub fn varied_levels(&self) -> impl Iterator<Item = &String> {
        let is_given = |name: &str| match &self.layout {
            Some(layout) => layout.level(name).is_some(),
            None => name == "node",
        };
        let all = self.levels.iter().chain(&self.optional_levels).unique();
        all.filter(move |name| !is_given(name))
    }

    pub(super) fn check_limits(&self) -> Result<(), BuildError> {
        let (name, sizes) = (&self.choice.name, self.parameters.iter());
        let sets = sizes.fold(1_usize, |sets, (_, values)| {
            sets.saturating_mul(values.len())
        });
        if sets > PARAMETER_SETS_MAX {
            return Err(BuildError::invalid(format!(
                "a sweep of `{name}` is past the limit of {PARAMETER_SETS_MAX} sets of parameters; declare fewer values, or fix some with --set"
            )));
        }
        if self.varied_levels().count() > LEVELS_MAX {
            return Err(BuildError::invalid(format!(
                "a sweep of `{name}` is past the limit of {LEVELS_MAX} further levels"
            )));
        }
        Ok(())
    }
}
