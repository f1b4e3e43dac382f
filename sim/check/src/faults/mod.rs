//! Fails each rank at each step, and works out what becomes of the others.

mod describe;
mod model;
mod overwrite;
mod retry;
mod run;
mod taint;
#[cfg(test)]
mod tests;
mod timeline;

use quadrille_schedule::{Schedule, lower};
use rayon::prelude::*;

use crate::Report;
use crate::check::check_callees;
use crate::scan::has_lanes;
use describe::FaultCounts;
pub use model::{FaultMode, InjectedFault, Policy, RankOutcome};
pub(crate) use retry::check_survivors;
use run::FaultRun;
use timeline::Timeline;

/// Events that may be replayed for one schedule, over all its faults.
const EVENTS_MAX: u64 = 1 << 26;

/// Each rank's outcome, for a `schedule` that passes [`check`](crate::check).
///
/// Empty if a rank has several lanes (lower it first), or if the fault cannot strike that operation.
pub fn rank_outcomes(
    schedule: &Schedule,
    policy: Policy,
    fault: InjectedFault,
) -> Vec<RankOutcome> {
    match Timeline::new(schedule) {
        Ok(timeline) if timeline.steps().any(|at| at == fault.at) => {
            inject(&timeline, policy, fault).outcomes
        }
        _ => Vec::new(),
    }
}

/// The hangs and wrong successes that one fault can cause in a `schedule` that passes
/// [`check`](crate::check), or in its sub-collectives.
///
/// Under [`Policy::Abort`] no schedule has any: that rests on the abort protocol alone.
pub fn check_faults(schedule: &Schedule, policy: Policy) -> Report {
    check_within(schedule, policy, EVENTS_MAX)
}

fn inject<'a>(timeline: &'a Timeline<'a>, policy: Policy, fault: InjectedFault) -> FaultRun<'a> {
    let mut run = FaultRun::new(timeline, policy, fault);
    match policy {
        Policy::Return => taint::mark_corrupt(&mut run),
        // Garbage arises only on marked ranks, and whatever carries it carries the mark too.
        Policy::Mark => {}
        Policy::Abort => run.abort(),
        Policy::Shrink => run.retry(),
    }
    run
}

fn check_within(schedule: &Schedule, policy: Policy, events_max: u64) -> Report {
    if policy == Policy::Abort {
        return Report::default();
    }
    let is_imported = schedule.spec().is_imported();
    let tried = match is_imported || has_lanes(schedule) {
        true => lower(schedule)
            .map_err(|error| error.to_string())
            .and_then(|lowered| try_each(&lowered, policy, events_max)),
        false => try_each(schedule, policy, events_max),
    };
    let mut report = tried.unwrap_or_else(|why| Report {
        undecided: vec![format!("no fault was tried: {why}")],
        ..Report::default()
    });
    if policy == Policy::Shrink && is_imported {
        report.findings.extend(retry::fixed_size(schedule.case()));
    }
    // A retry repeats the outermost call, so only the caller's buffers matter to it.
    if policy != Policy::Shrink {
        let known = Vec::from_iter(report.findings.iter().map(|finding| finding.kind));
        let check = |callee: &Schedule| {
            let mut found = check_within(callee, policy, events_max);
            found
                .findings
                .retain(|finding| !known.contains(&finding.kind));
            found
        };
        check_callees(schedule, &check, &mut report);
    }
    report
}

fn try_each(schedule: &Schedule, policy: Policy, events_max: u64) -> Result<Report, String> {
    if policy == Policy::Shrink && !overwrite::overwrites_input(schedule)? {
        return Ok(Report::default());
    }
    let timeline = Timeline::new(schedule)?;
    let total = 2 * timeline.steps().count();
    let affordable = (events_max / timeline.cost()).max(1) as usize;
    let faults: Vec<InjectedFault> = [FaultMode::Error, FaultMode::Crash]
        .into_iter()
        .flat_map(|mode| timeline.steps().map(move |at| InjectedFault { at, mode }))
        .step_by(total.div_ceil(affordable).max(1))
        .collect();
    let harm = |&fault: &InjectedFault| {
        let outcomes = inject(&timeline, policy, fault).outcomes;
        [RankOutcome::Hang, RankOutcome::Corrupt].map(|outcome| outcomes.contains(&outcome))
    };
    let harms: Vec<[bool; 2]> = faults.par_iter().with_min_len(16).map(harm).collect();
    let mut report = Report::default();
    for (index, describe) in [describe::hang, describe::corruption].iter().enumerate() {
        let harmful = faults.iter().zip(&harms).filter(|(_, harm)| harm[index]);
        let counts = FaultCounts {
            harmful: harmful.map(|(&fault, _)| fault).collect(),
            tried: faults.len(),
        };
        if let Some(&first) = counts.harmful.first() {
            let run = inject(&timeline, policy, first);
            report.findings.push(describe(&run, &counts));
        }
    }
    if faults.len() < total {
        report.undecided.push(format!(
            "only {} of {total} faults were tried, within the limit of {events_max} events replayed",
            faults.len()
        ));
    }
    Ok(report)
}
