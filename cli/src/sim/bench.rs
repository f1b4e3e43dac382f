//! Checks and times one subject at many sizes.

use quadrille_algos::Library;
use quadrille_check::{Finding, Report, Verdict, check_msccl};
use quadrille_schedule::{BuildError, Case, Collective, Counts, Placement, Rank, Schedule};
use quadrille_timing::nccl::{Model, Pattern, Pins};
use quadrille_timing::{Options, Size, Timer};
use quadrille_topo::{Scenario, Topology};
use rayon::prelude::*;

use super::point::Point;
use super::subject::{Source, Subject};
use super::vet::{self, Checked};
use crate::selection::inlined_ops;
use crate::sizes;

/// Sizes are of floats, as in nccl-tests.
pub const ELEMENT_BYTES: u64 = 4;
/// An algorithm that was not asked for by name is left out above this: a ring of 1,024 ranks fits.
pub(super) const UNNAMED_OPS_MAX: usize = 1 << 23;
/// Bounds the memory of the sizes that are timed side by side.
const OPS_IN_FLIGHT_MAX: usize = 1 << 25;

/// What all subjects are timed on.
pub struct Bench<'a> {
    pub library: &'a Library,
    pub topology: &'a Topology,
    /// How the job lies on it, and what is broken.
    pub scenario: &'a Scenario,
    pub options: Options,
    /// Without one, rank 0, or the root that a file implies.
    pub root: Option<Rank>,
    /// Without one, out of place unless only in place will do.
    pub placement: Option<Placement>,
    /// Whether even the library's largest schedules are checked in full.
    pub checks_all: bool,
}

pub struct Timed {
    /// One for each size, unless the subject cannot serve that size.
    pub points: Vec<Option<Point>>,
    pub placement: Placement,
    pub checked: Checked,
    pub warnings: Vec<Finding>,
    pub notes: Vec<String>,
}

/// Why there is no time.
pub enum Refusal {
    /// Its preconditions fail, or it is too large.
    Unfit(String),
    /// The check found a fault, or could not decide.
    Wrong(Report),
    Invalid(anyhow::Error),
}

impl Bench<'_> {
    /// `sizes` must rise.
    pub fn time(&self, subject: &Subject, sizes: &[u64]) -> Result<Timed, Refusal> {
        let mut timed = Timed {
            points: Vec::new(),
            placement: self.placement.unwrap_or(Placement::OutOfPlace),
            checked: Checked::Full,
            warnings: Vec::new(),
            notes: Vec::new(),
        };
        match &subject.source {
            Source::Nccl(pattern, pins) => return self.model(*pattern, pins, sizes, timed),
            Source::Msccl(file) => {
                timed.admit(check_msccl(file, self.root)?.report)?;
                let outside = sizes.iter().filter(|it| !file.bytes().contains(it)).count();
                timed.notes.extend((outside > 0).then(|| format!("{outside} of the sizes are outside its `minBytes` and `maxBytes`, so a runtime would not use it there")));
            }
            Source::Trace(workload) => timed.notes.clone_from(&workload.notes),
            Source::Algorithm(_) => {}
        }
        let mut unfit = None;
        while let Some(&first) = sizes.get(timed.points.len()) {
            let (built, last) = self.build(subject, first);
            let rest = &sizes[timed.points.len()..];
            let served = &rest[..rest.partition_point(|&it| it <= last).max(1)];
            match built.and_then(|it| self.check_and_time(subject, &it, served, &mut timed)) {
                Ok(points) => timed.points.extend(points.into_iter().map(Some)),
                Err(Refusal::Unfit(why)) => {
                    timed.points.extend(served.iter().map(|_| None));
                    unfit.get_or_insert((first, why));
                }
                Err(refusal) => return Err(refusal),
            }
        }
        if timed.points.iter().flatten().any(|it| it.is_coarse) {
            let note = "so many messages meet that links were shared out in steps, which can add a few percent";
            timed.notes.push(note.to_owned());
        }
        match (unfit, timed.points.iter().filter(|it| it.is_none()).count()) {
            (Some((_, why)), missing) if missing == sizes.len() => return Err(Refusal::Unfit(why)),
            (Some((first, why)), missing) => timed.notes.push(format!(
                "not timed at {missing} size(s), first at {}: {why}",
                sizes::name(first as f64)
            )),
            (None, _) => {}
        }
        Ok(timed)
    }

    fn model(
        &self,
        pattern: Pattern,
        pins: &Pins,
        sizes: &[u64],
        mut timed: Timed,
    ) -> Result<Timed, Refusal> {
        let unfit = |error: quadrille_timing::nccl::Error| Refusal::Unfit(error.to_string());
        let model = Model::new(self.topology, pattern).map_err(unfit)?;
        for &bytes in sizes {
            let prediction = model.predict(bytes, pins).map_err(unfit)?;
            timed.points.push(Some(Point::modelled(prediction)));
        }
        let is_moved = pattern
            .collective()
            .is_some_and(|it| self.root_of(it) != Rank(0));
        timed
            .notes
            .extend(is_moved.then(|| "the model's root is rank 0".to_owned()));
        timed.checked = Checked::Model;
        Ok(timed)
    }

    fn check_and_time(
        &self,
        subject: &Subject,
        schedule: &Schedule,
        sizes: &[u64],
        timed: &mut Timed,
    ) -> Result<Vec<Point>, Refusal> {
        if inlined_ops(schedule) > UNNAMED_OPS_MAX && !subject.is_named {
            return Err(too_large(subject));
        }
        let (report, checked) = match &subject.source {
            Source::Algorithm(choice) => vet::of_algorithm(self, choice, schedule),
            Source::Trace(_) => (vet::of_callees(schedule), Checked::Trace),
            _ => (Report::default(), Checked::Full),
        };
        timed.admit(report)?;
        if checked != Checked::Full {
            timed.checked = checked;
        }
        timed.placement = schedule.case().placement;
        if schedule.case().granule() > 1 {
            let (case, parts) = (
                schedule.case(),
                sizes::parts(subject.collective, schedule.case().ranks()),
            );
            let padded = |&bytes: &u64| {
                let count = size(subject, case, bytes).counts.get(0)?;
                Some((bytes, count * parts * ELEMENT_BYTES))
            };
            (timed.notes).extend(sizes::changes("it", sizes.iter().filter_map(padded)));
        }
        let timer = Timer::new(schedule, self.topology, self.options)?;
        let time = |&bytes: &u64| {
            Ok(Point::simulated(
                &timer,
                &timer.time(&size(subject, schedule.case(), bytes))?,
            ))
        };
        let mut points = Vec::new();
        for batch in sizes.chunks((OPS_IN_FLIGHT_MAX / self.timed_ops(schedule).max(1)).max(1)) {
            points.extend(
                batch
                    .par_iter()
                    .map(time)
                    .collect::<Result<Vec<_>, Refusal>>()?,
            );
        }
        Ok(points)
    }

    /// The operations that one simulation goes through.
    pub fn timed_ops(&self, schedule: &Schedule) -> usize {
        inlined_ops(schedule).saturating_mul(self.options.segments as usize)
    }

    /// The call that subjects of this collective serve.
    pub fn case(&self, collective: Collective) -> Case {
        let placement = self.placement.filter(|_| collective.has_in_place_form());
        Case {
            root: self.root_of(collective),
            placement: placement.unwrap_or(Placement::OutOfPlace),
            ..Case::new(collective, self.topology.layout().clone())
        }
    }

    fn root_of(&self, collective: Collective) -> Rank {
        self.root
            .filter(|_| collective.has_root())
            .unwrap_or_default()
    }
}

/// A count that the schedule's chunks do not divide is rounded up, as its caller would have to pad it.
pub fn size(subject: &Subject, case: &Case, bytes: u64) -> Size {
    let parts = sizes::parts(case.collective, case.ranks());
    let (count, element_bytes) = match &subject.source {
        Source::Trace(workload) => (0, workload.element_bytes()),
        _ => (sizes::count(bytes, ELEMENT_BYTES * parts, 1), ELEMENT_BYTES),
    };
    let counts = Counts::Uniform(count.next_multiple_of(case.granule().into()));
    Size {
        counts,
        element_bytes,
    }
}

pub(super) fn too_large(subject: &Subject) -> Refusal {
    Refusal::Unfit(format!(
        "`{}` has over {UNNAMED_OPS_MAX} operations here, so it is timed only if named",
        subject.name
    ))
}

impl Timed {
    fn admit(&mut self, report: Report) -> Result<(), Refusal> {
        if report.verdict() != Verdict::Ok {
            return Err(Refusal::Wrong(report));
        }
        for warning in report.findings {
            if !self.warnings.iter().any(|known| known.is_like(&warning)) {
                self.warnings.push(warning);
            }
        }
        Ok(())
    }
}

impl From<BuildError> for Refusal {
    fn from(error: BuildError) -> Self {
        match error {
            BuildError::Precondition(why) | BuildError::TooLarge(why) => Self::Unfit(why),
            error => Self::Invalid(error.into()),
        }
    }
}

impl From<quadrille_timing::Error> for Refusal {
    fn from(error: quadrille_timing::Error) -> Self {
        match error {
            quadrille_timing::Error::Faulty(report) => Self::Wrong(report),
            // A file that is stuck at a size that it declares has failed its check already.
            error => Self::Unfit(error.to_string()),
        }
    }
}
