//! Words the faults of ranks that never came to a call, or came to it alone.

use quadrille_schedule::Rank;

use super::{Facts, Fault, SHOWN, ranks};
use crate::diagnosis::Kind;
use crate::emit::{ReproOp, Reproducer};
use crate::evidence::EventKind;
use crate::job::{CallWait, DataState, JobView, RankEvent};

const STRAGGLER_HELP: &str =
    "it is slow, stuck outside communication, or skipped a call; `py-spy dump` on it shows which";

/// The fault of ranks that the `stalls` wait for. It convicts nobody yet.
pub(super) fn missing(facts: Facts<'_>, absent: &[Rank], stalls: &[&CallWait]) -> Fault {
    let job = facts.job;
    let told = namings(facts)
        .find(|&(_, named)| named == absent)
        .map(|(logged, _)| &logged.event.what);
    // A rank that left in good order writes no dump.
    let has_left =
        namings(facts).any(|(logged, _)| matches!(logged.event.what, EventKind::Missed(_)));
    let is_gone = job.is_dumped()
        && !has_left
        && !matches!(told, Some(EventKind::PeerFailed { is_dead: false, .. }))
        && absent
            .iter()
            .all(|&rank| job.history(rank).data == DataState::Unseen);
    let call = stalls
        .first()
        .map_or("a call that others wait in".to_owned(), |stall| {
            job.full_name(stall.waiters[0])
        });
    let (kind, message, help) = match stalls.first() {
        _ if is_gone => (
            Kind::DeadRank,
            format!(
                "{} left no dump, and {call} waits for {}",
                ranks(absent),
                if absent.len() == 1 { "it" } else { "them" }
            ),
            "look in its own log and its host's for why it died; a dump that was lost looks the same",
        ),
        _ if matches!(told, Some(EventKind::PeerFailed { is_dead: true, .. })) => (
            Kind::DeadRank,
            format!("{} died, or was cut off from the others", ranks(absent)),
            "look in its own log and its host's for why",
        ),
        _ if matches!(told, Some(EventKind::PeerFailed { .. })) => (
            Kind::Crash,
            format!("the others say that the failure began at {}", ranks(absent)),
            "look in its own log for where",
        ),
        Some(stall) if job.is_split(stall.waiters[0]) => (
            Kind::SplitMismatch,
            format!("{} never joined {call}", ranks(absent)),
            "every member of the parent must call the split, even one that wants no group",
        ),
        _ if absent.iter().all(|&rank| {
            job.history(rank).data == DataState::Damaged || job.history(rank).is_outdated
        }) =>
        {
            (
                Kind::Stuck,
                format!(
                    "{call} did not finish, and the last calls of {} are unknown",
                    ranks(absent)
                ),
                "collect a whole, current file from every rank",
            )
        }
        Some(stall) if job.operation(stall.waiters[0]).is_point_to_point() => (
            Kind::MissingRank,
            format!("{} never answered {call}", ranks(absent)),
            STRAGGLER_HELP,
        ),
        _ => (
            Kind::MissingRank,
            format!("{} never joined {call}", ranks(absent)),
            STRAGGLER_HELP,
        ),
    };
    let mut fault = Fault::new(kind, message).help(help);
    for &rank in absent.iter().take(SHOWN / 2) {
        fault = last_seen(
            job,
            fault,
            rank,
            stalls
                .iter()
                .find(|stall| stall.awaited.contains(&rank))
                .map(|stall| job.call(stall.waiters[0]).group),
        );
    }
    for (logged, _) in namings(facts).take(2) {
        fault = fault.quote(logged);
    }
    fault = fault.involving(namings(facts).filter_map(|(logged, _)| logged.rank));
    for stall in stalls {
        fault = fault.claim_wait(job, stall);
    }
    let is_in_program = matches!(kind, Kind::MissingRank | Kind::SplitMismatch)
        && absent
            .iter()
            .all(|&rank| job.history(rank).frozen_at.is_none());
    fault.with_repro(
        stalls
            .first()
            .filter(|_| is_in_program)
            .map(|stall| repro(job, stall, absent)),
    )
}

/// One rank waits in a call that all the others have ended without.
pub(super) fn surplus(facts: Facts<'_>, stall: &CallWait, idle: &[Rank]) -> Fault {
    let (job, at) = (facts.job, stall.waiters[0]);
    let kind = if job.is_split(stall.waiters[0]) {
        Kind::SplitMismatch
    } else {
        Kind::Unmatched
    };
    let fault = Fault::new(
        kind,
        format!("rank {} alone calls {}", at.rank, job.full_name(at)),
    )
    .convicting(&[at.rank])
    .claim_wait(job, stall);
    let lasts = idle
        .iter()
        .filter_map(|&rank| job.last_call(rank))
        .map(|last| job.cite(last));
    let fault = fault.involving(idle.iter().copied()).claim(
        format!("{} stopped before it, with nothing unfinished", ranks(idle)),
        lasts,
    );
    fault.help("every member must make the call; look for a condition or a count of steps that differs between ranks").with_repro(Some(repro(job, stall, idle)))
}

/// The events in which a rank names those it gave up on.
pub(super) fn namings(facts: Facts<'_>) -> impl Iterator<Item = (&RankEvent, &[Rank])> {
    let is_of_timed_out = move |logged: &RankEvent| match logged.event.what {
        EventKind::PeerFailed { origin, .. } => facts.table.timed_out.contains(&origin),
        _ => false,
    };
    facts
        .table
        .events
        .iter()
        .filter(move |logged| !is_of_timed_out(logged))
        .map(|logged| (logged, logged.event.what.accused()))
        .filter(|(_, named)| !named.is_empty())
}

/// Claims where an absent rank was last seen.
fn last_seen(job: &JobView, fault: Fault, rank: Rank, group: Option<u32>) -> Fault {
    let history = job.history(rank);
    let last_seq = group.and_then(|group| {
        Some((
            history.last_seq.get(&group)?,
            &job.groups[group as usize].label,
        ))
    });
    match (
        history.data,
        &history.late_call,
        job.last_call(rank),
        last_seq,
    ) {
        (DataState::Unseen, ..) if !history.file.is_empty() => fault.claim(
            format!("the dump of rank {rank} is empty"),
            [history.cite(u32::MAX)],
        ),
        (DataState::Unseen, ..) => fault.claim(format!("no call of rank {rank} is on record"), []),
        (DataState::Damaged, ..) => fault.claim(
            format!("the calls of rank {rank} could not be read"),
            [history.cite(u32::MAX)],
        ),
        (_, Some(late), ..) => fault.claim(
            format!(
                "rank {rank} made its next call, {}, only after the others had timed out",
                late.signature
            ),
            [history.cite(late.at)],
        ),
        (_, _, Some(last), _) => fault.claim_of(
            job,
            &[last],
            ["has"; 2],
            &format!(
                "nothing unfinished; its last call is {}",
                job.full_name(last)
            ),
        ),
        (.., Some((last_seq, label))) => fault.claim(
            format!(
                "rank {rank} has nothing unfinished; its last call in {label} is #{}",
                last_seq.latest
            ),
            [history.cite(last_seq.at)],
        ),
        _ => fault.claim(
            format!("rank {rank} is in no call"),
            [history.cite(u32::MAX)],
        ),
    }
}

fn repro(job: &JobView, stall: &CallWait, absent: &[Rank]) -> Reproducer {
    let at = stall.waiters[0];
    let members = match job.peer(job.call(at)) {
        Some(peer) => vec![at.rank, peer],
        None => job.group_of(at).known_members().collect(),
    };
    let ops = |rank: Rank| Vec::from_iter((!absent.contains(&rank)).then(|| ReproOp::of(job, at)));
    members.into_iter().map(|rank| (rank, ops(rank))).collect()
}
