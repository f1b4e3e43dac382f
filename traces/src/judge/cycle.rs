//! Ranks that wait for each other, and which of them is out of order.

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::FxHashMap;

use super::habit::{self, Conduct};
use super::{Facts, Fault, SHOWN, ranks, subject};
use crate::diagnosis::Kind;
use crate::emit::{ReproOp, Reproducer};
use crate::evidence::{EventKind, Operation, RankCall, SourceKind};
use crate::job::{CallRef, CallWait, JobView, is_unfinished};

/// Cycles that ranks in `accounted` are part of, or that wait for them, are left out.
pub(super) fn faults(facts: Facts<'_>, accounted: &[Rank]) -> Vec<Fault> {
    let Facts {
        job,
        table,
        programs,
        ..
    } = facts;
    let fault = |cycle: &Vec<usize>| {
        let stalls = cycle
            .iter()
            .map(|&index| &programs.stalls[index])
            .collect_vec();
        let mut involved = stalls.iter().flat_map(|stall| {
            stall
                .waiters
                .iter()
                .map(|at| &at.rank)
                .chain(&stall.awaited)
        });
        if involved.any(|rank| accounted.binary_search(rank).is_ok()) {
            return None;
        }
        let fault = judge(job, &stalls);
        // A log shows only the order of enqueueing, which separate streams are free to vary.
        let is_open = fault.focus.iter().any(|&at| is_unfinished(job.call(at)));
        let has_finished = fault
            .finding
            .ranks
            .iter()
            .any(|&rank| table.has(rank, &EventKind::Finished));
        (job.source != SourceKind::CallLog
            || is_open
            || table.shows_failure()
            || fault.convicts() && !has_finished)
            .then_some(fault)
    };
    programs.cycles.iter().filter_map(fault).collect()
}

/// A rank of a cycle: it waits in one call and owes others.
struct Link {
    waits_in: CallRef,
    /// Other ranks' calls that wait for it.
    owed: Vec<CallRef>,
}

fn judge(job: &JobView, stalls: &[&CallWait]) -> Fault {
    let waiters = stalls.iter().flat_map(|stall| &stall.waiters);
    let mut links: BTreeMap<Rank, Link> = waiters
        .map(|&at| {
            (
                at.rank,
                Link {
                    waits_in: at,
                    owed: Vec::new(),
                },
            )
        })
        .collect();
    for stall in stalls {
        for rank in &stall.awaited {
            links
                .get_mut(rank)
                .filter(|link| link.owed.len() < SHOWN)
                .into_iter()
                .for_each(|link| link.owed.push(stall.waiters[0]));
        }
    }
    links.retain(|_, link| !link.owed.is_empty());
    let conducts = links
        .iter()
        .map(|(&rank, link)| (rank, conduct(job, link)))
        .collect_vec();
    let with = |wanted: Conduct| {
        conducts
            .iter()
            .filter(|found| found.1 == wanted)
            .map(|found| found.0)
            .collect_vec()
    };
    let (usual, changed) = (with(Conduct::Usual), with(Conduct::Changed));
    let outvoted = if usual.len() == links.len() {
        Vec::new()
    } else {
        outvoted(job, &links)
    };
    let is_habit = !changed.is_empty() && changed.len() < links.len();
    let culprits = match is_habit {
        true if outvoted.is_empty() => changed,
        true => changed
            .into_iter()
            .filter(|rank| outvoted.contains(rank))
            .collect(),
        false => outvoted,
    };
    let everyone = links.keys().copied().collect_vec();
    let is_split = |stall: &&CallWait| job.is_split(stall.waiters[0]);
    let kind = if stalls.iter().any(is_split) {
        Kind::SplitMismatch
    } else {
        Kind::Deadlock
    };
    // A split needs every member of the parent, so in a tie those who stayed away are wrong.
    let absent = stalls
        .iter()
        .find(|stall| is_split(stall))
        .filter(|_| culprits.is_empty());
    let mut fault = match (absent, culprits.first().map(|rank| &links[rank])) {
        (Some(split), _) => {
            let message = format!(
                "{} never joined {}",
                ranks(&split.awaited),
                job.full_name(split.waiters[0])
            );
            Fault::new(kind, message).convicting(&split.awaited)
        }
        (_, None) => Fault::new(
            kind,
            format!("{} for each other", subject(&everyone, ["waits", "wait"])),
        )
        .suspecting(&everyone),
        (_, Some(link)) => {
            let (entered, owed) = (job.full_name(link.waits_in), owed_name(job, link.owed[0]));
            let message = format!(
                "{} entered {entered} before {owed}, so {} for each other",
                ranks(&culprits),
                subject(&everyone, ["waits", "wait"])
            );
            let why = if is_habit {
                "in earlier steps"
            } else {
                "on most ranks"
            };
            let calls = culprits
                .iter()
                .map(|rank| links[rank].waits_in)
                .collect_vec();
            let fault = Fault::new(kind, message)
                .convicting(&culprits)
                .about(job, &calls);
            fault.claim(
                format!("{why} the order was the other way round"),
                order_witnesses(job, link, is_habit)
                    .into_iter()
                    .map(|at| job.cite(at)),
            )
        }
    };
    for stall in stalls {
        fault = fault.claim_wait(job, stall);
    }
    let help = match kind {
        Kind::SplitMismatch => {
            "every member of the parent must call the split, even one that wants no group"
        }
        _ => "ranks must make the calls that they share in the same order, and skip none",
    };
    fault.help(help).with_repro(Some(repro(job, stalls)))
}

/// The call that another rank's call `at` waits for.
fn owed_name(job: &JobView, at: CallRef) -> String {
    match job.operation(at) {
        Operation::Send => format!("its receive from rank {}", at.rank),
        Operation::Recv => format!("its send to rank {}", at.rank),
        _ => job.full_name(at),
    }
}

/// Whether `call` is of the series that another rank's call `at` waits for.
fn answers(job: &JobView, call: &RankCall, at: CallRef) -> bool {
    call.group == job.call(at).group
        && match (&call.signature.operation, job.operation(at)) {
            (Operation::Send, Operation::Recv) | (Operation::Recv, Operation::Send) => {
                job.peer(call) == Some(at.rank)
            }
            (mine, theirs) => !mine.is_point_to_point() && !theirs.is_point_to_point(),
        }
}

fn conduct(job: &JobView, link: &Link) -> Conduct {
    let CallRef { rank, index } = link.waits_in;
    let calls = habit::recent(&job.history(rank).calls, index as usize + 1, |_| true);
    habit::conduct(&calls, |call| {
        link.owed.iter().any(|&owed| answers(job, call, owed))
    })
}

/// What a collective has in common with its counterpart in a sibling group.
#[derive(Clone, PartialEq, Eq, Hash)]
struct Likeness<'a>(
    u64,
    &'a Operation,
    Option<u64>,
    &'a Option<std::sync::Arc<[crate::evidence::StackFrame]>>,
    &'a str,
    usize,
);

fn likeness<'a>(job: &'a JobView, call: &'a RankCall) -> Likeness<'a> {
    let (group, signature) = (&job.groups[call.group as usize], &call.signature);
    Likeness(
        call.number,
        &signature.operation,
        signature.count(),
        &call.stack,
        &group.description,
        group.members.len(),
    )
}

/// The ranks that make two collectives in the order that fewer ranks do.
fn outvoted(job: &JobView, links: &BTreeMap<Rank, Link>) -> Vec<Rank> {
    let instance = |at: CallRef| (job.call(at).group, job.call(at).number);
    let is_collective = |at: &CallRef| !job.operation(*at).is_point_to_point();
    let pairs = |link: &Link| {
        let (first, owed) = (link.waits_in, link.owed.clone());
        owed.into_iter()
            .filter(move |owed| is_collective(&first) && is_collective(owed))
            .map(move |owed| (first, owed))
    };
    let camps = links
        .values()
        .flat_map(pairs)
        .counts_by(|(first, owed)| (instance(first), instance(owed)));
    let mut tallies = FxHashMap::default();
    let mut is_outvoted = |(first, owed): (CallRef, CallRef)| {
        let key = [first, owed].map(|at| likeness(job, job.call(at)));
        let [same, other] = *tallies.entry(key).or_insert_with(|| {
            [witnesses(job, first, owed), witnesses(job, owed, first)].map(|found| {
                found
                    .iter()
                    .filter(|at| !links.contains_key(&at.rank))
                    .count()
            })
        });
        let camp = |a, b| camps.get(&(instance(a), instance(b))).copied().unwrap_or(0);
        let (same, other) = (same + camp(first, owed), other + camp(owed, first));
        other > same
    };
    let outvoted = links
        .iter()
        .filter(|(_, link)| pairs(link).any(&mut is_outvoted))
        .map(|(&rank, _)| rank)
        .collect_vec();
    if outvoted.len() < links.len() {
        outvoted
    } else {
        Vec::new()
    }
}

/// On each rank that has made the counterparts of two collectives in this order, the first of them.
fn witnesses(job: &JobView, first: CallRef, second: CallRef) -> Vec<CallRef> {
    let wanted = [first, second].map(|at| likeness(job, job.call(at)));
    let find = |wanted: &Likeness<'_>| {
        let entries = job.groups.iter().flat_map(|group| group.instance(wanted.0));
        entries
            .map(|entry| entry.at)
            .filter(|&at| likeness(job, job.call(at)) == *wanted)
            .into_group_map_by(|at| at.rank)
    };
    let seconds = find(&wanted[1]);
    let is_before = |calls: &Vec<CallRef>| matches!((&calls[..], seconds.get(&calls[0].rank).map(|calls| &calls[..])), ([a], Some([b])) if a < b);
    find(&wanted[0])
        .into_values()
        .filter(is_before)
        .map(|calls| calls[0])
        .sorted()
        .collect()
}

/// Calls that show the right order.
fn order_witnesses(job: &JobView, link: &Link, is_habit: bool) -> Vec<CallRef> {
    let (at, owed) = (link.waits_in, link.owed[0]);
    let earlier = (0..at.index).rev().map(|index| CallRef { index, ..at });
    match is_habit {
        true => earlier
            .filter(|&before| answers(job, job.call(before), owed))
            .take(2)
            .chain([at])
            .collect(),
        false => [owed].into_iter().chain(witnesses(job, owed, at)).collect(),
    }
}

/// Each rank makes the call that it waits in, and then those that it owes.
fn repro(job: &JobView, stalls: &[&CallWait]) -> Reproducer {
    let mut repro = Reproducer::new();
    for at in stalls.iter().flat_map(|stall| &stall.waiters).sorted() {
        let ops: &mut Vec<ReproOp> = repro.entry(at.rank).or_default();
        ops.push(ReproOp {
            is_batched: !ops.is_empty(),
            ..ReproOp::of(job, *at)
        });
    }
    for stall in stalls {
        for &rank in &stall.awaited {
            repro
                .entry(rank)
                .or_default()
                .push(ReproOp::answering(job, stall.waiters[0]));
        }
    }
    repro
}
