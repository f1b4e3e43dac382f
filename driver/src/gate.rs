//! What a schedule must pass before a command uses it.

use anyhow::{Result, ensure};
use quadrille_check::{
    Report, Runtime, Verdict, Verified, check, check_msccl, check_order, verify,
};
use quadrille_schedule::{Case, Collective, Layout, Rank, Schedule};

use crate::target::{CaseOptions, Target, TargetSource};

/// The ranks of a job for which no number is given.
pub const DEFAULT_RANKS: u32 = 4;

/// Where the commands differ. All check the schedule itself.
#[derive(Clone, Copy)]
pub struct Gate {
    /// The form that is run or written is checked too.
    lowers: bool,
    /// Calls across groups must keep the order that NCCL or MPI asks for. Our executor needs no such
    /// order, since it puts all calls into global rounds itself.
    checks_order: bool,
    /// Where a collective has no root, one may still be given, as it may to nccl-tests.
    ignores_root: bool,
}

#[rustfmt::skip]
impl Gate {
    pub const CHECK:  Self = Self { lowers: false, checks_order: true,  ignores_root: false };
    pub const EXPORT: Self = Self { lowers: true,  checks_order: true,  ignores_root: false };
    pub const RUN:    Self = Self { lowers: true,  checks_order: false, ignores_root: true };
    pub const SIM:    Self = Self { lowers: false, checks_order: true,  ignores_root: true };
    pub const TUNE:   Self = Self { lowers: false, checks_order: false, ignores_root: true };
}

/// Ends a command whose schedule did not pass.
#[derive(Debug, thiserror::Error)]
#[error("{name} did not pass the check")]
pub struct FailedCheck {
    pub name: String,
    pub report: Report,
}

/// The warnings, if the `report` on what has this `name` holds nothing worse.
pub(crate) fn passed(name: impl ToString, report: Report) -> Result<Report> {
    let (name, is_ok) = (name.to_string(), report.verdict() == Verdict::Ok);
    ensure!(is_ok, FailedCheck { name, report });
    Ok(report)
}

impl Gate {
    pub fn root(self, given: Option<Rank>, collective: Collective) -> Result<Option<Rank>> {
        let is_unused = given.is_some_and(|root| root.0 > 0) && !collective.has_root();
        ensure!(
            !is_unused || self.ignores_root,
            "--root does not apply: {collective} has no root"
        );
        Ok(given.filter(|_| collective.has_root()))
    }

    /// The one case that the options choose on this layout.
    pub fn case(self, target: &Target, options: &CaseOptions, layout: Layout) -> Result<Case> {
        target.check_ranks(&layout)?;
        let (collective, ranks) = (target.collective(options.collective)?, layout.ranks());
        let given = options.root.or(target.stored().map(|case| case.root));
        let root = self.root(given, collective)?.unwrap_or_default();
        ensure!(
            root.0 < ranks,
            "root {root} is not one of the {ranks} ranks"
        );
        Ok(Case {
            root,
            ..Case::new(collective, layout)
        })
    }

    /// What is wrong with a schedule, and for a gate that lowers, the schedule if it passed.
    pub fn check(self, schedule: &Schedule, runtime: Runtime) -> (Report, Option<Verified>) {
        let (mut report, verified) = match self.lowers.then(|| verify(schedule)) {
            Some(Ok(verified)) => (Report::default(), Some(verified)),
            Some(Err(report)) => (report, None),
            None => (check(schedule), None),
        };
        if self.checks_order && report.verdict() == Verdict::Ok {
            report.merge(check_order(schedule, runtime));
        }
        (report, verified)
    }

    /// The target's schedules for `case` in the wanted placements, with the warnings. The error is a
    /// [`FailedCheck`] if one is wrong.
    pub fn admit(
        self,
        target: &Target,
        case: &Case,
        options: &CaseOptions,
    ) -> Result<(Vec<Verified>, Report)> {
        let (schedules, mut report, runtime) = match &target.source {
            TargetSource::Msccl(file) => {
                let checked = check_msccl(file, options.root)?;
                (checked.schedules, checked.report, Runtime::Mpi)
            }
            _ => {
                let script = target.script()?;
                let schedules = script.schedules(case, options.placement)?;
                (schedules, Report::default(), script.runtime())
            }
        };
        let mut admitted = Vec::new();
        if report.verdict() == Verdict::Ok {
            for schedule in &schedules {
                let (found, verified) = self.check(schedule, runtime);
                report.merge(found);
                admitted.extend(verified);
            }
        }
        let name = &target.name;
        let report = passed(name, report)?;
        ensure!(!admitted.is_empty(), "{name} has no in-place form");
        Ok((admitted, report))
    }
}
