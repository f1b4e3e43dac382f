//! Checks an algorithm in many cases, smallest first.

mod cache;
mod cases;
mod conditions;
mod coverage;
mod layouts;
mod levels;
mod spec;

use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use quadrille_schedule::{BuildError, Case, Catalog, Choice, Draft, Layout, Lengths, Schedule};
use rayon::prelude::*;

use crate::check::{aliasing, check_reusing};
use crate::faults::check_survivors;
use crate::{Policy, Report, Verdict};
use cache::Cache;
use cases::SweepStage;
use conditions::{CONDITIONS, SuggestedCondition};
pub use coverage::Coverage;
use layouts::EXHAUSTIVE_RANKS;
pub use levels::holds_nodes;
pub use spec::{Sweep, SweepTrial};

/// Only so many cases are held at once, however many there are.
const BATCH_CASES: usize = 4096;

/// What a sweep found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct SweepOutcome {
    /// The errors of the smallest failing case, after each warning from its smallest case.
    pub report: Report,
    /// For each finding, the case that shows it.
    pub trials: Vec<SweepTrial>,
    /// What was checked.
    pub coverage: Coverage,
}

/// Runs `sweep` up to its first failing case. `progress` is told each number of ranks as it begins.
pub fn sweep(
    catalog: &dyn Catalog,
    sweep: &Sweep,
    progress: &dyn Fn(u32),
) -> Result<SweepOutcome, BuildError> {
    sweep.check_limits()?;
    Sweeper::new(catalog, sweep, None).run(u32::MAX, progress)
}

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
            let sweeper = Sweeper::new(catalog, sweep, Some(condition));
            let outcome = sweeper.run(EXHAUSTIVE_RANKS, &|_| {}).ok()?;
            let &largest = outcome.coverage.rank_counts.last()?;
            let is_conclusive = largest > 2 && largest >= failing.ranks();
            (outcome.report.verdict() == Verdict::Ok && is_conclusive)
                .then_some((condition.name, outcome.coverage.cases))
        })
}

struct Sweeper<'a> {
    catalog: Cache<'a>,
    sweep: &'a Sweep,
    /// A precondition to try, besides the algorithm's own.
    condition: Option<&'a SuggestedCondition>,
}

/// What came of one choice, layout and root, in each placement and for all counts.
#[derive(Default)]
struct Tried {
    reports: Vec<(SweepTrial, Report)>,
    coverage: Coverage,
    /// Whether some case had data, or was asked for without any.
    is_conclusive: bool,
    /// Why a case was excluded.
    refusal: Option<String>,
}

/// What a sweep has seen so far.
#[derive(Default)]
struct SweepState {
    outcome: SweepOutcome,
    /// Whether any case was conclusive.
    any_met: bool,
    /// Why the first case was excluded.
    refusal: Option<String>,
    /// The trials before those at hand, by which cases are dealt to shards.
    numbered: usize,
}

impl<'a> Sweeper<'a> {
    fn new(
        catalog: &'a dyn Catalog,
        sweep: &'a Sweep,
        condition: Option<&'a SuggestedCondition>,
    ) -> Self {
        Self {
            catalog: Cache::new(catalog),
            sweep,
            condition,
        }
    }

    fn run(&self, ranks_max: u32, progress: &dyn Fn(u32)) -> Result<SweepOutcome, BuildError> {
        let (mut state, stages) = (SweepState::default(), cases::stages(self.sweep));
        for stage in stages.iter().filter(|stage| stage.ranks <= ranks_max) {
            progress(stage.ranks);
            let (first, mut any_checked) = (stage.first_layout(self.sweep)?, false);
            for bases in &stage.trials(self.sweep, &first).chunks(BATCH_CASES) {
                any_checked |= self.try_layouts(stage, &bases.collect_vec(), &mut state)?;
                if state.fails() {
                    return Ok(state.outcome);
                }
            }
            if stage.named.is_some() && !any_checked {
                (state.outcome.coverage.named_but_excluded).insert(stage.ranks);
            }
        }
        let mut outcome = state.outcome;
        if !state.any_met {
            let (what, which) = match outcome.coverage.cases {
                0 => ("nothing was", "no"),
                _ => ("only empty buffers were", "no other"),
            };
            let why = state
                .refusal
                .map_or(String::new(), |why| format!(": {why}"));
            outcome.report.undecided.push(format!(
                "{what} checked, because {which} case met the preconditions{why}"
            ));
        }
        Ok(outcome)
    }

    /// Tries `bases`, which are in the stage's first layout, in all its layouts. Says whether any
    /// met the preconditions.
    fn try_layouts(
        &self,
        stage: &SweepStage<'_>,
        bases: &[SweepTrial],
        state: &mut SweepState,
    ) -> Result<bool, BuildError> {
        let (first, numbered) = (&bases[0].case.layout, state.numbered);
        let (shard, shards) = self.sweep.shard;
        let is_ours = |base, layout| (numbered + base + layout) % shards.max(1) == shard;
        state.numbered += bases.len();
        // The first layout shows whether the others can differ from it, so every shard tries it.
        let firsts = self.try_all(bases.iter().map(|base| (base, first)).collect())?;
        let varied = firsts.iter().positions(|it| it.coverage.reads_layout);
        let varied = varied.collect_vec();
        let mut any_checked = false;
        for (base, tried) in firsts.into_iter().enumerate() {
            any_checked |= tried.coverage.cases > 0;
            state.any_met |= tried.is_conclusive;
            if is_ours(base, 0) || tried.fails() {
                state.add(tried);
            }
        }
        if varied.is_empty() || state.fails() {
            return Ok(any_checked);
        }
        let layouts = stage.other_layouts(self.sweep, first);
        if !layouts.has_all_levels {
            let ranks = stage.ranks.min(layouts::EXHAUSTIVE_LEVELS_RANKS + 1);
            (state.outcome.coverage.levels_sampled_from).get_or_insert(ranks);
        }
        let others = itertools::iproduct!(layouts.list.iter().zip(1..), varied)
            .filter(|&((_, number), base)| is_ours(base, number))
            .map(|((layout, _), base)| (&bases[base], layout));
        for batch in &others.chunks(BATCH_CASES) {
            for tried in self.try_all(batch.collect())? {
                any_checked |= tried.coverage.cases > 0;
                state.add(tried);
            }
            if state.fails() {
                break;
            }
        }
        Ok(any_checked)
    }

    /// Tries each in parallel, and returns the results up to the first that fails.
    fn try_all(&self, work: Vec<(&SweepTrial, &Layout)>) -> Result<Vec<Tried>, BuildError> {
        let first_failed = AtomicUsize::new(usize::MAX);
        let attempt = |(index, &(base, layout)): (usize, &(&SweepTrial, &Layout))| {
            (index < first_failed.load(Ordering::Relaxed)).then(|| {
                let tried = self.try_counts(&base.choice, base.case.with_layout(layout));
                if tried.as_ref().map_or(true, Tried::fails) {
                    first_failed.fetch_min(index, Ordering::Relaxed);
                }
                tried
            })
        };
        let results: Vec<_> = work
            .par_iter()
            .enumerate()
            .with_max_len(16)
            .map(attempt)
            .collect();
        results
            .into_iter()
            .take(first_failed.into_inner().saturating_add(1))
            .flatten()
            .collect()
    }

    fn try_counts(&self, choice: &Choice, mut case: Case) -> Result<Tried, BuildError> {
        let mut tried = Tried::default();
        match self.try_placements(choice, &case, &mut tried) {
            Err(BuildError::NeedsCounts) => {
                let bounds = cases::counts_round(&self.sweep.byte_bounds, &case);
                for counts in cases::awkward_counts(&case).into_iter().chain(bounds) {
                    case.lengths = Lengths::Exact(counts);
                    self.try_placements(choice, &case, &mut tried)?;
                    if tried.fails() {
                        break;
                    }
                }
            }
            result => result?,
        }
        Ok(tried)
    }

    fn try_placements(
        &self,
        choice: &Choice,
        case: &Case,
        tried: &mut Tried,
    ) -> Result<(), BuildError> {
        let mut shared: Option<Draft> = None;
        let mut passed: Option<Schedule> = None;
        for placement in cases::placements(self.sweep, case.collective) {
            let case = case.with_placement(placement);
            if let Some(unmet) = self.condition.filter(|condition| !(condition.holds)(&case)) {
                tried.coverage.reads_layout |= unmet.reads_layout;
                continue;
            }
            let reused = shared.take().and_then(|draft| draft.placed(placement));
            let draft = match reused.map_or_else(|| self.catalog.inner.draft(choice, &case), Ok) {
                Err(BuildError::Precondition(why)) => {
                    tried.coverage.excluded += 1;
                    tried.coverage.reads_layout |=
                        self.catalog.precondition_reads(choice, &case)?.layout;
                    tried.refusal.get_or_insert(why);
                    continue;
                }
                draft => shared.insert(draft?),
            };
            let schedule = draft.link(&self.catalog)?;
            tried.coverage.count(&schedule);
            tried.is_conclusive |= self.sweep.counts.is_some() || !is_empty(&case);
            let report = self.check_case(choice, &schedule, passed.as_ref());
            passed = (report == Report::default()).then_some(schedule);
            if report != Report::default() {
                let choice = choice.clone();
                tried.reports.push((SweepTrial { choice, case }, report));
            }
        }
        Ok(())
    }

    /// `passed` is the same algorithm in the other placement, if that had no finding.
    fn check_case(
        &self,
        choice: &Choice,
        schedule: &Schedule,
        passed: Option<&Schedule>,
    ) -> Report {
        let mut report =
            match passed.is_some_and(|passed| aliasing::changes_nothing(passed, schedule)) {
                true => Report::default(),
                false => check_reusing(schedule, &|callee| self.catalog.check(callee)),
            };
        if report.verdict() == Verdict::Ok {
            report.merge(crate::check_order(schedule, self.sweep.runtime));
        }
        if let Some(policy) = self.sweep.faults
            && report.verdict() == Verdict::Ok
        {
            report.merge(crate::check_faults(schedule, policy));
            if policy == Policy::Shrink {
                let check = |retry: &Schedule| self.catalog.check(retry);
                report.merge(check_survivors(&self.catalog, choice, schedule, &check));
            }
        }
        report
    }
}

fn is_empty(case: &Case) -> bool {
    matches!(&case.lengths, Lengths::Exact(counts) if (0..case.count_total()).all(|index| counts.get(index) == Some(0)))
}

impl Tried {
    fn fails(&self) -> bool {
        self.reports
            .iter()
            .any(|(_, report)| report.verdict() == Verdict::Fail)
    }
}

impl SweepState {
    fn add(&mut self, tried: Tried) {
        self.refusal = self.refusal.take().or(tried.refusal);
        self.any_met |= tried.is_conclusive;
        self.outcome.coverage.add(tried.coverage);
        for (trial, report) in tried.reports {
            let outcome = &mut self.outcome;
            outcome.report.merge(report);
            outcome.trials.resize(outcome.report.findings.len(), trial);
        }
    }

    fn fails(&self) -> bool {
        self.outcome.report.verdict() == Verdict::Fail
    }
}
