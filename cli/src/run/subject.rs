//! What is to be run, and the check that it must pass first.

use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use quadrille_check::{Report, Verdict, Verified, check_msccl, verify};
use quadrille_exec::Call;
use quadrille_schedule::{
    BuildError, Case, Choice, Collective, Layout, Lengths, Placement, Schedule, msccl,
};

use super::measure::PLACEMENTS;
use super::reference::Problem;
use super::{Args, points};
use crate::script::placements;
use crate::target::{Script, Target};

pub enum Subject {
    Script(Box<Script>),
    Msccl(msccl::File),
    /// `COLLECTIVE/auto`, which the communicator selects and checks for each size.
    Auto(Collective),
    /// `COLLECTIVE/nccl`.
    Builtin(Collective),
}

/// One row of the table.
pub struct Trial {
    pub problem: Problem,
    /// Out of place and in place, where the schedule has them.
    pub calls: [Option<Call>; 2],
}

/// The report of a check that failed.
pub type Checked<T> = Result<T, Report>;

type Schedules = [Option<Arc<Verified>>; 2];

impl Subject {
    pub fn open(args: &Args) -> Result<Self> {
        let name = &args.target.algorithm;
        if let Some((collective, kind @ ("auto" | "nccl"))) = name.split_once('/') {
            ensure!(
                args.target.params.is_empty(),
                "`{name}` has no parameters to set"
            );
            return Ok(match kind {
                "auto" => Self::Auto(collective.parse()?),
                _ => Self::Builtin(collective.parse()?),
            });
        }
        Ok(match args.target.load()? {
            Target::Script(script) => Self::Script(script),
            Target::Msccl(file) => Self::Msccl(file),
        })
    }

    /// The number of ranks, if the schedule is for only one.
    pub fn ranks(&self) -> Option<u32> {
        match self {
            Self::Msccl(file) => Some(file.ranks()),
            _ => self.stored().map(Case::ranks),
        }
    }

    pub fn stored_layout(&self) -> Option<Layout> {
        self.stored().map(|case| case.layout.clone())
    }

    fn stored(&self) -> Option<&Case> {
        match self {
            Self::Script(script) => script.stored.as_ref(),
            _ => None,
        }
    }

    /// Checks the schedule for every row. `local_ranks` of the ranks are on this host. Of all the
    /// processes of a job, only one `speaks`.
    pub fn trials(
        &self,
        args: &Args,
        layout: &Layout,
        local_ranks: u32,
        speaks: bool,
    ) -> Result<Checked<Vec<Trial>>> {
        let case = self.case(args, layout)?;
        let (case, general) = match self {
            Self::Msccl(file) => match of_file(file, args)? {
                Ok(schedules) => (case_of(&schedules, case), Some(schedules)),
                Err(report) => return Ok(Err(report)),
            },
            Self::Script(script) => match of_script(script, &case, args) {
                Err(BuildError::NeedsCounts) => (script.with_granule(case), None),
                checked => match checked? {
                    Ok(schedules) => (case_of(&schedules, case), Some(schedules)),
                    Err(report) => return Ok(Err(report)),
                },
            },
            Self::Auto(_) => match crate::selection::refusal(&args.target, &case)? {
                Some(report) => return Ok(Err(report)),
                None => (case, None),
            },
            Self::Builtin(_) => (case, None),
        };
        let mut trials = Vec::new();
        for problem in points::problems(args, &case, local_ranks, speaks)? {
            let call = Call::new(case.collective, problem.counts.clone());
            let call = call.op(problem.op).root(problem.root);
            let using = |schedules: Schedules| schedules.map(|it| Some(call.clone().schedule(it?)));
            let calls = match (self, &general) {
                (_, Some(schedules)) => using(schedules.clone()),
                (Self::Script(script), None) => {
                    let lengths = Lengths::Exact(problem.counts.clone());
                    match of_script(
                        script,
                        &Case {
                            lengths,
                            ..case.clone()
                        },
                        args,
                    )? {
                        Ok(schedules) => using(schedules),
                        Err(report) => return Ok(Err(report)),
                    }
                }
                _ => self.named_calls(&call, case.collective, args),
            };
            ensure!(
                calls.iter().any(Option::is_some),
                "{} has no in-place form",
                args.target.algorithm
            );
            trials.push(Trial { problem, calls });
        }
        Ok(Ok(trials))
    }

    fn case(&self, args: &Args, layout: &Layout) -> Result<Case> {
        let collective = match self {
            Self::Script(script) => script.collective(args.collective)?,
            Self::Msccl(file) => file.collective(),
            Self::Auto(collective) | Self::Builtin(collective) => *collective,
        };
        let (name, ranks) = (&args.target.algorithm, layout.ranks());
        if let Some(other) = args.collective.filter(|&wanted| wanted != collective) {
            bail!("{name} is for {collective}, not {other}");
        }
        if let Some(fixed) = self.ranks().filter(|&fixed| fixed != ranks) {
            bail!("{name} is for {fixed} ranks, not {ranks}");
        }
        let root = args
            .target
            .root()
            .or(self.stored().map(|case| case.root))
            .filter(|_| collective.has_root())
            .unwrap_or_default();
        ensure!(
            root.0 < ranks,
            "root {root} is not one of the {ranks} ranks"
        );
        let mut case = Case {
            root,
            ..Case::new(collective, layout.clone())
        };
        if let Some(Lengths::Exact(counts)) = self.stored().map(|case| &case.lengths) {
            case.lengths = Lengths::Exact(counts.clone());
        }
        Ok(case)
    }

    fn named_calls(&self, call: &Call, collective: Collective, args: &Args) -> [Option<Call>; 2] {
        let builtin = matches!(self, Self::Builtin(_));
        PLACEMENTS.map(|placement| {
            // NCCL's own alltoall cannot work in place.
            let lacking =
                builtin && collective == Collective::Alltoall && placement == Placement::InPlace;
            let named = || {
                call.clone()
                    .algorithm(Choice::named(&args.target.algorithm))
            };
            (is_wanted(args, collective, placement) && !lacking).then(named)
        })
    }
}

fn is_wanted(args: &Args, collective: Collective, placement: Placement) -> bool {
    placements(collective, args.target.placement()).any(|wanted| wanted == placement)
}

/// A schedule may need a divisible count, and then its own case says so.
fn case_of(schedules: &Schedules, asked: Case) -> Case {
    let first = schedules.iter().flatten().next();
    first.map_or(asked, |verified| verified.case().clone())
}

fn of_script(script: &Script, case: &Case, args: &Args) -> Result<Checked<Schedules>, BuildError> {
    Ok(verify_all(
        &script.schedules(case, args.target.placement())?,
    ))
}

fn of_file(file: &msccl::File, args: &Args) -> Result<Checked<Schedules>> {
    let mut checked = check_msccl(file, args.target.root())?;
    if checked.report.verdict() != Verdict::Ok {
        return Ok(Err(checked.report));
    }
    checked
        .schedules
        .retain(|it| is_wanted(args, file.collective(), it.case().placement));
    Ok(verify_all(&checked.schedules))
}

fn verify_all(schedules: &[Schedule]) -> Checked<Schedules> {
    let mut verified = [None, None];
    for schedule in schedules {
        let in_place = schedule.case().placement == Placement::InPlace;
        verified[usize::from(in_place)] = Some(Arc::new(verify(schedule)?));
    }
    Ok(verified)
}
