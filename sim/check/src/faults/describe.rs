//! Tells of one harmful fault, and counts those like it.

use itertools::Itertools;
use quadrille_schedule::text::counted;
use quadrille_schedule::{Action, OpRef, Rank, Schedule};

use super::run::FaultRun;
use super::{FaultMode, InjectedFault, Policy, RankOutcome};
use crate::{Finding, Kind, rank_list, words};

/// Places where ranks hang that a finding points at, at most.
const PLACES_MAX: usize = 3;

/// The faults that do one kind of harm.
pub(super) struct FaultCounts {
    pub harmful: Vec<InjectedFault>,
    pub tried: usize,
}

pub(super) fn hang(run: &FaultRun<'_>, counts: &FaultCounts) -> Finding {
    let schedule = run.timeline.schedule;
    let mut finding = headline(run, RankOutcome::Hang);
    let requests = victims(run, RankOutcome::Hang)
        .filter_map(|rank| run.stops[rank.index()])
        .map(|stop| stop.at)
        .unique_by(|&request| schedule.op(request).span);
    for request in requests.take(PLACES_MAX) {
        let operation = words::operation(schedule, request);
        let text = format!("rank {} waits here for its {operation}", request.rank);
        finding = finding.label(schedule, wait_for(schedule, request), text);
    }
    finding.note(counts.summary(schedule)).help(match run.policy {
        Policy::Mark => "a mark cannot travel on a message that is lost; abort on every rank, as the policy `abort` does",
        _ => "a rank that returns early must tell the others; abort on every rank, as the policy `abort` does",
    })
}

pub(super) fn corruption(run: &FaultRun<'_>, counts: &FaultCounts) -> Finding {
    let schedule = run.timeline.schedule;
    let mut finding = headline(run, RankOutcome::Corrupt);
    if let Some(&cause) = run.causes.iter().min().map(|(_, cause)| cause) {
        let (rank, operation) = (cause.rank, words::operation(schedule, cause));
        let text = match run.policy {
            Policy::Shrink => format!("rank {rank}'s {operation} may have overwritten its input"),
            _ => format!(
                "rank {rank} returns with this {operation} in flight, and its caller reuses the buffer"
            ),
        };
        finding = finding.label(schedule, cause, text);
        if let Some(receive) = schedule
            .other_end(cause)
            .filter(|_| run.policy != Policy::Shrink)
        {
            let text = format!("rank {} takes the garbage for data", receive.rank);
            finding = finding.label(schedule, receive, text);
        }
    }
    finding.note(counts.summary(schedule)).help(match run.policy {
        Policy::Shrink => "a retry needs the original input: require `out_of_place` and leave the input alone, or keep a copy",
        _ => "await or cancel every request before returning an error",
    })
}

fn victims(run: &FaultRun<'_>, outcome: RankOutcome) -> impl Iterator<Item = Rank> {
    let ranks = run.outcomes.iter().positions(move |&it| it == outcome);
    ranks.map(|rank| Rank(rank as u32))
}

fn headline(run: &FaultRun<'_>, outcome: RankOutcome) -> Finding {
    let (schedule, at) = (run.timeline.schedule, run.fault.at);
    let (rank, operation) = (at.rank, words::operation(schedule, at));
    let (event, label) = match (run.fault.mode, run.policy) {
        (FaultMode::Crash, _) => (
            format!("rank {rank} crashes before its {operation}"),
            "crashes here",
        ),
        (FaultMode::Error, policy) => (
            format!("rank {rank}'s {operation} fails"),
            match policy {
                Policy::Mark if run.is_lost(at) => "loses this message, and goes on",
                Policy::Mark => "gets an error here, and goes on",
                _ => "gets an error here, and returns",
            },
        ),
    };
    let (kind, verb, rest) = match (outcome, run.policy) {
        (RankOutcome::Hang, _) => (Kind::HangOnFault, "wait", "for ever"),
        (_, Policy::Shrink) => (
            Kind::SilentCorruption,
            "repeat",
            "the call on a spoilt input",
        ),
        _ => (Kind::SilentCorruption, "return", "success with bad data"),
    };
    let ending = victims(run, outcome).nth(1).map_or("s", |_| "");
    let ranks = rank_list(victims(run, outcome));
    let message = format!("if {event}, {ranks} {verb}{ending} {rest}");
    Finding {
        ranks: victims(run, outcome).merge([rank]).dedup().collect(),
        ..Finding::new(kind, message)
    }
    .label(schedule, at, format!("rank {rank} {label}"))
}

fn wait_for(schedule: &Schedule, request: OpRef) -> OpRef {
    let names_it = |action| matches!(action, Action::Wait { first, count } if (first..first + count).contains(&request.index));
    let ops = schedule.program(request.rank).ops();
    let index = ops.iter().position(|op| names_it(op.action));
    index.map_or(request, |index| OpRef::new(request.rank, index as u32))
}

impl FaultCounts {
    fn summary(&self, schedule: &Schedule) -> String {
        let faults = || self.harmful.iter();
        let crashes = faults()
            .filter(|fault| fault.mode == FaultMode::Crash)
            .count();
        let places = faults()
            .unique_by(|fault| schedule.op(fault.at).span)
            .count();
        format!(
            "this follows {} of the {} faults tried: {} and {crashes} crash{}, at {} in the source, on {}",
            self.harmful.len(),
            self.tried,
            counted(self.harmful.len() - crashes, "error"),
            if crashes == 1 { "" } else { "es" },
            counted(places, "place"),
            rank_list(faults().map(|fault| fault.at.rank).sorted().dedup()),
        )
    }
}
