//! Runs a property on many seeds, and counts what the cases were like.

use std::collections::BTreeMap;
use std::fmt::Display;

use rand::SeedableRng;
use rand::rngs::StdRng;
use rayon::prelude::*;

#[derive(Default)]
pub struct Statistics {
    counts: BTreeMap<String, u64>,
    /// The shortest example of each sort of failure.
    failures: BTreeMap<String, String>,
}

/// A sort of failure, and its details.
pub struct Failure(pub String, pub String);

impl Failure {
    pub fn about(self, subject: impl Display) -> Self {
        Self(self.0, format!("{}\n{subject}", self.1))
    }
}

/// Returns a [`Failure`] of the given sort unless the condition holds.
macro_rules! require {
    ($condition:expr, $sort:expr, $($details:tt)*) => {
        if !$condition {
            return Err($crate::statistics::Failure($sort.to_string(), format!($($details)*)));
        }
    };
}
pub(crate) use require;

/// Tries `QUADRILLE_CASES` seeds, or else `usual`, from `QUADRILLE_SEED` on. Panics if any fails.
pub fn for_seeds(
    usual: u64,
    property: impl Fn(&mut StdRng, &mut Statistics) -> Result<(), Failure> + Sync,
) -> Statistics {
    let setting = |name| Some(std::env::var(name).ok()?.parse::<u64>().expect(name));
    let first = setting("QUADRILLE_SEED").unwrap_or(0);
    let cases = setting("QUADRILLE_CASES").unwrap_or(usual);
    let run = |mut statistics: Statistics, seed| {
        statistics.note("cases");
        if let Err(Failure(sort, details)) =
            property(&mut StdRng::seed_from_u64(seed), &mut statistics)
        {
            statistics.note(format!("FAILED: {sort}"));
            statistics.keep(
                sort,
                format!("QUADRILLE_SEED={seed} QUADRILLE_CASES=1: {details}"),
            );
        }
        statistics
    };
    let statistics = (first..first + cases)
        .into_par_iter()
        .fold(Statistics::default, run)
        .reduce(Statistics::default, Statistics::merge);
    for (what, count) in &statistics.counts {
        println!("{count:>9}  {what}");
    }
    for (sort, example) in &statistics.failures {
        println!("\n{sort}\n{example}");
    }
    assert!(statistics.failures.is_empty());
    statistics
}

impl Statistics {
    pub fn note(&mut self, what: impl Display) {
        self.add(what, 1);
    }

    pub fn add(&mut self, what: impl Display, count: u64) {
        *self.counts.entry(what.to_string()).or_default() += count;
    }

    pub fn count(&self, what: &str) -> u64 {
        self.counts.get(what).copied().unwrap_or(0)
    }

    /// Keeps the cases from becoming all alike unnoticed.
    #[track_caller]
    pub fn assert_share(&self, least: f64, whats: &[&str]) {
        for what in whats {
            let share = self.count(what) as f64 / self.count("cases") as f64;
            assert!(
                share >= least,
                "`{what}` has a share of {share}, below {least}"
            );
        }
    }

    fn keep(&mut self, sort: String, example: String) {
        let kept = self.failures.entry(sort).or_insert_with(|| example.clone());
        if example.len() < kept.len() {
            *kept = example;
        }
    }

    fn merge(mut self, other: Self) -> Self {
        for (what, count) in other.counts {
            self.add(what, count);
        }
        for (sort, example) in other.failures {
            self.keep(sort, example);
        }
        self
    }
}
