//! The subjects of one collective, timed at the same sizes and ranked.

use std::ops::Range;

use anyhow::Result;
use itertools::Itertools;
use quadrille_check::Report;
use quadrille_schedule::Collective;
use quadrille_timing::{Bound, Bounds};

use super::bench::{self, Bench, ELEMENT_BYTES, Refusal, Timed};
use super::point::Point;
use super::subject::{Source, Subject};
use crate::sizes;

/// Times that differ by less than this share are a tie, which the last winner keeps.
const TIE: f64 = 1e-6;

pub struct Study {
    pub heading: String,
    pub collective: Collective,
    pub sizes: Vec<u64>,
    /// Says which of the sizes that were asked for had to be changed.
    pub changed_sizes: Option<String>,
    /// The index of the size that is explained.
    pub focus: usize,
    /// For each size; none for what is no collective.
    pub bounds: Vec<Option<Bound>>,
    pub bus_factor: f64,
    /// The fastest at the size in focus first.
    pub entries: Vec<Entry>,
    /// Those that cannot serve the call, with the reason.
    pub skipped: Vec<(String, String)>,
    /// Those that did not pass the check.
    pub refused: Vec<(String, Report)>,
}

pub struct Entry {
    pub subject: Subject,
    pub timed: Timed,
}

/// A run of sizes with one winner.
pub struct Reign {
    pub sizes: Range<usize>,
    /// An index into the entries.
    pub winner: usize,
    /// The size at which it overtakes the winner before it.
    pub crossover: Option<f64>,
}

impl Study {
    /// `subjects` have one heading. `focus` is one of `wanted`.
    pub fn new(
        bench: &Bench<'_>,
        subjects: Vec<Subject>,
        wanted: &[u64],
        focus: u64,
        progress: &dyn Fn(String),
    ) -> Result<Self> {
        let (first, ranks) = (&subjects[0], bench.topology.ranks());
        let (collective, case) = (first.collective, bench.case(first.collective));
        let bytes_per_count = ELEMENT_BYTES * sizes::parts(collective, ranks);
        let real = |&bytes: &u64| match &first.source {
            Source::Trace(workload) => workload.bytes(),
            _ if collective == Collective::Barrier => 0,
            _ => sizes::count(bytes, bytes_per_count, 1) * bytes_per_count,
        };
        let sizes = wanted.iter().map(real).dedup().collect_vec();
        let bounds = (collective != Collective::Custom).then(|| Bounds::new(bench.topology, &case));
        let bound = |&bytes: &u64| {
            Some(bounds.as_ref()?.at(&bench::size(first, &case, bytes)))
                .filter(|it| it.seconds > 0.0)
        };
        let mut study = Self {
            heading: first.heading(),
            collective,
            changed_sizes: sizes::changes(
                &first.heading(),
                wanted.iter().map(|it| (*it, real(it))),
            ),
            focus: sizes.partition_point(|&bytes| bytes < real(&focus)),
            bounds: sizes.iter().map(bound).collect(),
            bus_factor: sizes::bus_factor(collective, ranks),
            sizes,
            entries: Vec::new(),
            skipped: Vec::new(),
            refused: Vec::new(),
        };
        for subject in subjects {
            progress(format!("timing {}", subject.name));
            match bench.time(&subject, &study.sizes) {
                Ok(timed) => study.entries.push(Entry { subject, timed }),
                Err(Refusal::Unfit(why)) => study.skipped.push((subject.name, why)),
                Err(Refusal::Wrong(report)) => study.refused.push((subject.name, report)),
                Err(Refusal::Invalid(error)) => return Err(error),
            }
        }
        let seconds = |entry: &Entry| entry.at(study.focus).map_or(f64::INFINITY, |it| it.seconds);
        study
            .entries
            .sort_by(|a, b| seconds(a).total_cmp(&seconds(b)));
        Ok(study)
    }

    /// The entries that serve a size, as indices with their seconds, the fastest first.
    pub fn ranking(&self, size: usize) -> Vec<(usize, f64)> {
        let entries = self.entries.iter().enumerate();
        let timed = entries.filter_map(|(index, entry)| Some((index, entry.at(size)?.seconds)));
        timed.sorted_by(|a, b| a.1.total_cmp(&b.1)).collect()
    }

    pub fn reigns(&self) -> Vec<Reign> {
        let mut reigns: Vec<Reign> = Vec::new();
        for size in 0..self.sizes.len() {
            let Some(&(winner, best)) = self.ranking(size).first() else {
                continue;
            };
            let last = reigns.last_mut().filter(|last| last.sizes.end == size);
            let holds = |last: &Reign| {
                self.entries[last.winner]
                    .at(size)
                    .is_some_and(|it| it.seconds <= best * (1.0 + TIE))
            };
            match last {
                Some(last) if holds(last) => last.sizes.end += 1,
                last => {
                    let crossover = last.map(|last| self.crossover(last.winner, winner, size));
                    reigns.push(Reign {
                        sizes: size..size + 1,
                        winner,
                        crossover,
                    });
                }
            }
        }
        reigns
    }

    /// Where the two times meet if both are linear in the bytes between `size` and the one before.
    fn crossover(&self, old: usize, new: usize, size: usize) -> f64 {
        let lead =
            |size| Some(self.entries[new].at(size)?.seconds - self.entries[old].at(size)?.seconds);
        let share = lead(size - 1)
            .zip(lead(size))
            .map_or(1.0, |(before, after)| before / (before - after));
        let (low, high) = (self.sizes[size - 1] as f64, self.sizes[size] as f64);
        (low + (high - low) * share.clamp(0.0, 1.0)).round()
    }

    /// How many times the lower bound a point takes.
    pub fn distance(&self, point: &Point, size: usize) -> Option<f64> {
        Some(point.seconds / self.bounds[size].as_ref()?.seconds)
    }

    pub fn busbw(&self, point: &Point, size: usize) -> f64 {
        point.algbw(self.sizes[size]) * self.bus_factor
    }

    /// A name without the collective, which the heading gives.
    pub fn short<'a>(&self, name: &'a str) -> &'a str {
        let rest = name
            .strip_prefix(&self.heading)
            .and_then(|it| it.strip_prefix('/'));
        rest.filter(|it| !it.contains('.')).unwrap_or(name)
    }
}

impl Entry {
    pub fn at(&self, size: usize) -> Option<&Point> {
        self.timed.points[size].as_ref()
    }
}
