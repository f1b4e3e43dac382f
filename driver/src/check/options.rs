//! What a check is asked, and what it answers.

use anyhow::{Error, Result};
use quadrille_check::{Coverage, Policy, Report, Runtime, SweepTrial};

use crate::target::CaseOptions;

/// The default is the whole sweep.
#[derive(Clone, Default)]
pub struct CheckOptions {
    pub case: CaseOptions,
    /// Real counts, instead of all.
    pub counts: Option<Vec<u64>>,
    /// Whether to fail each rank at each step. A `policy` implies it.
    pub faults: bool,
    pub policy: Option<Policy>,
    /// Instead of the one that the file declares.
    pub runtime: Option<Runtime>,
    /// Which part of the sweep, from 0, and of how many.
    pub shard: Option<(usize, usize)>,
    /// Whether to try the sweep without each precondition.
    pub loosens: bool,
}

impl CheckOptions {
    /// The policy to try faults under, if they are to be tried.
    pub(super) fn fault_policy(&self, declared: Option<&str>) -> Result<Option<Policy>> {
        let default = declared.map_or(Ok(Policy::Abort), str::parse);
        Ok(self
            .policy
            .or(self.faults.then_some(default.map_err(Error::msg)?)))
    }
}

#[derive(Default)]
pub struct Checked {
    pub report: Report,
    pub coverage: Coverage,
    /// The coverage in words.
    pub covered: Vec<String>,
    /// The same, where it is one of many.
    pub(super) covered_in_brief: Vec<String>,
    /// For each finding of a sweep, the smallest case that shows it.
    pub counterexamples: Vec<Counterexample>,
    pub remarks: Vec<String>,
}

pub struct Counterexample {
    pub trial: SweepTrial,
    /// Whether the sweep had both the even and the `v` form.
    pub has_two_forms: bool,
    pub faults: Option<Policy>,
}
