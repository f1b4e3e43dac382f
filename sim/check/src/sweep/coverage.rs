//! The record of what a sweep has checked.

use std::collections::BTreeSet;

use quadrille_schedule::{Collective, Counts, Lengths, Placement, Rank, Schedule};

/// What a sweep checked. It is no proof for any other case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Coverage {
    /// Cases checked.
    pub cases: u64,
    /// Cases that a precondition ruled out.
    pub excluded: u64,
    /// The numbers of ranks of the checked cases.
    pub rank_counts: BTreeSet<u32>,
    /// Their forms of the collective.
    pub collectives: BTreeSet<Collective>,
    /// Their placements.
    pub placements: BTreeSet<Placement>,
    /// Their roots.
    pub roots: BTreeSet<Rank>,
    /// Whether the algorithm looked at the layout. If not, one layout stands for all.
    pub reads_layout: bool,
    /// The smallest number of ranks at which further levels were only sampled.
    pub levels_sampled_from: Option<u32>,
    /// Whether real counts were used, so that nothing is known of other counts.
    pub real_counts: bool,
    /// The even ones among those counts.
    pub counts: BTreeSet<u64>,
    /// What the count must be a multiple of, at most.
    pub granule: u32,
    /// Whether the algorithm divides, so that it was held to an average rather than a sum.
    pub averages: bool,
    /// The numbers of ranks of [`further`](super::Sweep::further) cases that a precondition ruled out.
    pub named_but_excluded: BTreeSet<u32>,
}

impl Coverage {
    /// Adds one checked schedule.
    pub fn count(&mut self, schedule: &Schedule) {
        let case = schedule.case();
        self.cases += 1;
        self.rank_counts.insert(case.ranks());
        self.collectives.insert(case.collective);
        self.averages |= schedule.averages();
        self.placements.insert(case.placement);
        self.roots.insert(case.root);
        self.reads_layout |= schedule.reads().layout;
        self.granule = self.granule.max(case.granule());
        self.real_counts |= matches!(case.lengths, Lengths::Exact(_));
        if let Lengths::Exact(Counts::Uniform(count)) = case.lengths {
            self.counts.insert(count);
        }
    }

    /// Adds all that `other` covers.
    pub fn add(&mut self, other: Self) {
        self.cases += other.cases;
        self.excluded += other.excluded;
        self.rank_counts.extend(other.rank_counts);
        self.collectives.extend(other.collectives);
        self.averages |= other.averages;
        self.placements.extend(other.placements);
        self.roots.extend(other.roots);
        self.reads_layout |= other.reads_layout;
        let sampled = [self.levels_sampled_from, other.levels_sampled_from];
        self.levels_sampled_from = sampled.into_iter().flatten().min();
        self.real_counts |= other.real_counts;
        self.counts.extend(other.counts);
        self.granule = self.granule.max(other.granule);
    }
}
