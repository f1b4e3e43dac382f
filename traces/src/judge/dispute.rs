//! Which camp is right, when the members of a call disagree.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_schedule::Collective;

use super::aspect::{Aspect, View, are_shares_wrong, is_uneven_list};
use super::habit;
use crate::evidence::{Operation, RankCall};
use crate::job::{CallRef, JobView, is_same_step};

pub(super) struct Dispute<'a> {
    pub job: &'a JobView,
    pub aspect: Aspect,
    /// The calls by what they say, the largest camp first.
    pub camps: Vec<(View<'a>, Vec<CallRef>)>,
}

/// Why a camp is taken to be right.
pub(super) enum Reason {
    Majority,
    /// These earlier calls agree with it.
    Habit(Vec<CallRef>),
    /// These calls of other groups do.
    Siblings(Vec<CallRef>),
}

impl<'a> Dispute<'a> {
    pub fn among(job: &'a JobView, calls: &[CallRef]) -> Option<Self> {
        use Aspect::*;
        let view = |aspect: Aspect, at: &CallRef| aspect.view(job, at.rank, job.call(*at));
        let differs = |&aspect: &Aspect| match aspect {
            Shares => are_shares_wrong(job, calls),
            Size if is_uneven_list(job, calls) => false,
            _ => !calls.iter().filter_map(|at| view(aspect, at)).all_equal(),
        };
        let aspect = [Operation, Size, Shares, DataType, Root, Operator]
            .into_iter()
            .find(differs)?;
        let mut camps: IndexMap<View<'a>, Vec<CallRef>> = IndexMap::new();
        for at in calls {
            view(aspect, at)
                .into_iter()
                .for_each(|view| camps.entry(view).or_default().push(*at));
        }
        let camps = camps
            .into_iter()
            .sorted_by_key(|camp| Reverse(camp.1.len()))
            .collect();
        Some(Self { job, aspect, camps })
    }

    pub fn right_camp(&self) -> Option<(usize, Reason)> {
        let sizes = self.camps.iter().map(|camp| camp.1.len()).collect_vec();
        // Uneven shares that happen to be equal on some ranks are no majority.
        let is_comparable = self.aspect != Aspect::Shares
            || sizes.len() == 2 && matches!(self.camps[0].0, View::Numbers(a, b) if a == b);
        let majority = (sizes.len() > 1 && sizes[0] > sizes[1] && is_comparable)
            .then_some((0, Reason::Majority));
        let habitual = self
            .camps
            .iter()
            .enumerate()
            .filter_map(|(index, camp)| Some((index, self.precedents(camp)?)));
        match (habitual.exactly_one().ok(), majority) {
            (Some((0, earlier)), Some(_)) => Some((0, Reason::Habit(earlier))),
            // On one line, either the many changed or the few failed to. A new line is the end of a loop.
            (Some((_, earlier)), Some(_))
                if earlier.len() >= 2 && self.is_one_line() != Some(false) =>
            {
                None
            }
            (Some((index, earlier)), None) if !self.may_be_loop_end(index) => {
                Some((index, Reason::Habit(earlier)))
            }
            (_, majority) => majority.or_else(|| self.by_siblings()),
        }
    }

    /// Whether all make the call from the same line; unknown without stacks.
    fn is_one_line(&self) -> Option<bool> {
        let mut stacks = self
            .camps
            .iter()
            .map(|camp| &self.job.call(camp.1[0]).stack);
        match stacks.clone().all(Option::is_some) {
            _ if self.aspect == Aspect::Operation => Some(false),
            // Each end of a message has a line of its own.
            true => Some(
                stacks.all_equal() || self.job.operation(self.camps[0].1[0]).is_point_to_point(),
            ),
            false => None,
        }
    }

    /// The earlier calls that a camp's call repeats, if that is what its history leads one to expect.
    fn precedents(&self, (view, calls): &(View<'_>, Vec<CallRef>)) -> Option<Vec<CallRef>> {
        let (at, now) = (calls[0], self.job.call(calls[0]));
        let (history, is_message) = (&self.job.history(at.rank).calls, |call: &RankCall| {
            call.signature.operation.is_point_to_point()
        });
        let is_on_channel = |call: &RankCall| {
            call.group == now.group
                && if is_message(now) {
                    (&call.signature.operation, call.signature.peer)
                        == (&now.signature.operation, now.signature.peer)
                } else {
                    !is_message(call)
                }
        };
        let earlier = habit::recent(history, at.index as usize, is_on_channel);
        let is_same_line = |call: &&RankCall| {
            call.stack == now.stack && call.signature.operation == now.signature.operation
        };
        let model = match self.is_one_line() {
            Some(true) => earlier.iter().copied().rfind(is_same_line),
            _ => habit::next(
                &earlier,
                &self
                    .camps
                    .iter()
                    .map(|camp| self.job.call(camp.1[0]))
                    .collect_vec(),
            ),
        }?;
        let is_like = |call: &RankCall| {
            if self.is_one_line() == Some(true) {
                is_on_channel(call) && is_same_line(&call)
            } else {
                is_same_step(call, model)
            }
        };
        let like = history[..at.index as usize]
            .iter()
            .zip(0..)
            .filter(|(call, _)| is_like(call))
            .collect_vec();
        let agrees = like
            .iter()
            .all(|(call, _)| self.aspect.view(self.job, at.rank, call) == Some(*view));
        agrees.then(|| {
            like.iter()
                .rev()
                .map(|&(_, index)| CallRef { index, ..at })
                .collect()
        })
    }

    /// One rank starts another turn and the other is in a barrier: either may have the wrong count of turns.
    fn may_be_loop_end(&self, habitual: usize) -> bool {
        let at = self.camps[habitual].1[0];
        let barrier = View::Operation(&Operation::Collective(Collective::Barrier));
        self.camps.iter().any(|camp| camp.0 == barrier)
            && !self.job.history(at.rank).is_mid_step(at.index as usize)
    }

    /// In a mesh, the other groups of a dimension make the same calls.
    fn by_siblings(&self) -> Option<(usize, Reason)> {
        let (job, now) = (self.job, self.job.call(self.camps[0].1[0]));
        let is_same_line = |call: &RankCall| {
            self.camps.iter().any(|camp| {
                job.call(camp.1[0]).stack == call.stack
                    && *job.operation(camp.1[0]) == call.signature.operation
            })
        };
        let entries = job
            .siblings(now.group)
            .flat_map(|group| group.instance(now.number));
        let calls = entries.map(|entry| entry.at).collect_vec();
        let is_relevant = !now.signature.operation.is_point_to_point()
            && calls.len() >= 2
            && calls.iter().all(|&at| is_same_line(job.call(at)));
        let is_telling = matches!(self.aspect, Aspect::Size | Aspect::DataType)
            || self.aspect == Aspect::Operation && now.stack.is_some();
        let view = calls
            .iter()
            .map(|&at| self.aspect.view(job, at.rank, job.call(at)))
            .all_equal_value()
            .ok()??;
        let index = self
            .camps
            .iter()
            .position(|camp| camp.0 == view && is_relevant && is_telling)?;
        Some((index, Reason::Siblings(calls)))
    }
}
