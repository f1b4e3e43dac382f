//! Checks an algorithm in many cases, smallest first.

mod cache;
mod cases;
mod conditions;
mod coverage;
mod layouts;
mod levels;

use std::sync::atomic::{AtomicUsize, Ordering};

use itertools::Itertools;
use quadrille_schedule::{
    BuildError, Case, Catalog, Choice, Collective, Counts, Draft, Layout, Lengths, Param,
    Placement, Rank, Schedule,
};
use rayon::prelude::*;

use crate::check::{aliasing, check_reusing};
use crate::faults::check_survivors;
use crate::{Policy, Report, Runtime, Verdict};
use cache::Cache;
use cases::Stage;
use conditions::Condition;
pub use conditions::missing_precondition;
pub use coverage::Coverage;
pub use levels::holds_nodes;

/// The sets of parameters, and the further levels, that one sweep varies.
const PARAMETER_SETS_MAX: usize = 1 << 16;
const LEVELS_MAX: usize = 16;
/// Only so many cases are held at once, however many there are.
const BATCH_CASES: usize = 4096;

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

/// What a sweep found.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Outcome {
    /// The errors of the smallest failing case, after each warning from its smallest case.
    pub report: Report,
    /// For each finding, the case that shows it.
    pub trials: Vec<Trial>,
    /// What was checked.
    pub coverage: Coverage,
}

/// One algorithm in one case.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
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

    fn check_limits(&self) -> Result<(), BuildError> {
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

/// Runs `sweep` up to its first failing case. `progress` is told each number of ranks as it begins.
pub fn sweep(
    catalog: &dyn Catalog,
    sweep: &Sweep,
    progress: &dyn Fn(u32),
) -> Result<Outcome, BuildError> {
    sweep.check_limits()?;
    Sweeper {
        catalog: Cache::new(catalog),
        sweep,
        condition: None,
    }
    .run(u32::MAX, progress)
}

struct Sweeper<'a> {
    catalog: Cache<'a>,
    sweep: &'a Sweep,
    /// A precondition to try, besides the algorithm's own.
    condition: Option<&'a Condition>,
}

/// What came of one choice, layout and root, in each placement and for all counts.
#[derive(Default)]
struct Tried {
    reports: Vec<(Trial, Report)>,
    coverage: Coverage,
    /// Whether some case had data, or was asked for without any.
    is_telling: bool,
    /// Why a case was excluded.
    refusal: Option<String>,
}

/// What a sweep has seen so far.
#[derive(Default)]
struct Tally {
    outcome: Outcome,
    /// Whether any case was telling.
    any_met: bool,
    /// Why the first case was excluded.
    refusal: Option<String>,
    /// The trials before those at hand, by which cases are dealt to shards.
    numbered: usize,
}

impl Sweeper<'_> {
    fn run(&self, ranks_max: u32, progress: &dyn Fn(u32)) -> Result<Outcome, BuildError> {
        let (mut tally, stages) = (Tally::default(), cases::stages(self.sweep));
        for stage in stages.iter().filter(|stage| stage.ranks <= ranks_max) {
            progress(stage.ranks);
            let (first, mut any_checked) = (stage.first_layout(self.sweep)?, false);
            for bases in &stage.trials(self.sweep, &first).chunks(BATCH_CASES) {
                any_checked |= self.try_layouts(stage, &bases.collect_vec(), &mut tally)?;
                if tally.fails() {
                    return Ok(tally.outcome);
                }
            }
            if stage.named.is_some() && !any_checked {
                (tally.outcome.coverage.named_but_excluded).insert(stage.ranks);
            }
        }
        let mut outcome = tally.outcome;
        if !tally.any_met {
            let (what, which) = match outcome.coverage.cases {
                0 => ("nothing was", "no"),
                _ => ("only empty buffers were", "no other"),
            };
            let why = tally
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
        stage: &Stage<'_>,
        bases: &[Trial],
        tally: &mut Tally,
    ) -> Result<bool, BuildError> {
        let (first, numbered) = (&bases[0].case.layout, tally.numbered);
        let (shard, shards) = self.sweep.shard;
        let is_ours = |base, layout| (numbered + base + layout) % shards.max(1) == shard;
        tally.numbered += bases.len();
        // The first layout shows whether the others can differ from it, so every shard tries it.
        let firsts = self.try_all(bases.iter().map(|base| (base, first)).collect())?;
        let varied = firsts.iter().positions(|it| it.coverage.reads_layout);
        let varied = varied.collect_vec();
        let mut any_checked = false;
        for (base, tried) in firsts.into_iter().enumerate() {
            any_checked |= tried.coverage.cases > 0;
            tally.any_met |= tried.is_telling;
            if is_ours(base, 0) || tried.fails() {
                tally.add(tried);
            }
        }
        if varied.is_empty() || tally.fails() {
            return Ok(any_checked);
        }
        let layouts = stage.other_layouts(self.sweep, first);
        if !layouts.has_all_levels {
            (tally.outcome.coverage.levels_sampled_from).get_or_insert(stage.ranks);
        }
        let others = itertools::iproduct!(layouts.list.iter().zip(1..), varied)
            .filter(|&((_, number), base)| is_ours(base, number))
            .map(|((layout, _), base)| (&bases[base], layout));
        for batch in &others.chunks(BATCH_CASES) {
            for tried in self.try_all(batch.collect())? {
                any_checked |= tried.coverage.cases > 0;
                tally.add(tried);
            }
            if tally.fails() {
                break;
            }
        }
        Ok(any_checked)
    }

    /// Tries each in parallel, and returns the results up to the first that fails.
    fn try_all(&self, work: Vec<(&Trial, &Layout)>) -> Result<Vec<Tried>, BuildError> {
        let first_failed = AtomicUsize::new(usize::MAX);
        let attempt = |(index, &(base, layout)): (usize, &(&Trial, &Layout))| {
            (index < first_failed.load(Ordering::Relaxed)).then(|| {
                let tried = self.try_counts(
                    &base.choice,
                    Case {
                        layout: layout.clone(),
                        ..base.case.clone()
                    },
                );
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

    fn try_counts(&self, choice: &Choice, case: Case) -> Result<Tried, BuildError> {
        let mut tried = Tried::default();
        match self.try_placements(choice, &case, &mut tried) {
            Err(BuildError::NeedsCounts) => {
                let bounds = cases::counts_round(&self.sweep.byte_bounds, &case);
                for counts in cases::awkward_counts(&case).into_iter().chain(bounds) {
                    self.try_placements(
                        choice,
                        &Case {
                            lengths: Lengths::Exact(counts),
                            ..case.clone()
                        },
                        &mut tried,
                    )?;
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
            let case = Case {
                placement,
                ..case.clone()
            };
            if let Some(unmet) = self.condition.filter(|condition| !(condition.holds)(&case)) {
                tried.coverage.reads_layout |= unmet.reads_layout;
                continue;
            }
            let reused = shared.take().and_then(|draft| draft.placed(placement));
            let draft = match reused.map_or_else(|| self.catalog.inner().draft(choice, &case), Ok) {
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
            tried.is_telling |= self.sweep.counts.is_some() || !is_empty(&case);
            let report = self.judge(choice, &schedule, passed.as_ref());
            passed = (report == Report::default()).then_some(schedule);
            if report != Report::default() {
                tried.reports.push((
                    Trial {
                        choice: choice.clone(),
                        case,
                    },
                    report,
                ));
            }
        }
        Ok(())
    }

    /// `passed` is the same algorithm in the other placement, if that had no finding.
    fn judge(&self, choice: &Choice, schedule: &Schedule, passed: Option<&Schedule>) -> Report {
        let mut report =
            match passed.is_some_and(|passed| aliasing::changes_nothing(passed, schedule)) {
                true => Report::default(),
                false => check_reusing(schedule, &|callee| self.catalog.check(callee)),
            };
        if report.verdict() == Verdict::Ok {
            report.merge(crate::check_order(schedule, self.sweep.runtime));
        }
        if let Some(policy) = self
            .sweep
            .faults
            .filter(|_| report.verdict() == Verdict::Ok)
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

impl Tally {
    fn add(&mut self, tried: Tried) {
        self.refusal = self.refusal.take().or(tried.refusal);
        self.any_met |= tried.is_telling;
        self.outcome.coverage.add(tried.coverage);
        for (trial, report) in tried.reports {
            self.outcome.add(&trial, report);
        }
    }

    fn fails(&self) -> bool {
        self.outcome.report.verdict() == Verdict::Fail
    }
}

impl Outcome {
    fn add(&mut self, trial: &Trial, report: Report) {
        self.report.merge(report);
        self.trials
            .resize(self.report.findings.len(), trial.clone());
    }
}
