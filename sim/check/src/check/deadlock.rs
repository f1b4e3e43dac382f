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
    let rank_of = |lane: usize| blocked[lane].stands_at.rank;
    let mut is_cause = vec![false; schedule.programs().len()];
    for &lane in causes.iter().flatten() {
        is_cause[rank_of(lane).index()] = true;
    }
    let stuck = (0..blocked.len()).map(rank_of).dedup();
    let victims = stuck.filter(|rank| !is_cause[rank.index()]).collect_vec();
    for cause in &causes {
        let is_cycle = successors[cause[0]].is_some();
        let waits: Vec<Blocked> = cause.iter().map(|&lane| blocked[lane]).collect();
        let sort = if is_cycle { "cycle" } else { "dead end" };
        let ranks = cause.iter().map(|&lane| rank_of(lane));
        findings.add(sort, &[waits[0].awaits], ranks, || {
            let mut finding = match is_cycle {
                true => cycle(schedule, &waits, buffering),
                false => dead_end(schedule, waits[0].awaits),
            };
            if !victims.is_empty() {
                let victims = rank_list(victims.iter().copied());
                finding = finding.note(format!("also stuck, as a consequence: {victims}"));
            }
            finding
        });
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
    let ranks = waits
        .iter()
        .map(|it| it.stands_at.rank)
        .dedup()
        .collect_vec();
    let who = match ranks.iter().unique().count() {
        1 => format!("rank {} waits for itself", ranks[0]),
        count => format!("{count} ranks wait for each other"),
    };
    let is_collective = |wait: &Blocked| schedule.collective_op(wait.awaits).is_some();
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
        Buffering::Unlimited if waits.iter().all(is_collective) => (
            Finding::new(Kind::Deadlock, who),
            "ranks that share several groups must use them in the same order",
        ),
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
        let waiting = waiting_for(schedule, wait.awaits, next.stands_at.rank);
        let mut text = format!("rank {} waits here for {waiting}", wait.awaits.rank);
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

fn waiting_for(schedule: &Schedule, at: OpRef, other: Rank) -> String {
    match (schedule.op(at).action, schedule.collective_op(at)) {
        (Action::Send { .. }, _) => format!("rank {other} to receive"),
        (Action::AwaitRoom { .. }, _) => format!("rank {other} to make room in the queue"),
        (Action::Recv { .. }, _) => format!("rank {other} to send"),
        (_, Some(coll)) => {
            let (call, group) = (words::operation(schedule, at), words::group(coll.group()));
            format!("rank {other} to join the {call} of {group}")
        }
        _ => "another of its thread blocks".to_owned(),
    }
}

fn dead_end(schedule: &Schedule, at: OpRef) -> Finding {
    let (what, help) = match schedule.op(at).action {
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
                words::operation(schedule, at)
            ),
            "every member must make the call",
        ),
    };
    let message = format!("rank {} waits for ever for {what}", at.rank);
    Finding::new(Kind::Deadlock, message)
        .label(schedule, at, "it waits here")
        .help(help)
}
