//! Checks one schedule: one file for each property.

pub(crate) mod aliasing;
mod barrier;
pub(crate) mod deadlock;
mod instances;
mod lanes;
mod messages;
pub(crate) mod order;
pub(crate) mod races;
mod rejections;
pub(crate) mod rounds;
mod sizes;

use std::collections::BTreeSet;

use quadrille_schedule::{Collective, InstanceId, Link, Schedule};

use crate::address_map::AddressMap;
use crate::finding::Findings;
use crate::interpreter::{Buffering, Observer, interpret};
use crate::values::Values;
use crate::{Kind, Report, words};

/// Decides whether `schedule` and its sub-collectives are right in their case: for all interleavings
/// and, unless the case has real counts, for all element counts.
pub fn check(schedule: &Schedule) -> Report {
    check_reusing(schedule, &check)
}

/// The part of [`check`] that decides whether every rank finishes. It says nothing of the data.
pub fn check_progress(schedule: &Schedule) -> Report {
    let mut findings = Findings::new(schedule);
    if check_arguments(schedule, &mut findings) {
        messages::check(schedule, &mut findings);
        progress(schedule, &mut findings, ());
    }
    let mut report = Report {
        findings: findings.finish(),
        undecided: Vec::new(),
    };
    check_callees(schedule, &check_progress, &mut report);
    report
}

/// As [`check`], with sub-collectives left to `check_callee`, which may remember them.
pub(crate) fn check_reusing(
    schedule: &Schedule,
    check_callee: &dyn Fn(&Schedule) -> Report,
) -> Report {
    let mut findings = Findings::new(schedule);
    let limit = check_own_operations(schedule, &mut findings).err();
    let mut report = Report {
        findings: findings.finish(),
        undecided: Vec::from_iter(limit),
    };
    check_callees(schedule, check_callee, &mut report);
    report
}

/// Whether every operation is valid, and the members of each instance agree.
fn check_arguments(schedule: &Schedule, findings: &mut Findings<'_>) -> bool {
    rejections::check(schedule, findings);
    if !findings.has_error() {
        instances::check(schedule, findings);
    }
    !findings.has_error()
}

/// Each stage runs only if the earlier ones leave it something meaningful to say.
fn check_own_operations(schedule: &Schedule, findings: &mut Findings<'_>) -> Result<(), String> {
    if !check_arguments(schedule, findings) {
        return Ok(());
    }
    let map = AddressMap::new(schedule)?;
    messages::check(schedule, findings);
    sizes::check(&map, findings);
    let data_can_flow = !findings.has_error();
    races::check(&map, findings)?;
    if !data_can_flow {
        progress(schedule, findings, ());
    } else if schedule.case().collective == Collective::Barrier {
        progress(schedule, findings, barrier::BarrierKnowledge::new(schedule))
            .inspect(|arrivals| arrivals.check(findings));
    } else if let Some(values) = progress(schedule, findings, Values::new(&map)) {
        lanes::check(&map, findings)?;
        values.check(findings)?;
    }
    Ok(())
}

/// Only whether every message has another end, of the same length.
pub(crate) fn check_messages(schedule: &Schedule, findings: &mut Findings<'_>) {
    messages::check(schedule, findings);
    AddressMap::new(schedule)
        .iter()
        .for_each(|map| sizes::check(map, findings));
}

/// Reports hangs, and returns `observer` if the run that it watched finished.
fn progress<O: Observer + Send>(
    schedule: &Schedule,
    findings: &mut Findings<'_>,
    mut observer: O,
) -> Option<O> {
    let spec = schedule.spec();
    // How an imported file's queues fill depends on the size of the call, which is not checked here.
    let tolerant =
        spec.is_imported() || spec.allows.needs_buffering || findings.has(Kind::Unmatched);
    // The observer gets the buffered run, in which a lane can take many steps at a time.
    let (blocked, unbuffered) = rayon::join(
        || interpret(schedule, Buffering::Unlimited, &mut observer),
        || {
            if tolerant {
                Vec::new()
            } else {
                interpret(schedule, Buffering::Rendezvous, &mut ())
            }
        },
    );
    if !blocked.is_empty() {
        deadlock::report(schedule, &blocked, Buffering::Unlimited, findings);
        return None;
    }
    deadlock::report(schedule, &unbuffered, Buffering::Rendezvous, findings);
    Some(observer)
}

/// Checks each distinct sub-collective once; the caller relied only on its contract.
pub(crate) fn check_callees(
    schedule: &Schedule,
    check: &dyn Fn(&Schedule) -> Report,
    report: &mut Report,
) {
    for (callee, index) in schedule.callees().iter().zip(0..) {
        let reports = callee.schedules().map(|inner| (inner, check(inner)));
        for (inner, mut found) in reports.filter(|(_, found)| *found != Report::default()) {
            let calls_it = |id| *schedule.link(InstanceId(id)) == Link::Callee(index);
            let numbered = schedule.instances().iter().zip(0..);
            let instances: Vec<_> = numbered
                .filter_map(|(instance, id)| calls_it(id).then_some(instance))
                .collect();
            let Some(instance) = instances.first() else {
                continue;
            };
            let (case, name) = (inner.case(), &inner.spec().name);
            let called_here = format!(
                "`{name}` is called here, as {} {}",
                case.collective, case.placement
            );
            for finding in std::mem::take(&mut found.findings) {
                let mut finding = finding.label(schedule, instance.participants[0].1, &called_here);
                if !instance.group.is_world() {
                    finding.message +=
                        &format!(", counting ranks within {}", words::group(&instance.group));
                    let members = instance.group.members();
                    let among_all = finding.ranks.iter().map(|rank| members.get(rank.0));
                    let note = format!(
                        "all numbers here are places in that group; among all ranks, this is about {}",
                        crate::rank_list(among_all)
                    );
                    finding = finding.note(note);
                }
                let in_each_group = itertools::iproduct!(&instances, &finding.ranks)
                    .map(|(instance, rank)| instance.group.members().get(rank.0));
                finding.ranks = in_each_group.collect::<BTreeSet<_>>().into_iter().collect();
                found.findings.push(finding);
            }
            report.merge(found);
        }
    }
}
