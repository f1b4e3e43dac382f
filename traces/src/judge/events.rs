//! Faults that a rank's own words, or its launcher's, show.

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_schedule::Rank;

use super::{Fault, SHOWN, ranks};
use crate::diagnosis::Kind;
use crate::emit::{ReproOp, Reproducer};
use crate::evidence::{
    CallState, EventKind, LazyCreation, Operation, StackFrame, is_framework, user_frame,
};
use crate::job::{JobView, RankEvent, RankTable, SPLIT};

const SIGKILL: i32 = 9;

pub(super) fn faults(job: &JobView, table: &RankTable) -> Vec<Fault> {
    let mut by_kind: IndexMap<Kind, Vec<&RankEvent>> = IndexMap::new();
    for of_rank in table.events.chunk_by(|a, b| a.rank == b.rank) {
        let own = of_rank
            .iter()
            .filter_map(|logged| Some((own_kind(job, table, of_rank, logged)?, logged)));
        // What follows a rank's first fault only echoes it, and its launcher's report is the vaguest.
        let first = own.min_by_key(|(kind, logged)| {
            (
                matches!(
                    logged.event.what,
                    EventKind::Exit { .. } | EventKind::Unreachable
                ),
                *kind == Kind::Crash,
            )
        });
        first
            .into_iter()
            .for_each(|(kind, logged)| by_kind.entry(kind).or_default().push(logged));
    }
    // Launchers kill in their clean-up, so an exit is a cause only where nobody reports a better one.
    let is_stated = |logged: &&RankEvent| {
        !matches!(logged.event.what, EventKind::Exit { .. }) || logged.event.what.is_fault_signal()
    };
    let is_cancelled = table.events.iter().any(|logged| {
        logged.event.text.contains("CANCELLED AT") || logged.event.text.contains("death signal")
    });
    if is_cancelled || by_kind.values().flatten().any(is_stated) {
        by_kind
            .values_mut()
            .for_each(|events| events.retain(is_stated));
    }
    by_kind
        .entry(Kind::Crash)
        .and_modify(|crashes| keep_first_crash(table, crashes));
    let faults = by_kind
        .into_iter()
        .filter(|(_, events)| !events.is_empty())
        .map(|(kind, events)| fault(job, table, kind, &events));
    faults
        .sorted_by_key(|fault| {
            (
                !fault.convicts(),
                matches!(fault.finding.kind, Kind::Crash | Kind::DeadRank),
            )
        })
        .collect()
}

/// The crash of ranks that may only have been tired of waiting. It convicts nobody.
pub(super) fn crash_after_timeout(job: &JobView, table: &RankTable) -> Option<Fault> {
    let is_crash = |logged: &&RankEvent| matches!(logged.event.what, EventKind::Crash(_));
    let crashes = (table.timed_out.iter())
        .filter_map(|&rank| table.events_of(rank).iter().find(is_crash))
        .collect_vec();
    let mut fault = (!crashes.is_empty()).then(|| fault(job, table, Kind::Crash, &crashes))?;
    let suspects = std::mem::take(&mut fault.finding.culprits);
    Some(
        fault
            .suspecting(&suspects)
            .help("this is the cause, unless it came of the wait that timed out in the log before"),
    )
}

/// Of crashes that differ, the later ones may come of the job being torn down.
fn keep_first_crash(table: &RankTable, crashes: &mut Vec<&RankEvent>) {
    let is_root_cause = |logged: &RankEvent| {
        let mut events = logged.rank.iter().flat_map(|&rank| table.events_of(rank));
        events.any(|other| matches!(other.event.what, EventKind::Exit { is_first: true, .. }))
    };
    let is_ordered = crashes
        .iter()
        .map(|logged| &logged.citation.file)
        .all_equal()
        || crashes.iter().any(|logged| is_root_cause(logged));
    let first = crashes.iter().copied().min_by_key(|logged| {
        (
            logged.rank.is_none(),
            !is_root_cause(logged),
            logged.event.at,
        )
    });
    // An exception's type or a signal's name, without the details that differ between ranks.
    let sort = |logged: &RankEvent| {
        logged
            .event
            .text
            .rsplit("] ")
            .next()
            .unwrap_or_default()
            .split(':')
            .next()
            .map(str::to_owned)
    };
    let place = |logged: &RankEvent| user_frame(&logged.event.stack).cloned();
    if let Some(first) = first.filter(|_| is_ordered) {
        crashes.retain(|logged| sort(logged) == sort(first) && place(logged) == place(first));
    }
}

/// The kind of fault that an event is, unless it is the effect of another rank's.
fn own_kind(
    job: &JobView,
    table: &RankTable,
    of_rank: &[RankEvent],
    logged: &RankEvent,
) -> Option<Kind> {
    let is_effect = |other: &&RankEvent| {
        other.event.what.is_communication_failure() || other.event.what == EventKind::Terminated
    };
    let has_timed_out = || {
        job.is_dumped()
            && !job.is_from(crate::evidence::DumpKind::Gloo)
            && logged.rank.is_some_and(|rank| {
                job.history(rank)
                    .calls
                    .iter()
                    .any(|call| call.progress == CallState::Failed)
            })
    };
    let is_victim = || {
        logged.rank.is_none() || has_timed_out() || of_rank.iter().any(|other| is_effect(&other))
    };
    match logged.event.what {
        EventKind::InvalidColor(_) => Some(Kind::InvalidColor),
        EventKind::InvalidPeer => Some(Kind::InvalidPeer),
        EventKind::DuplicateDevice(_) => Some(Kind::DuplicateDevice),
        EventKind::Crash(_) => {
            let is_earlier = |other: &RankEvent| {
                other.citation.file == logged.citation.file && other.event.at < logged.event.at
            };
            let has_quit = logged
                .rank
                .is_some_and(|rank| table.timed_out.contains(&rank));
            let is_teardown =
                has_timed_out() || has_quit || of_rank.iter().filter(is_effect).any(is_earlier);
            // A traceback of no known rank may be any tool's, so it must not hide what the calls show.
            let is_stray = logged.rank.is_none()
                && job.histories.iter().any(|history| history.has_unfinished());
            (!is_teardown && !is_stray).then_some(Kind::Crash)
        }
        EventKind::Unreachable if logged.rank.is_some() => Some(Kind::DeadRank),
        EventKind::Exit { .. } if is_victim() => None,
        EventKind::Exit { .. } if logged.event.what.is_fault_signal() => Some(Kind::Crash),
        EventKind::Exit {
            status,
            is_first: true,
        } if status == -SIGKILL || status == 128 + SIGKILL => Some(Kind::DeadRank),
        EventKind::Exit {
            status: 1..,
            is_first: true,
        } => {
            // With no word of its own, it left first only if the others are seen to lose it.
            let errors = || {
                table
                    .events
                    .iter()
                    .filter(|other| is_effect(other) && other.event.what != EventKind::Terminated)
            };
            let is_waiting = logged
                .rank
                .is_some_and(|rank| job.history(rank).has_unfinished());
            let is_lost = |other: &RankEvent| {
                other.rank.is_some()
                    && other.event.what == EventKind::CommunicationError
                    && !other.event.text.to_lowercase().contains("timed out")
            };
            (!is_waiting
                && errors().next().is_some()
                && errors().all(is_lost)
                && job.histories.iter().all(|history| {
                    history.source != crate::evidence::SourceKind::Messages
                        || history.calls.is_empty()
                }))
            .then_some(Kind::DeadRank)
        }
        _ => None,
    }
}

fn fault(job: &JobView, table: &RankTable, kind: Kind, events: &[&RankEvent]) -> Fault {
    let culprits = events.iter().flat_map(|logged| match &logged.event.what {
        EventKind::DuplicateDevice(ranks) if !ranks.is_empty() => ranks.clone(),
        _ => Vec::from_iter(logged.rank),
    });
    let culprits = culprits.sorted().dedup().collect_vec();
    let who = if culprits.is_empty() {
        "a rank".to_owned()
    } else {
        ranks(&culprits)
    };
    let first = &events
        .iter()
        .find(|logged| logged.rank.is_some())
        .unwrap_or(&events[0])
        .event;
    let (deed, help) = match &first.what {
        EventKind::InvalidColor(color) => {
            let color = color.map_or("an invalid colour".to_owned(), |color| {
                format!("the colour {color}")
            });
            (
                format!(
                    "passed {color} to a communicator split{}",
                    entry_point(&first.stack)
                ),
                "a colour must be a non-negative 32-bit integer; a hash that is cut to 32 bits can be negative",
            )
        }
        EventKind::InvalidPeer => (
            format!(
                "named a root or peer that is not in the group{}",
                entry_point(&first.stack)
            ),
            "check whether the call takes a global rank or a rank of the group",
        ),
        EventKind::DuplicateDevice(_) => (
            "shared one GPU".to_owned(),
            "give each rank its own device before the first call, as with `torch.cuda.set_device(local_rank)`",
        ),
        EventKind::Crash(Some(creation)) => (
            lazy_crash(creation),
            "the communicator is made at its first use; create it eagerly to see the fault apart from the call",
        ),
        EventKind::Crash(None) => (
            format!(
                "crashed{} with `{:.120}`",
                entry_point(&first.stack),
                first.text
            ),
            "the other ranks' errors follow from this one",
        ),
        EventKind::Exit {
            status: signal @ ..0,
            ..
        } if kind == Kind::Crash => (
            format!("crashed with signal {}", signal.unsigned_abs()),
            "set `PYTHONFAULTHANDLER=1`, or keep core files, to get its stack",
        ),
        EventKind::Exit {
            status: ..0 | 137, ..
        } => (
            "was killed".to_owned(),
            "look in its host's kernel log; running out of memory is the usual cause",
        ),
        EventKind::Exit { status, .. } => (
            format!("exited with status {status} while the others still communicated"),
            "look in its own output for why",
        ),
        _ => (
            "stopped answering".to_owned(),
            "look at its process and its host",
        ),
    };
    let deed = if culprits.len() > 1 {
        deed.replace("was killed", "were killed")
    } else {
        deed
    };
    let test = first
        .test
        .as_ref()
        .map(|test| format!(", in the test `{test}`"))
        .unwrap_or_default();
    let mut fault = Fault::new(kind, format!("{who} {deed}{test}"))
        .convicting(&culprits)
        .help(help);
    fault.finding.frame = user_frame(&first.stack).cloned();
    let victims = table
        .events
        .iter()
        .filter(|logged| logged.event.what == EventKind::CommunicationError)
        .filter_map(|logged| logged.rank);
    let fault = events
        .iter()
        .take(SHOWN)
        .fold(fault, |fault, logged| fault.quote(logged));
    fault
        .involving(victims)
        .with_repro(repro(job, &first.what, &culprits))
}

/// The function of PyTorch that the user's program called, as ` inside `init_device_mesh``.
fn entry_point(stack: &[StackFrame]) -> String {
    let is_plumbing =
        |frame: &&StackFrame| frame.function.starts_with(['_', '<']) || frame.function == "wrapper";
    let inner = stack
        .iter()
        .take_while(|frame| is_framework(frame))
        .filter(|frame| frame.file.contains("distributed"));
    let outermost = inner
        .clone()
        .filter(|frame| !is_plumbing(frame))
        .last()
        .or(inner.last());
    // A traceback that was cut shows only the private function behind a device mesh.
    if outermost.is_some_and(|frame| frame.function == "_init_process_groups") {
        return " while making a device mesh".to_owned();
    }
    outermost
        .map(|frame| format!(" inside `{}`", frame.function))
        .unwrap_or_default()
}

fn lazy_crash(
    LazyCreation {
        object,
        trigger,
        internal,
    }: &LazyCreation,
) -> String {
    let internal = internal
        .as_ref()
        .map(|call| format!("the {call} of "))
        .unwrap_or_default();
    let trigger = trigger
        .as_ref()
        .map(|call| format!(", reached from {call}"))
        .unwrap_or_default();
    format!("crashed in {internal}lazy {object} creation{trigger}")
}

fn repro(job: &JobView, what: &EventKind, culprits: &[Rank]) -> Option<Reproducer> {
    let op = |is_culprit: bool| match *what {
        EventKind::InvalidColor(color) => Some(ReproOp {
            color: if is_culprit { color.unwrap_or(-2) } else { 0 },
            ..ReproOp::on_world(Operation::Other(SPLIT.into()))
        }),
        EventKind::InvalidPeer => Some(ReproOp {
            root: is_culprit.then_some(Rank(u32::MAX)),
            ..ReproOp::on_world(Operation::named("broadcast"))
        }),
        _ => None,
    };
    let ranks = (0..job.histories.len().max(2) as u32).map(Rank);
    ranks
        .map(|rank| {
            Some((
                rank,
                vec![op(
                    culprits.is_empty() || culprits.binary_search(&rank).is_ok()
                )?],
            ))
        })
        .collect()
}

/// The job failed, and no call or rank shows why.
pub(super) fn unexplained(table: &RankTable) -> Option<Fault> {
    let weight = |logged: &&RankEvent| match &logged.event.what {
        what if what.is_conflict() => 0,
        what if what.is_communication_failure() => 1,
        EventKind::Unresponsive => 1,
        EventKind::Terminated => 3,
        _ => 2,
    };
    let events = table.failures().sorted_by_key(weight).collect_vec();
    let (kind, message) = match (weight(events.first()?), &events[0].event.what) {
        (_, &EventKind::CallConflict(kind)) => (
            kind,
            "the ranks disagree on a call, and the rank that noticed need not be the wrong one",
        ),
        (0, _) => (
            Kind::SizeMismatch,
            "the ranks disagree on a call's size, and the rank that noticed need not be the wrong one",
        ),
        (1, _) => (Kind::Stuck, "communication failed or timed out"),
        (2, _) => (Kind::Crash, "a process failed, and nothing says why"),
        _ => (
            Kind::Stuck,
            "the job was stopped, with no fault among its recorded calls",
        ),
    };
    let first = events[0]
        .rank
        .filter(|_| kind == Kind::Crash)
        .map(|rank| format!(": rank {rank} ended first, but may be a victim"));
    let mut fault = Fault::new(kind, format!("{message}{}", first.unwrap_or_default()))
        .involving(events.iter().filter_map(|logged| logged.rank));
    fault.finding.frame = events
        .iter()
        .find_map(|logged| user_frame(&logged.event.stack))
        .cloned();
    Some(
        events
            .into_iter()
            .unique_by(|logged| (logged.rank, weight(logged)))
            .take(SHOWN)
            .fold(fault, Fault::quote),
    )
}
