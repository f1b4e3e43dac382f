//! Makes a job of one source's accounts.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use quadrille_schedule::{Collective, Rank};
use rayon::prelude::*;
use rustc_hash::{FxHashMap, FxHashSet};

use super::{CallRef, History, Job, Reach, Roster, Seat, Sight, is_unfinished, members, pseudo};
use crate::evidence::{Account, Backend, Call, Membership, Operation, Progress, Signature, Source};

/// How far a dump's counter may be past the calls that any rank lists, and still count collectives.
const COUNTER_LEAD_MAX: u64 = 64;

impl Job {
    pub(crate) fn new(
        source: Source,
        mut accounts: BTreeMap<Rank, Account>,
        roster: &Roster,
    ) -> Self {
        accounts.values_mut().for_each(tidy);
        pseudo::restate_creations(&mut accounts);
        pseudo::restate_counts(&mut accounts);
        let (groups, indices) = members::identify(&accounts, roster.size, roster.is_size_stated);
        let mut histories = (0..roster.size)
            .map(|_| History::unseen(source))
            .collect_vec();
        let mut counters = Vec::new();
        for ((rank, mut account), indices) in accounts.into_iter().zip(indices) {
            account
                .calls
                .iter_mut()
                .for_each(|call| call.group = indices[call.group as usize]);
            histories[rank.index()] = History::new(&mut account, source);
            counters.push((rank, indices.into_iter().zip(account.groups).collect_vec()));
        }
        let mut job = Self {
            source,
            histories,
            groups,
        };
        job.seat();
        let is_message = |call: &&Call| call.signature.operation.is_point_to_point();
        let messages = job
            .histories
            .iter()
            .flat_map(|history| &history.calls)
            .filter(is_message);
        let with_messages: FxHashSet<u32> = messages.map(|call| call.group).collect();
        for (rank, memberships) in counters {
            job.read_counters(rank, &memberships, &with_messages);
        }
        job.presume_members(roster.is_size_stated);
        job.infer_progress(roster);
        job
    }

    pub(super) fn seat(&mut self) {
        self.groups.iter_mut().for_each(|group| group.seats.clear());
        for (history, rank) in self.histories.iter().zip((0..).map(Rank)) {
            for (call, index) in history.calls.iter().zip(0..) {
                if !call.signature.operation.is_point_to_point() {
                    self.groups[call.group as usize].seats.push(Seat {
                        number: call.number,
                        at: CallRef { rank, index },
                    });
                }
            }
        }
        self.groups
            .par_iter_mut()
            .for_each(|group| group.seats.sort_by_key(|seat| seat.number));
    }

    /// Counters say how far a rank got where it lists no call, or only the unfinished ones.
    fn read_counters(
        &mut self,
        rank: Rank,
        memberships: &[(u32, Membership)],
        with_messages: &FxHashSet<u32>,
    ) {
        let history = &mut self.histories[rank.index()];
        let is_dump = matches!(history.source, Source::Recorder(_));
        let lists_finished = history.calls.iter().any(|call| !is_unfinished(call));
        // Gloo's counters count sends and receives too.
        if history.source == Source::Recorder(Backend::Gloo) || is_dump && lists_finished {
            return;
        }
        let is_loose = |group: &Membership| is_dump && group.name.is_empty();
        let loose = memberships
            .iter()
            .filter(|(_, group)| is_loose(group))
            .filter_map(|(_, group)| group.enqueued)
            .collect_vec();
        for (index, membership) in memberships.iter().filter(|(_, group)| !is_loose(group)) {
            let seats = &self.groups[*index as usize].seats;
            let (lowest, highest) = (
                seats.first().map_or(0, |seat| seat.number),
                seats.last().map(|seat| seat.number),
            );
            // Under NCCL a counter holds the latest call's number, which may be a send's.
            let is_plausible = |counter: &u64| {
                !is_dump
                    || highest
                        .is_some_and(|highest| *counter <= highest.saturating_add(COUNTER_LEAD_MAX))
            };
            let guess = || {
                loose
                    .iter()
                    .copied()
                    .filter(|counter| counter + 1 >= lowest && is_plausible(counter))
                    .min()
            };
            history.is_busy |= !is_dump
                && membership.completed.is_some()
                && membership.enqueued > membership.completed;
            let Some(enqueued) = membership.enqueued.or_else(guess).filter(is_plausible) else {
                continue;
            };
            let has_messages = with_messages.contains(index);
            if has_messages && history.reach.contains_key(index) {
                continue;
            }
            let reach = history.reach.entry(*index).or_insert(Reach {
                at: membership.at,
                ..Reach::default()
            });
            reach.latest = reach.latest.max(enqueued);
            reach.done = reach.done.max(
                membership
                    .completed
                    .filter(|&done| done <= enqueued && !has_messages)
                    .unwrap_or(0),
            );
        }
    }
}

impl History {
    pub(super) fn unseen(source: Source) -> Self {
        Self {
            sight: Sight::Unseen,
            source,
            file: Default::default(),
            calls: Vec::new(),
            reach: FxHashMap::default(),
            is_whole: false,
            has_silent_group: false,
            is_busy: false,
            is_outdated: false,
            frozen_at: None,
            late_call: None,
        }
    }

    fn new(account: &mut Account, view: Source) -> Self {
        let sight = match account.source {
            Source::Messages => Sight::Seen,
            _ if account.is_lossy && account.calls.is_empty() => Sight::Damaged,
            _ if account.is_empty() => Sight::Unseen,
            _ => Sight::Seen,
        };
        let mut calls = std::mem::take(&mut account.calls);
        keep_latest_numbering(&mut calls);
        if account.source != view {
            // Two sources spell one call differently, as a barrier and an allreduce.
            calls.iter_mut().for_each(|call| {
                call.signature = Signature::of(call.signature.operation.clone()).into()
            });
        }
        let mut seen = FxHashSet::default();
        let mut firsts = calls
            .iter()
            .filter(|call| seen.insert((call.group, call.signature.operation.is_point_to_point())));
        let mut counted = account
            .groups
            .iter()
            .filter(|group| group.enqueued > Some(0));
        let is_whole = match account.source {
            Source::Recorder(_) => {
                firsts.all(|call| call.number <= 1)
                    && counted
                        .nth(calls.iter().map(|call| call.group).unique().count())
                        .is_none()
            }
            source => matches!(source, Source::CallLog | Source::Profile),
        };
        let mut history = Self {
            sight,
            file: account.file.clone(),
            has_silent_group: account.has_silent_group,
            calls,
            is_whole: is_whole && sight == Sight::Seen,
            ..Self::unseen(account.source)
        };
        history.count_reach();
        history
    }

    pub(super) fn count_reach(&mut self) {
        for call in self
            .calls
            .iter()
            .filter(|call| !call.signature.operation.is_point_to_point())
        {
            let reach = self.reach.entry(call.group).or_default();
            (reach.latest, reach.at) = (call.number, call.at);
            if call.progress == Progress::Completed {
                reach.done = call.number;
            }
        }
    }
}

/// Gives every collective its number, and drops those that can have none.
fn tidy(account: &mut Account) {
    let mut counts = vec![[0; 2]; account.groups.len()];
    let is_countable = !account.is_lossy && account.source != Source::Messages;
    let is_message = |call: &Call| call.signature.operation.is_point_to_point();
    let is_numbered = matches!(account.source, Source::Recorder(_) | Source::Messages);
    account.calls.retain_mut(|call| {
        let Some(count) = counts
            .get_mut(call.group as usize)
            .map(|counts| &mut counts[usize::from(is_message(call))])
        else {
            return false;
        };
        *count += 1;
        if account.source == Source::CallLog
            && call.signature.operation == Operation::Collective(Collective::Alltoallv)
        {
            // NCCL's own all-to-all has equal shares.
            Arc::make_mut(&mut call.signature).operation =
                Operation::Collective(Collective::Alltoall);
        }
        if call.number == 0 && !is_numbered && is_countable {
            call.number = *count;
        }
        call.number > 0 || is_numbered && is_message(call)
    });
    if account.source == Source::Messages {
        // Messages repeat, and only the first failure in a group says where a rank was.
        account.calls.sort_by_key(|call| call.number);
        let mut seen = FxHashSet::default();
        account
            .calls
            .retain(|call| seen.insert((call.group, is_message(call))));
        account.calls.sort_by_key(|call| call.at);
    }
}

/// A group that is destroyed and made again counts from 1 again.
fn keep_latest_numbering(calls: &mut Vec<Call>) {
    let mut ceilings: FxHashMap<u32, u64> = FxHashMap::default();
    let mut is_current = |call: &Call| {
        let ceiling = ceilings.entry(call.group).or_insert(u64::MAX);
        if !call.signature.operation.is_point_to_point() {
            *ceiling = if call.number < *ceiling {
                call.number
            } else {
                0
            };
        }
        *ceiling > 0
    };
    let mut keep = calls.iter().rev().map(&mut is_current).collect_vec();
    calls.retain(|_| keep.pop() == Some(true));
}
