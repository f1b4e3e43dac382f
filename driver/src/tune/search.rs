//! What is tuned, and how.

use std::cell::Cell;

use itertools::Itertools;
use quadrille_schedule::Collective;

use super::candidates::TuneCandidates;
use super::evaluator::{Evaluator, TimedCalls};
use super::groups::TunedGroup;
use crate::{Listener, sizes};

pub struct Tuning<'a> {
    /// The whole job comes last.
    pub groups: Vec<TunedGroup>,
    pub candidates: TuneCandidates,
    pub evaluator: Evaluator,
    pub sizes: Vec<u64>,
    /// The machine and the job, in words.
    pub job: String,
    /// The same, and how they are timed.
    pub title: String,
    pub listener: &'a dyn Listener,
    /// How many rankings have been begun, and how many there will be.
    pub progress: Cell<[usize; 2]>,
}

impl Tuning<'_> {
    /// Says which sizes were timed as others, in calls of the whole job.
    pub fn changed_sizes(&self) -> Option<String> {
        let group = self.groups.last()?;
        let with_data = (self.candidates.collectives()).filter(|&it| it != Collective::Barrier);
        let sizes_of = |collective| {
            let calls = TimedCalls {
                collective,
                group,
                sizes: &self.sizes,
                rules: "",
            };
            let used = calls.counts().map(|count| count * calls.bytes_per_count());
            self.sizes.iter().copied().zip(used).collect_vec()
        };
        sizes::changes("a timed call", with_data.flat_map(sizes_of))
    }

    /// Says how many times [`begin`](Self::begin) will be called.
    pub fn expect(&self, rankings: usize) {
        self.progress.set([0, rankings]);
    }

    /// Says what is being tuned, and gives the sizes to try for it.
    pub fn begin(&self, collective: Collective, group: &TunedGroup) -> &[u64] {
        let [begun, all] = self.progress.get();
        self.progress.set([begun + 1, all]);
        (self.listener).progress(&format!(
            "[{}/{all}] tuning {collective} on {group}",
            begun + 1
        ));
        match collective {
            Collective::Barrier => &[0],
            _ => &self.sizes,
        }
    }
}
