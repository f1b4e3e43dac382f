//! Which cases a sweep covers.

use itertools::Itertools;
use quadrille_schedule::limits::{ELEMENT_BYTES, EXACT_COUNT_MAX};
use quadrille_schedule::{
    BuildError, Case, Choice, Collective, Counts, Layout, Lengths, Placement, Rank,
};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::layouts::{self, EXHAUSTIVE_LEVELS_RANKS, EXHAUSTIVE_RANKS, Layouts};
use super::{Sweep, SweepTrial};

/// Primes, powers of two and three with their neighbours, and counts with several divisors.
const AWKWARD_RANKS: [u32; 15] = [9, 10, 11, 12, 13, 15, 16, 17, 24, 27, 31, 32, 33, 63, 64];
/// Above this, only the first root, form and value of each parameter are checked.
const VARIED_RANKS: u32 = 64;

/// The cases of one number of ranks.
pub(super) struct SweepStage<'a> {
    pub ranks: u32,
    /// A case that the algorithm names.
    pub named: Option<&'a Case>,
}

pub(super) fn stages(sweep: &Sweep) -> Vec<SweepStage<'_>> {
    let unnamed = |ranks| SweepStage { ranks, named: None };
    if let Some(layout) = &sweep.layout {
        return vec![unnamed(layout.ranks())];
    }
    let usual = usual_ranks()
        .chain(sweep.machines.iter().map(Layout::ranks))
        .unique()
        .map(unnamed);
    let named = sweep.further.iter().map(|case| SweepStage {
        ranks: case.ranks(),
        named: Some(case),
    });
    let has_root = |stage: &SweepStage<'_>| sweep.root.is_none_or(|root| root.0 < stage.ranks);
    usual
        .chain(named)
        .filter(has_root)
        .sorted_by_key(|stage| stage.ranks)
        .collect()
}

fn usual_ranks() -> impl Iterator<Item = u32> {
    (1..=EXHAUSTIVE_RANKS).chain(AWKWARD_RANKS)
}

impl SweepStage<'_> {
    /// The simplest of its layouts.
    pub fn first_layout(&self, sweep: &Sweep) -> Result<Layout, BuildError> {
        let layout = match self.given(sweep) {
            Some(layout) => layout.clone(),
            None => Layout::single_node(self.ranks.into())
                .map_err(|error| BuildError::invalid(error.to_string()))?,
        };
        Ok(layouts::with_plain_levels(&layout, &sweep.levels))
    }

    /// All that come after the `first`.
    pub fn other_layouts(&self, sweep: &Sweep, first: &Layout) -> Layouts {
        let given = self.given(sweep);
        let all_levels = [&sweep.levels[..], &sweep.optional_levels].concat();
        let machines = (sweep.machines.iter())
            .filter(|layout| given.is_none() && layout.ranks() == self.ranks);
        // Above these ranks, one layout with its levels in every way does not stand for the others.
        let mut has_all_levels = sweep.layout.is_some() || self.ranks <= EXHAUSTIVE_LEVELS_RANKS;
        let mut list = Vec::new();
        for levels in [&sweep.levels, &all_levels].into_iter().dedup() {
            let completed = |layout| layouts::completed(layout, levels);
            let more = match given {
                None if usual_ranks().contains(&self.ranks) => {
                    vec![layouts::varied(self.ranks, levels)]
                }
                _ => given
                    .into_iter()
                    .chain(machines.clone())
                    .map(completed)
                    .collect(),
            };
            has_all_levels &= more.iter().all(|it| it.has_all_levels);
            list.extend(more.into_iter().flat_map(|it| it.list));
        }
        let machines = machines.map(|layout| layouts::with_plain_levels(layout, &sweep.levels));
        let all = list.into_iter().chain(machines).unique();
        Layouts {
            list: all.filter(|layout| layout != first).collect(),
            has_all_levels,
        }
    }

    fn given<'a>(&'a self, sweep: &'a Sweep) -> Option<&'a Layout> {
        (sweep.layout.as_ref()).or(self.named.map(|case| &case.layout))
    }

    /// Every form, set of parameters and root, in `layout`.
    pub fn trials<'a>(
        &'a self,
        sweep: &'a Sweep,
        layout: &'a Layout,
    ) -> impl Iterator<Item = SweepTrial> + 'a {
        let taken = if self.ranks > VARIED_RANKS {
            1
        } else {
            usize::MAX
        };
        let values = sweep.parameters.iter().map(move |(name, values)| {
            values
                .iter()
                .take(taken)
                .map(move |value| (name.clone(), value.clone()))
        });
        let choices = values.multi_cartesian_product().map(|params| {
            let mut choice: Choice = sweep.choice.clone();
            choice.params.extend(params);
            choice
        });
        let named_counts = self.named.and_then(|case| match &case.lengths {
            Lengths::Exact(counts) => Some(counts),
            _ => None,
        });
        let counts = sweep.counts.as_ref().or(named_counts);
        let fits = move |collective: &Collective| {
            matches!(counts, None | Some(Counts::Uniform(_)))
                || Some(collective) == sweep.collectives.last()
        };
        let collectives = sweep.collectives.iter().copied().filter(fits).take(taken);
        let at_each_root = move |(collective, choice): (Collective, Choice)| {
            self.roots(sweep, collective).into_iter().map(move |root| {
                let mut case = Case {
                    root,
                    ..Case::new(collective, layout.clone())
                };
                case.lengths = counts.cloned().map_or(case.lengths, Lengths::Exact);
                let choice = choice.clone();
                SweepTrial { choice, case }
            })
        };
        (collectives.cartesian_product(choices)).flat_map(at_each_root)
    }

    fn roots(&self, sweep: &Sweep, collective: Collective) -> Vec<Rank> {
        match (sweep.root, self.ranks) {
            _ if !collective.has_root() => vec![Rank(0)],
            (Some(root), _) => vec![root],
            (None, ranks @ ..=EXHAUSTIVE_RANKS) => (0..ranks).map(Rank).collect(),
            (None, ranks @ ..=VARIED_RANKS) => {
                let usual = [0, 1, ranks / 2, ranks - 1].map(Rank).into_iter();
                usual
                    .chain(self.named.map(|case| case.root))
                    .unique()
                    .collect()
            }
            (None, _) => vec![self.named.map_or(Rank(0), |case| case.root)],
        }
    }
}

pub(super) fn placements(
    sweep: &Sweep,
    collective: Collective,
) -> impl Iterator<Item = Placement> + use<> {
    let only = sweep.placement;
    let exists = move |&placement: &Placement| {
        placement == Placement::OutOfPlace || collective.has_in_place_form()
    };
    [Placement::OutOfPlace, Placement::InPlace]
        .into_iter()
        .filter(exists)
        .filter(move |&placement| only.is_none_or(|only| only == placement))
}

/// Counts for an algorithm that reads them: none, fewer than the ranks, not divisible, aligned, and large.
pub(super) fn awkward_counts(case: &Case) -> Vec<Counts> {
    let ranks = u64::from(case.ranks());
    if !case.collective.is_uneven() {
        let counts = [
            0,
            1,
            2,
            7,
            ranks - 1,
            ranks,
            ranks + 1,
            2 * ranks + 1,
            1000,
            4096 * ranks,
            65_537,
        ];
        let distinct = itertools::sorted(counts).dedup();
        return distinct.map(Counts::Uniform).collect();
    }
    let mut random = StdRng::seed_from_u64(ranks);
    let drawn = [0, 1, 1, 1, 3, 3, 20, 1000].map(|largest| {
        (0..case.count_total())
            .map(|_| random.random_range(0..=largest))
            .collect()
    });
    let wrap = if case.collective == Collective::Alltoallv {
        Counts::PerPair
    } else {
        Counts::PerRank
    };
    drawn.into_iter().map(wrap).unique().collect()
}

/// For each size of element, the counts that put a call just below, at and just above each bound.
pub(super) fn counts_round(byte_bounds: &[u64], case: &Case) -> Vec<Counts> {
    let parts = case.selection_bytes(&|_| Some(1), 1).unwrap_or(0);
    let at_bounds = itertools::iproduct!(byte_bounds, ELEMENT_BYTES)
        .filter_map(|(bound, bytes)| bound.checked_div(parts * bytes));
    let counts = at_bounds
        .filter(|count| (1..EXACT_COUNT_MAX).contains(count))
        .flat_map(|count| count - 1..=count + 1);
    counts.sorted().dedup().map(Counts::Uniform).collect()
}
