//! What a rank that seems to be in no call may really be doing.

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::FxHashSet;

use super::{Facts, Fault, subject};
use crate::diagnosis::Kind;
use crate::emit::{ReproOp, Reproducer};
use crate::evidence::{DumpKind, EventKind, Operation, SourceKind, is_framework};
use crate::job::{CallRef, CallWait, DataState, JobView, RankEvent, is_same_step};

const CALLS_SURVIVED: u32 = 4;

/// Tells which idle ranks may be waiting in a call that the source does not show as open.
pub(super) struct Veil<'a> {
    facts: Facts<'a>,
    /// Whether the waits end at one rank only.
    is_alone: bool,
    /// The groups in which gloo has counted sends and receives.
    with_messages: FxHashSet<u32>,
    /// Whether the log shows ranks timing out in such calls, and is whole enough to show all that did.
    is_log_telling: bool,
}

impl<'a> Veil<'a> {
    pub fn new(facts: Facts<'a>, is_alone: bool) -> Self {
        let Facts { job, table, .. } = facts;
        let calls = job.histories.iter().flat_map(|history| &history.calls);
        let with_messages = calls
            .filter(|call| call.unrecorded > 0)
            .map(|call| call.group)
            .collect();
        let has_spoken = |rank: Rank| {
            !facts.is_blocked[rank.index()] || table.has(rank, &EventKind::CommunicationError)
        };
        let is_whole =
            !table.is_lossy && job.unseen().next().is_none() && job.ranks().all(has_spoken);
        let is_log_telling =
            is_whole && table.events.iter().any(|logged| shows_waiting(job, logged));
        Self {
            facts,
            is_alone,
            with_messages,
            is_log_telling,
        }
    }

    pub fn covers(&self, rank: Rank) -> bool {
        let Facts {
            job,
            table,
            is_blocked,
            ..
        } = self.facts;
        let has_finished = |rank| table.has(rank, &EventKind::Finished);
        if job.source == SourceKind::CallLog {
            // A log shows no completion: it may be stuck in any message, even with later calls
            // enqueued, or in a call with another that stopped.
            let is_at_rest = |other: Rank| {
                other != rank
                    && !is_blocked[other.index()]
                    && !has_finished(other)
                    && job.history(other).data == DataState::Seen
            };
            let calls = &job.history(rank).calls;
            let has_messages = calls
                .iter()
                .any(|call| call.signature.operation.is_point_to_point());
            return !has_finished(rank)
                && !calls.is_empty()
                && (has_messages || job.ranks().any(is_at_rest));
        }
        if self.is_log_telling && table.events_of(rank).is_empty() {
            return false;
        }
        let mut groups = self
            .with_messages
            .iter()
            .filter(|&&group| job.groups[group as usize].has(rank))
            .peekable();
        if !self.is_alone {
            return groups.peek().is_some() || job.history(rank).has_silent_group;
        }
        // It waits for nobody if all the others are seen to have made their usual sends and receives.
        let has_done_its_part = |other: Rank, group: u32| {
            let last = job
                .last_call(other)
                .filter(|&last| job.call(last).group == group);
            other == rank
                || last
                    .is_some_and(|last| usual_count(job, last) == Some(job.call(last).unrecorded))
        };
        groups.any(|&group| {
            !job.groups[group as usize]
                .known_members()
                .all(|other| has_done_its_part(other, group))
        })
    }
}

/// Whether an event shows its rank waiting in a call that the source does not list.
pub(super) fn shows_waiting(job: &JobView, logged: &RankEvent) -> bool {
    let event = &logged.event;
    let is_collective = |frame: &crate::evidence::StackFrame| {
        is_framework(frame) && matches!(Operation::named(&frame.function), Operation::Collective(_))
    };
    match event.what {
        EventKind::WaitedFor(_) => !job.is_from(DumpKind::Quadrille),
        EventKind::Creation { is_complete, .. } => !is_complete,
        EventKind::CommunicationError => {
            event.text.to_lowercase().contains("timed out")
                && !(job.is_dumped()
                    && (event.stack.is_empty() || event.stack.iter().any(is_collective)))
        }
        _ => false,
    }
}

/// How many unrecorded sends and receives came before a call in earlier steps, if always as many.
fn usual_count(job: &JobView, at: CallRef) -> Option<u16> {
    let (now, calls) = (
        job.call(at),
        &job.history(at.rank).calls[..at.index as usize],
    );
    let mut in_group = calls
        .iter()
        .filter(|call| call.group == now.group)
        .collect_vec();
    in_group.push(now);
    // Only a call with the same one before it spans the same stretch of the program.
    let previous = *in_group.iter().nth_back(1)?;
    let pairs = in_group[..in_group.len() - 1].iter().tuple_windows();
    let like =
        pairs.filter(|(before, call)| is_same_step(before, previous) && is_same_step(call, now));
    like.map(|(_, call)| call.unrecorded).all_equal_value().ok()
}

/// Gloo counts the sends and receives that it does not record, so a waiter's count shows one skipped.
pub(super) fn skipped_message(job: &JobView, stalls: &[&CallWait]) -> Option<Fault> {
    let shortfall = |&at: &CallRef| {
        Some((
            at,
            usual_count(job, at).filter(|&usual| job.call(at).unrecorded < usual)?,
        ))
    };
    let waiters = stalls
        .iter()
        .flat_map(|stall| &stall.waiters)
        .filter(|_| job.is_from(DumpKind::Gloo));
    // Many that fall short together have come to another part of the program.
    let (at, usual) = waiters.filter_map(shortfall).exactly_one().ok()?;
    let message = format!(
        "rank {} skipped a send or receive before {}",
        at.rank,
        job.full_name(at)
    );
    let rest = format!(
        "{} sends and receives before this call, and {usual} in earlier steps",
        job.call(at).unrecorded
    );
    let fault = Fault::new(Kind::Unmatched, message)
        .convicting(&[at.rank])
        .about(job, &[at])
        .claim_of(job, &[at], ["made"; 2], &rest);
    let fault = fault
        .involving(stalls[0].awaited.iter().copied())
        .claim_wait(job, stalls[0]);
    Some(
        fault
            .help("its peer is still in the other end of that message, which gloo does not record"),
    )
}

/// Gloo aborts a rank that is sent too much, so one that left no dump may be a victim of the survivor.
pub(super) fn fatal_size(job: &JobView) -> Option<Fault> {
    job.unseen()
        .next()
        .filter(|_| job.is_from(DumpKind::Gloo))?;
    // The survivor's call can return, so it stops only a little later.
    let recent = |last: CallRef| {
        (last.index.saturating_sub(CALLS_SURVIVED)..=last.index)
            .map(move |index| CallRef { index, ..last })
    };
    let calls = job
        .ranks()
        .filter_map(|rank| job.last_call(rank))
        .flat_map(recent);
    let lone = calls.filter(|&at| job.instance(at).len() == 1);
    lone.filter_map(|at| changed_size(job, at))
        .exactly_one()
        .ok()
}

fn changed_size(job: &JobView, at: CallRef) -> Option<Fault> {
    let victims = job
        .unseen()
        .filter(|&rank| job.group_of(at).has(rank))
        .collect_vec();
    let now = job.call(at);
    let earlier = (0..at.index).rev().map(|index| CallRef { index, ..at });
    let like = earlier
        .filter(|&before| now.stack.is_some() && is_same_step(job.call(before), now))
        .collect_vec();
    let size = |at: CallRef| {
        (
            job.call(at).signature.input,
            &job.call(at).signature.data_type,
        )
    };
    let usual = like
        .iter()
        .map(|&before| size(before))
        .all_equal_value()
        .ok()?;
    if victims.is_empty() || like.len() < 2 || usual == size(at) {
        return None;
    }
    let kind = if usual.0 == size(at).0 {
        Kind::DtypeMismatch
    } else {
        Kind::SizeMismatch
    };
    let before = &job.call(like[0]).signature;
    let message = format!(
        "in {}, rank {} calls {} where earlier steps had {before}",
        job.full_name(at),
        at.rank,
        now.signature
    );
    let mut repro: Reproducer = victims
        .iter()
        .map(|&rank| (rank, vec![ReproOp::of(job, like[0])]))
        .collect();
    repro.insert(
        at.rank,
        vec![ReproOp {
            is_resized: true,
            ..ReproOp::of(job, at)
        }],
    );
    let fault = Fault::new(kind, message)
        .convicting(&[at.rank])
        .about(job, &[at])
        .involving(victims.iter().copied());
    let fault = fault.claim_of(job, &[at], ["calls"; 2], &now.signature.to_string());
    let fault = fault.claim(
        format!("earlier steps had {before} here"),
        like.iter().map(|&before| job.cite(before)),
    );
    let fate = format!(
        "{} no dump, as gloo aborts a rank that is sent too much",
        subject(&victims, ["left"; 2])
    );
    Some(fault.claim(fate, []).with_repro(Some(repro)))
}
