//! Explains why lanes are blocked: finds the cycles and dead ends that all other waits lead to.

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_schedule::{Action, InstanceId, OpRef, Rank, Schedule};
use rustc_hash::FxHashMap;

use crate::finding::Findings;
use crate::interpreter::{Blocked, Buffering, Need};
use crate::{Finding, Kind, Witness, rank_list, words};

/// Reports the causes of `blocked`, which is what a run with that `buffering` left.
pub(crate) fn report(
    schedule: &Schedule,
    blocked: &[Blocked],
    buffering: Buffering,
    findings: &mut Findings<'_>,
) {
    let successors = successors(schedule, blocked);
    let mut first_visitor = vec![usize::MAX; blocked.len()];
    let mut causes: Vec<Vec<usize>> = Vec::new();
    for start in 0..blocked.len() {
        let mut lane = Some(start);
        while let Some(here) = lane.filter(|&here| first_visitor[here] == usize::MAX) {
            first_visitor[here] = start;
            lane = successors[here];
            causes.extend(lane.is_none().then(|| vec![here]));
            if let Some(entry) = lane.filter(|&next| first_visitor[next] == start) {
                let mut cycle: Vec<_> = std::iter::successors(Some(entry), |&at| {
                    successors[at].filter(|&next| next != entry)
                })
                .collect();
                let lowest = cycle.iter().position_min().unwrap_or(0);
                cycle.rotate_left(lowest);
                causes.push(cycle);
            }
        }
    }
    let mut is_cause = vec![false; schedule.programs().len()];
    causes
        .iter()
        .flatten()
        .for_each(|&lane| is_cause[blocked[lane].stands_at.rank.index()] = true);
    let victims = || {
        blocked
            .iter()
            .map(|lane| lane.stands_at.rank)
            .filter(|rank| !is_cause[rank.index()])
            .dedup()
    };
    for cause in &causes {
        let is_cycle = successors[cause[0]].is_some();
        let waits: Vec<Blocked> = cause.iter().map(|&lane| blocked[lane]).collect();
        let sort = if is_cycle { "cycle" } else { "dead end" };
        findings.add(
            sort,
            &[waits[0].awaits],
            waits.iter().map(|wait| wait.stands_at.rank),
            || {
                let finding = if is_cycle {
                    cycle(schedule, &waits, buffering)
                } else {
                    dead_end(schedule, waits[0])
                };
                match victims().next() {
                    Some(_) => finding.note(format!(
                        "also stuck, as a consequence: {}",
                        rank_list(victims())
                    )),
                    None => finding,
                }
            },
        );
    }
}

/// For each blocked lane, the blocked lane that it waits for.
fn successors(schedule: &Schedule, blocked: &[Blocked]) -> Vec<Option<usize>> {
    // The lane of an operation that has not happened stands at or before it.
    let holding_up = |at: OpRef| {
        let lane = blocked
            .partition_point(|lane| lane.stands_at <= at)
            .checked_sub(1)?;
        (blocked[lane].stands_at.rank == at.rank).then_some(lane)
    };
    let cut_short = |rank: Rank| {
        let is_cut_short = schedule.program(rank).is_cut_short();
        is_cut_short.then(|| holding_up(OpRef::new(rank, u32::MAX)))?
    };
    let mut late_ranks: FxHashMap<InstanceId, Option<usize>> = FxHashMap::default();
    let successor = |lane: &Blocked| match (lane.need, schedule.op(lane.awaits).action) {
        (Need::Op(at), _) => holding_up(at),
        (Need::CollectiveInstance(id), _) => *late_ranks.entry(id).or_insert_with(|| {
            let instance = &schedule.instances()[id.index()];
            instance
                .ops()
                .find_map(holding_up)
                .or_else(|| instance.absent_ranks().find_map(cut_short))
        }),
        (Need::Impossible, Action::Send { peer, .. } | Action::Recv { peer, .. }) => {
            cut_short(peer)
        }
        (Need::Impossible, _) => None,
    };
    blocked.iter().map(successor).collect()
}

fn cycle(schedule: &Schedule, waits: &[Blocked], buffering: Buffering) -> Finding {
    const SHOWN: usize = 8;
    let ranks: Vec<Rank> = waits
        .iter()
        .map(|wait| wait.stands_at.rank)
        .dedup()
        .collect();
    let who = match ranks.iter().unique().count() {
        1 => format!("rank {} waits for itself", ranks[0]),
        count => format!("{count} ranks wait for each other"),
    };
    let (mut finding, help) = match buffering {
        Buffering::Rendezvous => (
            Finding::new(
                Kind::NeedsBuffering,
                format!("{who} unless their sends are buffered"),
            )
            .note(
                "small messages are often buffered, so this can pass tests and hang on large ones",
            ),
            "post the send and the receive before waiting for either: `wait(isend(...), irecv(...))`",
        ),
        Buffering::Bounded => (
            Finding::new(Kind::Deadlock, format!("{who} once their queues are full")),
            "lower `maxBytes`, or receive between the sends",
        ),
        Buffering::Unlimited
            if waits
                .iter()
                .all(|wait| schedule.collective_op(wait.awaits).is_some()) =>
        {
            (
                Finding::new(Kind::Deadlock, who),
                "ranks that share several groups must use them in the same order",
            )
        }
        Buffering::Unlimited => (
            Finding::new(Kind::Deadlock, who),
            "no buffering can help; one of these ranks must do what the next one awaits first",
        ),
    };
    let awaited = waits.iter().map(|wait| wait.awaits).collect();
    finding.witness = Some(Witness::new(schedule, awaited, true));
    let mut places: IndexMap<_, Vec<usize>> = IndexMap::new();
    for (index, wait) in waits.iter().enumerate() {
        let span = schedule.op(wait.awaits).span;
        places.entry(span).or_default().push(index);
    }
    for indices in places.values().take(SHOWN) {
        let (wait, next) = (waits[indices[0]], waits[(indices[0] + 1) % waits.len()]);
        let mut text = format!(
            "rank {} {}",
            wait.awaits.rank,
            waiting_for(schedule, wait, next.stands_at.rank)
        );
        if indices.len() > 1 {
            let others = indices[1..].iter().map(|&index| waits[index].awaits.rank);
            text += &format!("; likewise {}", rank_list(others.sorted().dedup()));
        }
        finding = finding.label(schedule, wait.awaits, text);
    }
    let gap = if ranks.len() > SHOWN { " -> ..." } else { "" };
    let finding = finding
        .note(format!(
            "the cycle is {}{gap} -> {}",
            ranks.iter().take(SHOWN).join(" -> "),
            ranks[0]
        ))
        .help(help);
    if buffering == Buffering::Rendezvous {
        finding.declarable(schedule)
    } else {
        finding
    }
}

fn waiting_for(schedule: &Schedule, wait: Blocked, other: Rank) -> String {
    match (
        schedule.op(wait.awaits).action,
        schedule.collective_op(wait.awaits),
    ) {
        (Action::Send { .. }, _) => format!("waits here for rank {other} to receive"),
        (Action::AwaitRoom { .. }, _) => {
            format!("waits here for rank {other} to make room in the queue")
        }
        (Action::Recv { .. }, _) => format!("waits here for rank {other} to send"),
        (_, Some(coll)) => {
            format!(
                "waits here for rank {other} to join the {} of {}",
                words::operation(schedule, wait.awaits),
                words::group(coll.group())
            )
        }
        _ => "waits here for another of its thread blocks".to_owned(),
    }
}

fn dead_end(schedule: &Schedule, wait: Blocked) -> Finding {
    let (what, help) = match schedule.op(wait.awaits).action {
        Action::Recv { peer, .. } => (
            format!("a message that rank {peer} never sends"),
            "add the send, or drop this receive",
        ),
        Action::Send { peer, .. } | Action::AwaitRoom { peer, .. } => (
            format!("a receive that rank {peer} never makes"),
            "add the receive, or drop this send",
        ),
        Action::After(_) => (
            "a step that never announces its end".to_owned(),
            "`depid` and `deps` must name an existing step, and that step needs `hasdep=\"1\"`",
        ),
        _ => (
            format!(
                "members that never join its {}",
                words::operation(schedule, wait.awaits)
            ),
            "every member must make the call",
        ),
    };
    Finding::new(
        Kind::Deadlock,
        format!("rank {} waits for ever for {what}", wait.awaits.rank),
    )
    .label(schedule, wait.awaits, "it waits here")
    .help(help)
}
