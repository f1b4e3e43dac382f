//! Our executor names one rank that missed a call, however many did. If one rank makes a call too
//! many, or comes after the others have gone, the rank that it names is innocent.

use std::collections::{HashMap, HashSet};

use itertools::Itertools;
use quadrille_schedule::Rank;

use super::Facts;
use crate::evidence::EventKind;
use crate::job::{CallWait, DataState, RankEvent, RankTable};
use crate::logs::executor::{is_abort_message, is_departure, raiser};

/// The ranks that missed a call. At most one of the lists has any.
pub(super) struct Absentees {
    /// Named, and not outnumbered by those that missed the call too.
    pub convicted: Vec<Rank>,
    /// Named with no such support, or as absent as one that is.
    pub doubted: Vec<Rank>,
}

pub(super) fn absentees(facts: Facts<'_>) -> Absentees {
    let reports = (facts.table.events.iter())
        .filter_map(|logged| Some((named(logged)?, logged)))
        .into_group_map();
    let (mut convicted, mut doubted) = (Vec::new(), Vec::from_iter(reports.keys().copied()));
    let is_named = |rank: &Rank| reports.contains_key(rank);
    let reporters: HashSet<Rank> = (reports.values().flatten())
        .filter_map(|logged| logged.rank)
        .collect();
    let latecomers: HashSet<Rank> = (reporters.iter().copied())
        .filter(|&rank| !facts.is_blocked[rank.index()] && has_come_after_departure(facts, rank))
        .collect();
    // A rank that left writes no dump and prints no error.
    let has_any_left = (reports.values().flatten()).any(|logged| is_departure(&logged.event.text));
    let is_shown_absent = |&&rank: &&Rank| {
        facts.job.history(rank).data == DataState::Seen
            || has_any_left && !reporters.contains(&rank)
    };
    let mut outnumbering: Vec<Rank> = Vec::new();
    for stall in &facts.programs.stalls {
        let (late, absent): (Vec<Rank>, Vec<Rank>) = (stall.awaited.iter())
            .filter(|rank| !facts.is_blocked[rank.index()])
            .partition(|rank| latecomers.contains(rank));
        let callers = callers(facts, stall) + late.len();
        if absent.iter().filter(is_shown_absent).count() > callers {
            outnumbering.extend(&absent);
        }
        let mut involved = (stall.waiters.iter().map(|at| at.rank)).chain(absent.iter().copied());
        if involved.any(|rank| has_ended_in_doubt(facts, rank)) {
            doubted.extend(&absent);
        }
        if absent.len() <= callers {
            convicted.extend(absent.into_iter().filter(is_named));
        } else if absent.iter().any(is_named) {
            doubted.extend(absent);
        }
    }
    let most_named = named_by_most(facts, &reports, &latecomers);
    convicted.extend(most_named.filter(|rank| !outnumbering.contains(rank)));
    if !convicted.is_empty() {
        doubted.clear();
    }
    let [convicted, doubted] =
        [convicted, doubted].map(|ranks| ranks.into_iter().sorted().dedup().collect());
    Absentees { convicted, doubted }
}

/// The rank that an error says missed a call.
fn named(logged: &RankEvent) -> Option<Rank> {
    match logged.event.what {
        EventKind::Missed(rank) => rank,
        _ => None,
    }
}

/// How many ranks made the call, including those that are done with it.
fn callers(facts: Facts<'_>, stall: &CallWait) -> usize {
    let at = stall.waiters[0];
    match facts.job.operation(at).is_point_to_point() {
        true => stall.waiters.len(),
        false => facts.job.instance(at).len(),
    }
}

/// A departure is noticed at once, so a rank that is a little behind dumps before it makes the call.
/// Its error shows that it made one, which needed the rank that left if all of its calls do.
fn has_come_after_departure(facts: Facts<'_>, rank: Rank) -> bool {
    let leaver = |logged: &RankEvent| {
        named(logged).filter(|_| is_from_call(logged) && is_departure(&logged.event.text))
    };
    let Some(leaver) = facts.table.events_of(rank).iter().find_map(leaver) else {
        return false;
    };
    let mut calls = facts.job.history(rank).calls.iter();
    (facts.job.groups.iter()).all(|group| !group.has(rank) || group.has(leaver))
        && !calls.any(|call| call.signature.operation.is_point_to_point())
}

/// Whether a call returned this error. A rank dumps it, and prints it as it aborts, in a call or not.
fn is_from_call(logged: &RankEvent) -> bool {
    logged.event.is_from_log() && !is_abort_message(&logged.event.text)
}

/// Whether a rank ended the job in a way that may be the effect of waiting.
fn has_ended_in_doubt(facts: Facts<'_>, rank: Rank) -> bool {
    facts.table.timed_out.contains(&rank)
        || facts.table.events_of(rank).iter().any(|logged| {
            logged.event.what == EventKind::CommunicationError
                && raiser(&logged.event.text) == Some(rank.0)
        })
}

/// Whether a rank gave up on a call, and its dump shows no other error. If it does, the wait may have
/// been long before.
pub(super) fn ended_by_giving_up(table: &RankTable, rank: Rank) -> bool {
    let gave_up = EventKind::Missed(None);
    table.has(rank, &gave_up)
        && (table.events_of(rank).iter())
            .all(|logged| logged.event.is_from_log() || logged.event.what == gave_up)
}

/// The rank that two or more certainly name, if fewer can have named any other.
fn named_by_most(
    facts: Facts<'_>,
    reports: &HashMap<Rank, Vec<&RankEvent>>,
    latecomers: &HashSet<Rank>,
) -> Option<Rank> {
    let (&rank, count) = (reports.iter())
        .map(|(rank, reports)| (rank, witnesses(facts, reports, latecomers)))
        .max_by_key(|&(_, count)| count)?;
    let mut rivals = reports.iter().filter(|(other, _)| **other != rank);
    (count >= 2 && rivals.all(|(_, reports)| reporters_at_most(reports) < count)).then_some(rank)
}

/// How many ranks had the error from a call. Lines of no known rank may all be one rank's.
fn witnesses(facts: Facts<'_>, reports: &[&RankEvent], latecomers: &HashSet<Rank>) -> usize {
    let is_idle = |rank: &Rank| {
        facts.job.is_dumped()
            && !facts.job.history(*rank).calls.is_empty()
            && !facts.is_blocked[rank.index()]
            && !latecomers.contains(rank)
    };
    (reports.iter())
        .filter(|logged| is_from_call(logged))
        .filter_map(|logged| logged.rank)
        .filter(|rank| !is_idle(rank))
        .unique()
        .count()
}

/// Lines of no known rank may also each be another rank's.
fn reporters_at_most(reports: &[&RankEvent]) -> usize {
    let ranks = reports.iter().map(|logged| logged.rank);
    ranks.clone().flatten().unique().count() + ranks.filter(Option::is_none).count()
}
