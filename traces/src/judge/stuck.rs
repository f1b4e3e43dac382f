//! Calls that every member has joined, and that still do not finish.

use itertools::Itertools;
use quadrille_schedule::Rank;

use super::{Facts, Fault, SHOWN, ranks, subject};
use crate::diagnosis::Kind;
use crate::evidence::{CallState, SourceKind};
use crate::job::{CallRef, CallWait, DataState, JobView, is_unfinished};

/// The fault of a job in which nobody is absent or out of order, or why there may be none.
pub(super) fn fault(facts: Facts<'_>) -> Option<Result<Fault, String>> {
    let Facts {
        job,
        table,
        programs,
        ..
    } = facts;
    if facts.is_skewed() && !programs.stalls.is_empty() {
        return Some(Err(super::SKEW.to_owned()));
    }
    let Some(stall) = programs
        .stalls
        .iter()
        .min_by_key(|stall| (stall.awaited.len(), usize::MAX - stall.waiters.len()))
    else {
        return unplaced(job).map(Ok);
    };
    let has_failed = table.shows_failure()
        || job
            .histories
            .iter()
            .flat_map(|history| &history.calls)
            .any(|call| call.progress == CallState::Failed);
    // A call reads as open for a moment after it has returned.
    let is_lagging =
        |stall: &CallWait| stall.awaited.is_empty() && job.is_finished_elsewhere(stall.waiters[0]);
    let is_over =
        |stall: &CallWait| is_lagging(stall) && job.operation(stall.waiters[0]).synchronises();
    let (at, waiters) = (
        stall.waiters[0],
        stall.waiters.iter().map(|at| at.rank).collect_vec(),
    );
    if !has_failed && programs.stalls.iter().all(is_over) {
        return None;
    } else if !has_failed
        && (job.source == SourceKind::CallLog
            || programs
                .stalls
                .iter()
                .all(|stall| is_lagging(stall) && stall.waiters.len() == 1))
    {
        return Some(Err(format!(
            "{} had not finished {} when the record ends, but nothing shows that it failed",
            ranks(&waiters),
            job.full_name(at)
        )));
    }
    if let Some(fault) = programs
        .stalls
        .iter()
        .find_map(|stall| never_started(job, stall))
    {
        return Some(Ok(fault));
    }
    let (group, operation) = (job.group_of(at), job.operation(at));
    let has_conflict = table
        .events
        .iter()
        .find(|logged| logged.event.what.is_conflict());
    // The rank that differs may be the one whose dump is lost.
    let is_unseen = |&rank: &Rank| job.history(rank).data == DataState::Unseen;
    if has_conflict.is_some() && stall.awaited.iter().any(is_unseen) {
        return None;
    }
    let help = match operation {
        _ if has_conflict.is_some() => {
            "the ranks disagree on something that this source does not record"
        }
        _ if !group.is_certain && !group.is_world => {
            "the source does not list the group's members, so one that never came would not be seen"
        }
        crate::evidence::Operation::Collective(collective)
            if collective.has_root() && job.call(at).signature.peer.is_none() =>
        {
            "roots are not recorded, so check that all ranks pass the same one; otherwise suspect the network or a device"
        }
        _ => "the calls agree as far as they are recorded, so suspect the network or a device",
    };
    let message = format!(
        "{} stuck in {}, which no rank is seen to have missed",
        subject(&waiters, ["is", "are"]),
        job.full_name(at)
    );
    let mut fault = Fault::new(Kind::Stuck, message)
        .suspecting(&waiters)
        .help(help)
        .claim_wait(job, stall);
    if !operation.is_point_to_point() {
        let finished = job
            .instance(at)
            .iter()
            .map(|entry| entry.at)
            .filter(|&at| job.call(at).progress == CallState::Completed)
            .collect_vec();
        if !finished.is_empty() {
            fault = fault.about(job, &finished).claim_of(
                job,
                &finished,
                ["has", "have"],
                "finished it",
            );
        }
    }
    for other in programs
        .stalls
        .iter()
        .filter(|other| other.awaited.is_empty() && other.waiters != stall.waiters)
        .take(SHOWN)
    {
        fault = fault.claim_wait(job, other);
    }
    Some(Ok(has_conflict.into_iter().fold(fault, Fault::quote)))
}

/// Unfinished sends and receives whose peers are not recorded.
fn unplaced(job: &JobView) -> Option<Fault> {
    let first_open = |rank: Rank| {
        Some(CallRef {
            rank,
            index: job.history(rank).calls.iter().position(is_unfinished)? as u32,
        })
    };
    let calls = job.ranks().filter_map(first_open).collect_vec();
    let waiters = calls.iter().map(|at| at.rank).collect_vec();
    let name = job.full_name(*calls.first()?);
    let fault = Fault::new(
        Kind::Stuck,
        format!(
            "{} stuck in {name}, whose other end is not recorded",
            subject(&waiters, ["is", "are"])
        ),
    );
    Some(fault.suspecting(&waiters).about(job, &calls).claim_of(
        job,
        &calls,
        ["waits", "wait"],
        &format!("in {name}"),
    ))
}

/// With timing on, a dump shows whose device never began a call that it had enqueued.
fn never_started(job: &JobView, stall: &CallWait) -> Option<Fault> {
    let with = |progress| {
        stall
            .waiters
            .iter()
            .copied()
            .filter(|&at| job.call(at).progress == progress)
            .collect_vec()
    };
    let (started, queued) = (with(CallState::Started), with(CallState::Open));
    let is_next = |at: &CallRef| {
        !job.history(at.rank).calls[..at.index as usize]
            .iter()
            .any(is_unfinished)
    };
    if !stall.awaited.is_empty()
        || queued.is_empty()
        || queued.len() > started.len()
        || !queued.iter().all(is_next)
    {
        return None;
    }
    let culprits = queued.iter().map(|at| at.rank).collect_vec();
    let fault = Fault::new(
        Kind::Stuck,
        format!(
            "{} enqueued {}, but never began it on the device",
            ranks(&culprits),
            job.full_name(queued[0])
        ),
    );
    let fault = fault
        .convicting(&culprits)
        .about(job, &queued)
        .about(job, &started);
    let fault = fault
        .claim_of(job, &queued, ["has", "have"], "it scheduled")
        .claim_of(job, &started, ["has", "have"], "started it");
    Some(fault.help("a kernel before the call hangs, or the device has failed"))
}

/// In a job that has failed, the ranks whose devices stopped reporting and that no fault names yet.
pub(super) fn frozen(job: &JobView, faults: &[Fault]) -> Option<Fault> {
    let is_new = |rank: &Rank| {
        !job.history(*rank).is_outdated
            && !faults
                .iter()
                .any(|fault| fault.finding.culprits.contains(rank))
    };
    let calls = job
        .ranks()
        .filter(is_new)
        .filter_map(|rank| {
            Some(CallRef {
                rank,
                index: job.history(rank).frozen_at?,
            })
        })
        .collect_vec();
    let culprits = calls.iter().map(|at| at.rank).collect_vec();
    let name = job.full_name(*calls.first()?);
    let fault = Fault::new(
        Kind::Stuck,
        format!(
            "{} stopped seeing calls complete at {name}",
            ranks(&culprits)
        ),
    )
    .convicting(&culprits)
    .about(job, &calls);
    let fault = fault.claim_of(
        job,
        &calls,
        ["shows", "show"],
        "this call and later ones as open, though the other members have completed them",
    );
    Some(fault.help("its device has probably failed; look for Xid errors in its host's kernel log"))
}
