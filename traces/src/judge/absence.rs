//! Ranks that others wait for, and that wait for nobody themselves.

use itertools::Itertools;
use quadrille_schedule::Rank;

use super::{Facts, Fault, SHOWN, ranks, subject};
use crate::diagnosis::Kind;
use crate::emit::{Act, Scene};
use crate::evidence::{Backend, Happening, Operation, Source};
use crate::job::{CallRef, Job, Noted, SPLIT, Sight, Stall, is_same_step, is_unfinished};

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
    /// Heard from, but in a file that is damaged or out of date.
    obscure: Vec<Rank>,
}

impl<'a> Roots<'a> {
    pub fn new(facts: Facts<'a>, explained: &[Rank]) -> Self {
        let Facts {
            job,
            roster,
            programs,
            ..
        } = facts;
        let named = namings(facts)
            .flat_map(|(_, ranks)| ranks.iter().copied())
            .sorted()
            .dedup()
            .collect_vec();
        // Our executor stops every rank at the first error, so one that is merely behind is innocent.
        let stalls = programs
            .stalls
            .iter()
            .filter(|_| !job.is_from(Backend::Quadrille));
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
        };
        for rank in awaited.keys().chain(&named).copied().sorted().dedup() {
            let history = job.history(rank);
            let is_stated = |group: &u32| job.is_dumped() || history.latest(*group).is_some();
            let list = match history.sight {
                _ if facts.is_blocked[rank.index()] || explained.binary_search(&rank).is_ok() => {
                    continue;
                }
                _ if roster
                    .events_of(rank)
                    .iter()
                    .any(|noted| shows_waiting(job, noted)) =>
                {
                    &mut roots.hidden
                }
                Sight::Unseen if job.is_dumped() => &mut roots.silent,
                _ if named.binary_search(&rank).is_ok() => &mut roots.idle,
                Sight::Damaged => &mut roots.obscure,
                _ if history.is_outdated => &mut roots.obscure,
                Sight::Seen if awaited[&rank].iter().any(is_stated) => &mut roots.idle,
                _ => &mut roots.silent,
            };
            list.push(rank);
        }
        // Of several ranks that use gloo's unrecorded messages, any may be waiting for another.
        if roots.idle.len() + roots.hidden.len() + roots.silent.len() + roots.obscure.len() > 1 {
            let uses_messages = |rank: &mut Rank| {
                job.history(*rank)
                    .calls
                    .iter()
                    .any(|call| call.unrecorded > 0)
                    && !has_other_fate(facts, *rank)
            };
            let users = roots.idle.extract_if(.., uses_messages).collect_vec();
            roots.hidden.extend(users);
        }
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
        if self.idle.is_empty() || !self.has_stopped(&stalls) {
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
            (false, _) => Some(self.missing(&self.idle, &stalls).convicting(&self.idle)),
            (true, [_])
                if job.is_dumped()
                    || self
                        .idle
                        .iter()
                        .all(|&rank| self.facts.roster.has(rank, &Happening::Finished))
                    || is_split(job, stalls[0]) =>
            {
                Some(self.surplus(stalls[0]))
            }
            (true, _) => None,
        }
    }

    /// What is left to say when no live rank is convicted: a fault, or why there may be none.
    pub fn others(&self) -> Option<Result<Fault, String>> {
        let (job, roster) = (self.facts.job, self.facts.roster);
        let live = [&self.idle[..], &self.hidden, &self.obscure].concat();
        let all = [&live[..], &self.silent].concat();
        let stalls = self.stalls_for(&all);
        let is_skew =
            all.iter().all(|&rank| job.history(rank).is_outdated) && !roster.shows_failure();
        if all.is_empty() {
            return None;
        } else if is_skew {
            return Some(Err(format!(
                "{} dumped earlier than the others, who are in calls that may yet finish",
                ranks(&all)
            )));
        } else if !self.has_stopped(&stalls) {
            return Some(Err(format!(
                "{} logged fewer calls than the others, but nothing shows that the job failed; the log may be cut short",
                ranks(&all)
            )));
        }
        if self.is_silence_telling() {
            return Some(Ok(self
                .missing(&self.silent, &self.stalls_for(&self.silent))
                .convicting(&self.silent)));
        }
        let mut fault = self.missing(&all, &stalls).suspecting(&all);
        if !self.hidden.is_empty() {
            let text = format!(
                "{} may be waiting in calls that are not recorded, such as gloo's sends and receives",
                ranks(&self.hidden)
            );
            fault = fault
                .claim(
                    text,
                    self.hidden
                        .iter()
                        .map(|&rank| job.history(rank))
                        .filter(|history| history.sight == Sight::Seen)
                        .map(|history| history.cite(u32::MAX)),
                )
                .staged(None);
        }
        Some(Ok(fault))
    }

    fn stalls_for(&self, ranks: &[Rank]) -> Vec<&'a Stall> {
        let ranks = ranks.iter().sorted().collect_vec();
        let is_root = |rank: &Rank| ranks.binary_search(&rank).is_ok();
        // The most direct first: those that wait for nobody else.
        let stalls = self
            .facts
            .programs
            .stalls
            .iter()
            .filter(|stall| stall.awaited.iter().any(is_root));
        stalls
            .sorted_by_key(|stall| {
                (
                    !self
                        .facts
                        .job
                        .group_of(stall.waiters[0])
                        .presumed
                        .is_empty(),
                    stall.awaited.iter().filter(|rank| !is_root(rank)).count(),
                )
            })
            .collect()
    }

    /// Whether the job has stopped, as opposed to its log. A log of calls does not show that by itself.
    fn has_stopped(&self, stalls: &[&Stall]) -> bool {
        let Facts { job, roster, .. } = self.facts;
        let has_left = !self.idle.is_empty()
            && self
                .idle
                .iter()
                .all(|&rank| roster.has(rank, &Happening::Finished));
        let has_gone_on = |stall: &&Stall| {
            is_split(job, stall)
                || is_unfinished(job.call(stall.waiters[0]))
                    && stall
                        .awaited
                        .iter()
                        .any(|&rank| !job.history(rank).calls.is_empty())
        };
        job.source != Source::CallLog
            || roster.shows_failure()
            || has_left
            || stalls.iter().any(has_gone_on)
    }

    /// Whether an idle rank cannot simply have come to the end of the program.
    fn is_interrupted(&self, rank: Rank) -> bool {
        let history = self.facts.job.history(rank);
        history.ends_mid_step()
            || history.late_call.is_some()
            || history.frozen_at.is_some()
            || self.facts.roster.has(rank, &Happening::Unresponsive)
    }

    /// How many ranks of sibling groups are at rest without having made the awaited call either.
    fn stopped_alike(&self, stalls: &[&Stall]) -> usize {
        let (job, call) = (self.facts.job, self.facts.job.call(stalls[0].waiters[0]));
        let is_alike = |group: &&crate::job::Group| {
            let last = |group: &crate::job::Group| {
                group
                    .meeting(call.number.wrapping_sub(1))
                    .first()
                    .map(|seat| &job.call(seat.at).signature)
            };
            group.meeting(call.number).is_empty()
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
            roster,
            programs,
            ..
        } = self.facts;
        let is_stuck_apart = |stall: &Stall| {
            stall.awaited.is_empty()
                && job.group_of(stall.waiters[0]).is_certain
                && !job.is_finished_elsewhere(stall.waiters[0])
        };
        let is_victim = |&rank: &Rank| roster.has(rank, &Happening::CommunicationError);
        let is_named = |rank: &Rank| namings(self.facts).any(|(_, named)| named.contains(rank));
        let has_conflict = roster
            .events
            .iter()
            .any(|noted| noted.event.what == Happening::SizeConflict);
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
        let is_rare = match job.source {
            Source::Recorder(_) => {
                unseen <= DEATHS_MAX
                    && 2 * unseen <= job.histories.len()
                    && (unseen == 1 || self.silent.iter().all(is_alone))
            }
            Source::Messages | Source::CallLog => {
                unseen == 1
                    && !roster.is_lossy
                    && job.histories.len() > 2
                    && self.hidden.is_empty()
                    && self.silent.iter().all(is_alone)
            }
            Source::Profile | Source::Snapshot => false,
        };
        !self.silent.is_empty()
            && !has_conflict
            && !self.silent.iter().any(is_victim)
            && (self.silent.iter().all(is_named)
                || is_rare
                    && self.idle.is_empty()
                    && self.obscure.is_empty()
                    && !programs.stalls.iter().any(is_stuck_apart))
    }

    fn missing(&self, absent: &[Rank], stalls: &[&Stall]) -> Fault {
        let job = self.facts.job;
        let is_gone = job.is_dumped()
            && absent
                .iter()
                .all(|&rank| job.history(rank).sight == Sight::Unseen);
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
            Some(stall) if is_split(job, stall) => (
                Kind::SplitMismatch,
                format!("{} never joined {call}", ranks(absent)),
                "every member of the parent must call the split, even one that wants no group",
            ),
            _ if absent.iter().all(|&rank| {
                job.history(rank).sight == Sight::Damaged || job.history(rank).is_outdated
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
            _ => (
                Kind::MissingRank,
                format!("{} never joined {call}", ranks(absent)),
                "it is slow, stuck outside communication, or skipped a call; `py-spy dump` on it shows which",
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
        for (noted, _) in namings(self.facts).take(2) {
            fault = fault.quote(noted).involving(noted.rank);
        }
        for stall in stalls {
            fault = fault.claim_wait(job, stall);
        }
        let is_in_program = matches!(kind, Kind::MissingRank | Kind::SplitMismatch)
            && absent
                .iter()
                .all(|&rank| job.history(rank).frozen_at.is_none());
        fault.staged(
            stalls
                .first()
                .filter(|_| is_in_program)
                .map(|stall| scene(job, stall, absent)),
        )
    }

    /// One rank waits in a call that all the others have ended without.
    fn surplus(&self, stall: &Stall) -> Fault {
        let (job, at) = (self.facts.job, stall.waiters[0]);
        let kind = if is_split(job, stall) {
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
        let lasts = self
            .idle
            .iter()
            .filter_map(|&rank| job.last_call(rank))
            .map(|last| job.cite(last));
        let fault = fault.involving(self.idle.iter().copied()).claim(
            format!(
                "{} stopped before it, with nothing unfinished",
                ranks(&self.idle)
            ),
            lasts,
        );
        fault.help("every member must make the call; look for a condition or a count of steps that differs between ranks").staged(Some(scene(job, stall, &self.idle)))
    }
}

/// The events in which a rank names those it gave up on.
fn namings(facts: Facts<'_>) -> impl Iterator<Item = (&Noted, &[Rank])> {
    facts
        .roster
        .events
        .iter()
        .filter_map(|noted| match &noted.event.what {
            Happening::WaitedFor(ranks) => Some((noted, &ranks[..])),
            _ => None,
        })
}

/// Whether an event shows its rank waiting in a call that the source does not list.
fn shows_waiting(job: &Job, noted: &Noted) -> bool {
    let event = &noted.event;
    let is_collective = |frame: &crate::evidence::Frame| {
        frame.is_framework()
            && matches!(Operation::named(&frame.function), Operation::Collective(_))
    };
    match event.what {
        Happening::WaitedFor(_) => !job.is_from(Backend::Quadrille),
        Happening::Creation { is_complete, .. } => !is_complete,
        Happening::CommunicationError => {
            event.text.to_lowercase().contains("timed out")
                && !(job.is_dumped()
                    && (event.stack.is_empty() || event.stack.iter().any(is_collective)))
        }
        _ => false,
    }
}

/// Whether a rank that might be in an unrecorded message is known not to be: others there timed out, and it did not.
fn has_other_fate(facts: Facts<'_>, rank: Rank) -> bool {
    let has_timed_out = |other: Rank| {
        facts.is_blocked[other.index()] && !facts.roster.has(other, &Happening::CommunicationError)
    };
    let is_log_complete = facts.roster.shows_failure()
        && !facts.roster.is_lossy
        && !facts.job.ranks().any(has_timed_out);
    let has_dead_rank = facts.job.unseen().next().is_some();
    is_log_complete
        && !has_dead_rank
        && facts.roster.events_of(rank).is_empty()
        && facts
            .roster
            .events
            .iter()
            .any(|noted| shows_waiting(facts.job, noted))
}

fn is_split(job: &Job, stall: &Stall) -> bool {
    matches!(job.operation(stall.waiters[0]), Operation::Other(name) if name == SPLIT)
}

/// Gloo counts the sends and receives that it does not record, so a waiter's count shows one skipped.
fn skipped_message(job: &Job, stalls: &[&Stall]) -> Option<Fault> {
    let shortfall = |&at: &CallRef| {
        let (now, earlier) = (
            job.call(at),
            &job.history(at.rank).calls[..at.index as usize],
        );
        // The first such call may follow the program's start rather than a whole step.
        let like = earlier
            .iter()
            .filter(|call| is_same_step(call, now))
            .map(|call| call.unrecorded)
            .collect_vec();
        let usual = like
            .iter()
            .skip(usize::from(like.len() > 1))
            .all_equal_value()
            .ok()?;
        (now.unrecorded < *usual).then_some((at, *usual))
    };
    let waiters = stalls
        .iter()
        .flat_map(|stall| &stall.waiters)
        .filter(|_| job.is_from(Backend::Gloo));
    let short = waiters.filter_map(shortfall).collect_vec();
    let &(first, usual) = short.first()?;
    let (calls, culprits) = (
        short.iter().map(|found| found.0).collect_vec(),
        short.iter().map(|found| found.0.rank).collect_vec(),
    );
    let message = format!(
        "{} a send or receive before {}",
        subject(&culprits, ["skipped"; 2]),
        job.full_name(first)
    );
    let rest = format!(
        "{} sends and receives before this call, and {usual} in earlier steps",
        job.call(first).unrecorded
    );
    let fault = Fault::new(Kind::Unmatched, message)
        .convicting(&culprits)
        .about(job, &calls)
        .claim_of(job, &calls, ["made"; 2], &rest);
    let fault = fault
        .involving(stalls[0].awaited.iter().copied())
        .claim_wait(job, stalls[0]);
    Some(
        fault
            .help("its peer is still in the other end of that message, which gloo does not record"),
    )
}

/// Claims where an absent rank was last seen.
fn last_seen(job: &Job, fault: Fault, rank: Rank, group: Option<u32>) -> Fault {
    let history = job.history(rank);
    let reach = group.and_then(|group| {
        Some((
            history.reach.get(&group)?,
            &job.groups[group as usize].label,
        ))
    });
    match (
        history.sight,
        &history.late_call,
        job.last_call(rank),
        reach,
    ) {
        (Sight::Unseen, ..) if !history.file.is_empty() => fault.claim(
            format!("the dump of rank {rank} is empty"),
            [history.cite(u32::MAX)],
        ),
        (Sight::Unseen, ..) => fault.claim(format!("no call of rank {rank} is on record"), []),
        (Sight::Damaged, ..) => fault.claim(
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
        (.., Some((reach, label))) => fault.claim(
            format!(
                "rank {rank} has nothing unfinished; its last call in {label} is #{}",
                reach.latest
            ),
            [history.cite(reach.at)],
        ),
        _ => fault.claim(
            format!("rank {rank} is in no call"),
            [history.cite(u32::MAX)],
        ),
    }
}

fn scene(job: &Job, stall: &Stall, absent: &[Rank]) -> Scene {
    let at = stall.waiters[0];
    let members = match job.peer(job.call(at)) {
        Some(peer) => vec![at.rank, peer],
        None => job.group_of(at).known_members().collect(),
    };
    let acts = |rank: Rank| Vec::from_iter((!absent.contains(&rank)).then(|| Act::of(job, at)));
    members.into_iter().map(|rank| (rank, acts(rank))).collect()
}
