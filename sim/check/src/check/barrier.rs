//! Whether a barrier synchronises: every rank's entry must happen before every rank's exit.

use std::ops::Range;
use std::sync::Arc;

use itertools::Itertools;
use quadrille_schedule::{Action, Collective, InstanceId, OpRef, Rank, Schedule};
use rustc_hash::FxHashMap;

use crate::finding::Findings;
use crate::interpreter::Observer;
use crate::{Finding, Kind, words};

/// Ranks that are known to have entered, as ordered and separate ranges.
type Entered = Arc<[Range<u32>]>;

/// What each rank has learnt. Only a message's arrival teaches anything: its sender may not have
/// waited, and a collective other than a barrier need not synchronise.
pub(super) struct BarrierKnowledge<'a> {
    schedule: &'a Schedule,
    known: Vec<Entered>,
    /// What each send or barrier call carries.
    carried: FxHashMap<OpRef, Entered>,
}

fn union<'a>(sets: impl IntoIterator<Item = &'a Entered>) -> Entered {
    let ranges = sets
        .into_iter()
        .flat_map(|set| set.iter().cloned())
        .sorted_unstable_by_key(|range| range.start);
    let join = |a: Range<u32>, b: Range<u32>| match b.start <= a.end {
        true => Ok(a.start..a.end.max(b.end)),
        false => Err((a, b)),
    };
    ranges.coalesce(join).collect()
}

impl<'a> BarrierKnowledge<'a> {
    pub fn new(schedule: &'a Schedule) -> Self {
        let known = (0..schedule.case().ranks())
            .map(|rank| std::iter::once(rank..rank + 1).collect())
            .collect();
        Self {
            schedule,
            known,
            carried: FxHashMap::default(),
        }
    }

    fn is_barrier(&self, at: OpRef) -> bool {
        matches!(self.schedule.call(at), Some(call) if call.collective == Collective::Barrier)
    }

    pub fn check(&self, findings: &mut Findings<'_>) {
        let (schedule, ranks) = (self.schedule, self.known.len() as u32);
        let all = self.known.iter().zip((0..).map(Rank));
        for (known, rank) in all.filter(|(known, _)| known[0] != (0..ranks)) {
            findings.add("barrier", &[], [rank], || {
                let edges = [0].into_iter().chain(known.iter().flat_map(|range| [range.start, range.end])).chain([ranks]);
                let unheard = words::rank_ranges(edges.tuples().map(|(start, end)| start..end).filter(|gap| !gap.is_empty()));
                let mut finding = Finding::new(Kind::WrongResult, format!("rank {rank} can leave the barrier without waiting for {unheard}"));
                if let Some(last) = schedule.op_refs(rank).next_back() {
                    finding = finding.label(schedule, last, "its last operation");
                }
                finding.help("a chain of received messages must lead from every rank to this one; a finished send proves nothing")
            });
        }
    }
}

impl Observer for BarrierKnowledge<'_> {
    fn perform(&mut self, at: OpRef, action: Action) {
        if matches!(action, Action::Send { .. }) || self.is_barrier(at) {
            self.carried.insert(at, self.known[at.rank.index()].clone());
        }
    }

    fn all_arrived(&mut self, instance: InstanceId) {
        let participants = &self.schedule.instances()[instance.index()].participants;
        if self.is_barrier(participants[0].1) {
            let distinct = participants
                .iter()
                .filter_map(|(_, at)| self.carried.get(at))
                .unique_by(|set| Arc::as_ptr(set));
            let all = union(distinct);
            self.carried
                .extend(participants.iter().map(|&(_, at)| (at, all.clone())));
        }
    }

    fn complete(&mut self, request: OpRef, action: Action) {
        let carrier = match action {
            Action::Recv { .. } => self.schedule.other_end(request),
            Action::Collective(_) => Some(request),
            _ => None,
        };
        if let Some(news) = carrier.and_then(|carrier| self.carried.remove(&carrier)) {
            let known = &mut self.known[request.rank.index()];
            let covers = |range: &Range<u32>| {
                news.get(news.partition_point(|new| new.end < range.end))
                    .is_some_and(|new| new.start <= range.start)
            };
            *known = if known.iter().all(covers) {
                news
            } else {
                union([&*known, &news])
            };
        }
    }
}
