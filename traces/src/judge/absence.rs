//! Ranks that others wait for, and that wait for nobody themselves.

use itertools::Itertools;
use quadrille_schedule::Rank;

use super::habit::{self, Conduct};
use super::missed::{Absentees, absentees, ended_by_giving_up};
use super::missing::{missing, namings, surplus};
use super::unrecorded::{Veil, shows_waiting, skipped_message};
use super::{Facts, Fault, SKEW, ranks};
use crate::evidence::{DumpKind, EventKind, SourceKind};
use crate::job::{CallRef, CallWait, DataState, is_unfinished};

/// With more dumps missing than this, a launcher or a full disk is likelier than so many deaths.
const DEATHS_MAX: usize = 2;

/// Where the waits end, by how much is known there.
pub(super) struct Roots<'a> {
    facts: Facts<'a>,
    /// Seen alive, and in no call.
    idle: Vec<Rank>,
    /// Perhaps in a call that the source does not record.
    hidden: Vec<Rank>,
    /// Not heard from.
    silent: Vec<Rank>,
    /// Heard from, but in a file that is damaged or out of date; or accused on too little.
    obscure: Vec<Rank>,
    /// Those that other ranks accuse by name, sorted.
    named: Vec<Rank>,
    /// Whether the ranks that wait may be the wrong ones.
    is_doubted: bool,
}

impl<'a> Roots<'a> {
    pub fn new(facts: Facts<'a>, explained: &[Rank]) -> Self {
        let Facts {
            job,
            table,
            programs,
            ..
        } = facts;
        let Absentees { convicted, doubted } = absentees(facts);
        let named = namings(facts)
            .filter(|(logged, _)| !matches!(logged.event.what, EventKind::Missed(_)))
            .flat_map(|(_, ranks)| ranks.iter().copied())
            .chain(convicted)
            .sorted()
            .dedup()
            .collect_vec();
        // Our executor stops every rank at the first error, so one that is merely behind is innocent.
        let has_given_up = |at: &CallRef| ended_by_giving_up(table, at.rank);
        let stalls = programs.stalls.iter().filter(|stall| {
            !job.is_from(DumpKind::Quadrille) || stall.waiters.iter().any(has_given_up)
        });
        let awaited = stalls
            .flat_map(|stall| {
                stall
                    .awaited
                    .iter()
                    .map(|&rank| (rank, job.call(stall.waiters[0]).group))
            })
            .into_group_map();
        let mut roots = Self {
            facts,
            idle: Vec::new(),
            hidden: Vec::new(),
            silent: Vec::new(),
            obscure: Vec::new(),
            named: named.clone(),
            is_doubted: !doubted.is_empty(),
        };
        let all = awaited.keys().chain(&named).chain(&doubted);
        for rank in all.copied().sorted().dedup() {
            let history = job.history(rank);
            let is_stated = |group: &u32| job.is_dumped() || history.latest(*group).is_some();
            let list = match history.data {
                _ if facts.is_blocked[rank.index()] || explained.binary_search(&rank).is_ok() => {
                    continue;
                }
                _ if table
                    .events_of(rank)
                    .iter()
                    .any(|logged| shows_waiting(job, logged)) =>
                {
                    &mut roots.hidden
                }
                _ if doubted.binary_search(&rank).is_ok()
                    && named.binary_search(&rank).is_err() =>
                {
                    &mut roots.obscure
                }
                DataState::Unseen if job.is_dumped() => &mut roots.silent,
                _ if named.binary_search(&rank).is_ok() => &mut roots.idle,
                DataState::Damaged => &mut roots.obscure,
                _ if history.is_outdated => &mut roots.obscure,
                DataState::Seen if awaited[&rank].iter().any(is_stated) => &mut roots.idle,
                _ => &mut roots.silent,
            };
            list.push(rank);
        }
        // A rank that is at fault elsewhere may also be what an idle one waits for.
        let is_alone = explained.is_empty()
            && roots.idle.len() + roots.hidden.len() + roots.silent.len() + roots.obscure.len()
                == 1;
        let veiled = Veil::new(facts, is_alone);
        let hidden = roots
            .idle
            .extract_if(.., |rank| veiled.covers(*rank))
            .collect_vec();
        roots.hidden.extend(hidden);
        roots
    }

    /// The fault of the live ranks, if the evidence convicts any.
    pub fn live(&self) -> Option<Fault> {
        let job = self.facts.job;
        let passive = [&self.idle[..], &self.hidden].concat();
        if let Some(fault) = skipped_message(job, &self.stalls_for(&passive)) {
            return Some(fault);
        }
        let stalls = self.stalls_for(&self.idle);
        if self.idle.is_empty() || !self.has_stopped(&stalls) || self.facts.is_skewed() {
            return None;
        }
        let waiters = stalls
            .iter()
            .flat_map(|stall| &stall.waiters)
            .map(|at| at.rank)
            .sorted()
            .dedup()
            .collect_vec();
        let is_surplus = !stalls.is_empty()
            && waiters.len() < self.idle.len() + self.stopped_alike(&stalls)
            && !self.idle.iter().all(|&rank| self.is_interrupted(rank));
        match (is_surplus, &waiters[..]) {
            (false, _) => Some(missing(self.facts, &self.idle, &stalls).convicting(&self.idle)),
            (true, [_])
                if job.is_dumped()
                    || self
                        .idle
                        .iter()
                        .all(|&rank| self.facts.table.has(rank, &EventKind::Finished))
                    || job.is_split(stalls[0].waiters[0]) =>
            {
                Some(surplus(self.facts, stalls[0], &self.idle))
            }
            (true, _) => None,
        }
    }

    /// What is left to say when no live rank is convicted: a fault, or why there may be none.
    pub fn others(&self) -> Option<Result<Fault, String>> {
        let job = self.facts.job;
        let live = [&self.idle[..], &self.hidden, &self.obscure].concat();
        let all = [&live[..], &self.silent].concat();
        let stalls = self.stalls_for(&all);
        if all.is_empty() {
            return None;
        } else if self.facts.is_skewed() {
            return Some(Err(SKEW.to_owned()));
        } else if !self.has_stopped(&stalls) {
            return Some(Err(format!(
                "{} logged fewer calls than the others, but nothing shows that the job failed; the log may be cut short",
                ranks(&all)
            )));
        }
        if self.is_silence_telling() {
            return Some(Ok(missing(
                self.facts,
                &self.silent,
                &self.stalls_for(&self.silent),
            )
            .convicting(&self.silent)));
        }
        let mut fault = missing(self.facts, &all, &stalls).suspecting(&all);
        if self.is_doubted {
            fault =
                fault.help("they may be late, or a rank that waits may have made a call too many");
        }
        if !self.hidden.is_empty() {
            let text = format!(
                "{} may be waiting in calls that this source does not show as open",
                ranks(&self.hidden)
            );
            fault = fault
                .claim(
                    text,
                    self.hidden
                        .iter()
                        .map(|&rank| job.history(rank))
                        .filter(|history| history.data == DataState::Seen)
                        .map(|history| history.cite(u32::MAX)),
                )
                .with_repro(None);
        }
        Some(Ok(fault))
    }

    fn stalls_for(&self, ranks: &[Rank]) -> Vec<&'a CallWait> {
        let ranks = ranks.iter().sorted().collect_vec();
        let is_root = |rank: &Rank| ranks.binary_search(&rank).is_ok();
        // The most direct first: collectives that wait for nobody else, and of those the absent rank's next.
        let stalls = self
            .facts
            .programs
            .stalls
            .iter()
            .filter(|stall| stall.awaited.iter().any(is_root));
        let directness = |stall: &&CallWait| {
            let (job, at) = (self.facts.job, stall.waiters[0]);
            let others = stall.awaited.iter().filter(|rank| !is_root(rank)).count();
            let previous = job.history(at.rank).calls[..at.index as usize].last();
            let last = stall
                .awaited
                .iter()
                .find(|rank| is_root(rank))
                .and_then(|&rank| job.history(rank).calls.last());
            let is_next = previous.map(|call| &call.signature) == last.map(|call| &call.signature);
            let is_guess = stall
                .awaited
                .iter()
                .any(|rank| job.group_of(at).presumed.contains(rank));
            (
                job.operation(at).is_point_to_point(),
                others,
                is_guess,
                !is_next,
                job.call(at).time_ns,
            )
        };
        stalls.sorted_by_cached_key(directness).collect()
    }

    /// Whether the job has stopped, as opposed to its log. A log of calls does not show that by itself.
    fn has_stopped(&self, stalls: &[&CallWait]) -> bool {
        let Facts { job, table, .. } = self.facts;
        let has_left = !self.idle.is_empty()
            && self
                .idle
                .iter()
                .all(|&rank| table.has(rank, &EventKind::Finished));
        let has_gone_on = |stall: &&CallWait| {
            job.is_split(stall.waiters[0])
                || is_unfinished(job.call(stall.waiters[0]))
                    && stall
                        .awaited
                        .iter()
                        .any(|&rank| !job.history(rank).calls.is_empty())
        };
        job.source != SourceKind::CallLog
            || table.shows_failure()
            || has_left
            || stalls.iter().any(has_gone_on)
    }

    /// Whether an idle rank cannot simply have come to the end of the program.
    fn is_interrupted(&self, rank: Rank) -> bool {
        let history = self.facts.job.history(rank);
        history.ends_mid_step()
            || history.late_call.is_some()
            || history.frozen_at.is_some()
            || self.facts.table.has(rank, &EventKind::Unresponsive)
    }

    /// How many ranks of sibling groups are at rest without having made the awaited call either.
    fn stopped_alike(&self, stalls: &[&CallWait]) -> usize {
        let (job, call) = (self.facts.job, self.facts.job.call(stalls[0].waiters[0]));
        let is_alike = |group: &&crate::job::JobGroup| {
            let last = |group: &crate::job::JobGroup| {
                group
                    .instance(call.number.wrapping_sub(1))
                    .first()
                    .map(|entry| &job.call(entry.at).signature)
            };
            group.instance(call.number).is_empty()
                && last(group).is_some()
                && last(group) == last(job.group_of(stalls[0].waiters[0]))
                && group
                    .members
                    .iter()
                    .all(|rank| !self.facts.is_blocked[rank.index()])
        };
        job.siblings(call.group)
            .filter(|_| !call.signature.operation.is_point_to_point())
            .filter(is_alike)
            .map(|group| group.members.len())
            .sum()
    }

    /// Silence convicts only if it is rare, and nothing else could explain the waits.
    fn is_silence_telling(&self) -> bool {
        let Facts {
            job,
            table,
            programs,
            ..
        } = self.facts;
        let is_stuck_apart = |stall: &CallWait| {
            stall.awaited.is_empty()
                && job.group_of(stall.waiters[0]).is_certain
                && !job.is_finished_elsewhere(stall.waiters[0])
        };
        let is_victim = |&rank: &Rank| table.has(rank, &EventKind::CommunicationError);
        let is_named = |rank: &Rank| self.named.binary_search(rank).is_ok();
        let has_conflict = table
            .events
            .iter()
            .any(|logged| logged.event.what.is_conflict());
        let is_alone = |rank: &Rank| {
            programs.stalls.iter().any(|stall| {
                stall.awaited.contains(rank)
                    && stall
                        .awaited
                        .iter()
                        .all(|other| self.silent.contains(other) || self.hidden.contains(other))
            })
        };
        let unseen = job.unseen().count().max(self.silent.len());
        // A log is silent on a rank for too many reasons: it is an excerpt, or the rank waits elsewhere.
        let is_rare = job.is_dumped()
            && unseen <= DEATHS_MAX
            && 2 * unseen <= job.histories.len()
            && (unseen == 1 || self.silent.iter().all(is_alone));
        // A waiter that is out of order explains the hang, with the silent rank waiting for it.
        let has_changed = |at: &CallRef| {
            let calls = habit::recent(&job.history(at.rank).calls, at.index as usize + 1, |_| true);
            !job.operation(*at).is_point_to_point()
                && habit::conduct(&calls, |call| call.group != job.call(*at).group)
                    == Conduct::Changed
        };
        let mut waiters = programs.stalls.iter().flat_map(|stall| &stall.waiters);
        !self.silent.is_empty()
            && !has_conflict
            && !self.silent.iter().any(is_victim)
            && (self.silent.iter().all(is_named)
                || is_rare
                    && self.idle.is_empty()
                    && self.obscure.is_empty()
                    && !waiters.any(has_changed)
                    && !programs.stalls.iter().any(is_stuck_apart))
    }
}
