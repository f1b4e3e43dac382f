//! Members that disagree on one call, and which of them is wrong.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_schedule::{Collective, Rank};
use rustc_hash::FxHashSet;

use super::{Facts, Fault, SHOWN, habit, ranks, subject};
use crate::diagnosis::Kind;
use crate::emit::{Act, Scene};
use crate::evidence::{Backend, Call, Operation, Progress, Source};
use crate::job::{CallRef, Job, SPLIT, is_same_step, is_unfinished};

pub(super) const KINDS: [Kind; 4] = [
    Kind::OpMismatch,
    Kind::SizeMismatch,
    Kind::DtypeMismatch,
    Kind::RootMismatch,
];

/// What members must agree on, from the coarsest aspect to the finest.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Aspect {
    Operation,
    Size,
    /// The sizes of an all-to-all, which may differ only if they add up.
    Shares,
    DataType,
    Root,
    Operator,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum View<'a> {
    Operation(&'a Operation),
    Numbers(u64, u64),
    Text(&'a str),
}

impl Aspect {
    /// What a call says of this aspect, if anything.
    fn view<'a>(self, job: &Job, rank: Rank, call: &'a Call) -> Option<View<'a>> {
        let signature = &*call.signature;
        let (number, is_message) = (
            |number| View::Numbers(number, 0),
            signature.operation.is_point_to_point(),
        );
        match self {
            _ if job.history(rank).source != job.source => None,
            Self::Operation => (!is_message).then_some(View::Operation(&signature.operation)),
            _ if signature.operation == Operation::Collective(Collective::Barrier) => None,
            Self::Size => signature.count().map(number),
            Self::Shares if signature.operation != Operation::Collective(Collective::Alltoallv) => {
                None
            }
            Self::Shares => Some(View::Numbers(signature.input?, signature.output?)),
            // An empty tensor stands in for a buffer that a rank does not have.
            Self::DataType => signature
                .data_type
                .as_deref()
                .filter(|_| signature.input.max(signature.output) != Some(0))
                .map(View::Text),
            Self::Root if is_message => None,
            Self::Root => signature
                .peer
                .or(acts_as_root(job, call).then_some(rank.0))
                .map(|root| number(root.into())),
            Self::Operator => signature.operator.as_deref().map(View::Text),
        }
    }

    fn kind_and_noun(self) -> (Kind, &'static str) {
        match self {
            Self::Operation => (Kind::OpMismatch, "operation"),
            Self::Size | Self::Shares => (Kind::SizeMismatch, "size"),
            Self::DataType => (Kind::DtypeMismatch, "element type"),
            Self::Root => (Kind::RootMismatch, "root"),
            Self::Operator => (Kind::OpMismatch, "operator"),
        }
    }
}

/// Under gloo only the root of a gather has an output, and only that of a scatter an input.
fn acts_as_root(job: &Job, call: &Call) -> bool {
    job.is_from(Backend::Gloo)
        && match call.signature.operation {
            Operation::Collective(Collective::Gather) => call.signature.output.is_some(),
            Operation::Collective(Collective::Scatter) => call.signature.input.is_some(),
            _ => false,
        }
}

pub(super) fn faults(Facts { job, programs, .. }: Facts<'_>) -> Vec<Fault> {
    // After its first fault a group's members are out of step, and later ones would only echo it.
    let mut out_of_step = FxHashSet::default();
    let waiting: FxHashSet<CallRef> = programs
        .stalls
        .iter()
        .flat_map(|stall| stall.waiters.iter().copied())
        .collect();
    let is_aligned = |ends: &&[CallRef; 2]| {
        ends.iter().all(|at| job.history(at.rank).is_whole)
            || ends.iter().all(|at| waiting.contains(at))
    };
    let messages = programs
        .messages
        .iter()
        .filter(is_aligned)
        .map(|ends| (Some((ends[0].rank, ends[1].rank)), &ends[..]));
    let meetings = programs.meetings.iter().map(|calls| (None, &calls[..]));
    let mut faults = Vec::new();
    for (connection, calls) in meetings.chain(messages) {
        let channel = (job.call(calls[0]).group, connection);
        if !out_of_step.contains(&channel)
            && let Some(dispute) = Dispute::among(job, calls)
        {
            out_of_step.insert(channel);
            faults.push(dispute.fault(calls));
        }
    }
    faults.sort_by_key(|fault| {
        (
            !fault.convicts(),
            fault.focus.iter().map(|&at| job.call(at).time_ns).min(),
        )
    });
    // A rank that is out of step is so in all its groups, and that settles ties in the others.
    let convicted: FxHashSet<Rank> = faults
        .iter()
        .flat_map(|fault| fault.finding.culprits.clone())
        .collect();
    faults.retain(|fault| {
        fault.convicts()
            || !fault
                .finding
                .ranks
                .iter()
                .any(|rank| convicted.contains(rank))
            || is_fatal(job, fault)
    });
    faults
}

/// Whether the job may have stopped at a mismatch, as opposed to running on with wrong data.
pub(super) fn is_fatal(job: &Job, fault: &Fault) -> bool {
    fault
        .focus
        .iter()
        .any(|&at| job.call(at).progress != Progress::Completed || job.is_last(at))
}

struct Dispute<'a> {
    job: &'a Job,
    aspect: Aspect,
    /// The calls by what they say, the largest camp first.
    camps: Vec<(View<'a>, Vec<CallRef>)>,
}

/// Why a camp is taken to be right.
enum Reason {
    Majority,
    /// These earlier calls agree with it.
    Habit(Vec<CallRef>),
    /// These calls of other groups do.
    Siblings(Vec<CallRef>),
}

impl<'a> Dispute<'a> {
    fn among(job: &'a Job, calls: &[CallRef]) -> Option<Self> {
        use Aspect::*;
        let view = |aspect: Aspect, at: &CallRef| aspect.view(job, at.rank, job.call(*at));
        let differs = |&aspect: &Aspect| match aspect {
            Shares => are_shares_wrong(job, calls),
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

    fn right_camp(&self) -> Option<(usize, Reason)> {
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
            // The many may have moved on to a new line, as when a loop ends, but not to new sizes in an old one.
            (Some((index, earlier)), Some(majority)) => match self.is_one_line() {
                Some(true) if earlier.len() >= 2 => Some((index, Reason::Habit(earlier))),
                None if earlier.len() >= 2 => None,
                _ => Some(majority),
            },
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
            true => Some(stacks.all_equal()),
            false => None,
        }
    }

    /// The earlier calls that a camp's call repeats, if that is what its history leads one to expect.
    fn precedents(&self, (view, calls): &(View<'_>, Vec<CallRef>)) -> Option<Vec<CallRef>> {
        let (at, now) = (calls[0], self.job.call(calls[0]));
        let (history, is_message) = (&self.job.history(at.rank).calls, |call: &Call| {
            call.signature.operation.is_point_to_point()
        });
        let is_on_channel = |call: &Call| {
            call.group == now.group
                && if is_message(now) {
                    (&call.signature.operation, call.signature.peer)
                        == (&now.signature.operation, now.signature.peer)
                } else {
                    !is_message(call)
                }
        };
        let earlier = habit::recent(history, at.index as usize, is_on_channel);
        let is_same_line = |call: &&Call| {
            call.stack == now.stack && call.signature.operation == now.signature.operation
        };
        let model = match self.is_one_line() {
            Some(true) => earlier.iter().copied().rfind(is_same_line),
            _ => habit::next(&earlier),
        }?;
        let is_like = |call: &Call| {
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
        let is_same_line = |call: &Call| {
            self.camps.iter().any(|camp| {
                job.call(camp.1[0]).stack == call.stack
                    && *job.operation(camp.1[0]) == call.signature.operation
            })
        };
        let seats = job
            .siblings(now.group)
            .flat_map(|group| group.meeting(now.number));
        let calls = seats.map(|seat| seat.at).collect_vec();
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

    fn fault(&self, calls: &[CallRef]) -> Fault {
        let (job, right) = (self.job, self.right_camp());
        let is_split = |camp: &(View<'_>, _)| matches!(camp.0, View::Operation(Operation::Other(name)) if name == SPLIT);
        let (kind, noun) = self.aspect.kind_and_noun();
        let kind = if self.camps.iter().any(is_split) {
            Kind::SplitMismatch
        } else {
            kind
        };
        let ranks_of = |calls: &[CallRef]| calls.iter().map(|at| at.rank).collect_vec();
        let is_right = |index: usize| right.as_ref().is_some_and(|right| right.0 == index);
        let ordered = self
            .camps
            .iter()
            .enumerate()
            .sorted_by_key(|(index, _)| is_right(*index))
            .map(|(_, camp)| &camp.1[..])
            .collect_vec();
        let (first, other) = (ordered[0], ordered[ordered.len() - 1]);
        let place = match job.operation(first[0]).is_point_to_point() {
            true => format!("a message in {}", job.group_of(first[0]).label),
            false => format!(
                "call #{} of {}",
                job.call(first[0]).number,
                job.group_of(first[0]).label
            ),
        };
        let doing = |camp: &[CallRef]| {
            format!(
                "{} {}",
                subject(&ranks_of(camp), ["calls", "call"]),
                self.describe(camp[0])
            )
        };
        let message = match ordered.len() {
            1 => format!("in {place}, the inputs do not add up to the outputs"),
            _ => format!("in {place}, {} where {}", doing(first), doing(other)),
        };
        let mut fault = Fault::new(kind, message);
        for camp in &ordered {
            fault = fault.about(job, camp);
        }
        for camp in ordered.iter().take(SHOWN) {
            fault = fault.claim_of(job, camp, ["calls", "call"], &self.describe(camp[0]));
        }
        let cite = |calls: &[CallRef]| calls.iter().map(|&at| job.cite(at)).collect_vec();
        let wrong = ranks_of(&ordered[..ordered.len() - 1].concat());
        fault = match right.map(|right| right.1) {
            None => fault.suspecting(&ranks_of(calls)).claim(
                format!("neither a majority nor earlier steps show which {noun} is right"),
                cite(calls),
            ),
            Some(Reason::Majority) => fault.convicting(&wrong).claim(
                format!("{} in the minority", subject(&wrong, ["is", "are"])),
                cite(other),
            ),
            Some(Reason::Habit(earlier)) => fault.convicting(&wrong).claim(
                format!(
                    "earlier steps had {} here, so {} changed",
                    self.describe(earlier[0]),
                    ranks(&wrong)
                ),
                cite(&earlier),
            ),
            Some(Reason::Siblings(like)) => fault.convicting(&wrong).claim(
                format!(
                    "other groups of this kind have {} here",
                    self.describe(like[0])
                ),
                cite(&like),
            ),
        };
        if job.source != Source::Profile
            && calls
                .iter()
                .all(|&at| job.call(at).progress == Progress::Completed && !job.is_last(at))
        {
            fault = fault.claim(
                "the call returned on every rank, so the job ran on with wrong data".to_owned(),
                cite(calls),
            );
        }
        fault
            .help(format!(
                "all members must make the same calls in the same order, each with the same {noun}"
            ))
            .staged(self.scene(other[0]))
    }

    fn describe(&self, at: CallRef) -> String {
        let call = self.job.call(at);
        match (self.aspect, call.signature.input, call.signature.output) {
            (Aspect::Shares, Some(input), Some(output)) => {
                format!("alltoall of {input} elements into {output}")
            }
            (Aspect::Root, ..) if call.signature.peer.is_none() => {
                format!("{} as its root", call.signature)
            }
            _ => call.signature.to_string(),
        }
    }

    /// Members that are not seen in the call do as `usual` does.
    fn scene(&self, usual: CallRef) -> Option<Scene> {
        if self.aspect == Aspect::Operator || self.camps.len() < 2 {
            return None;
        }
        let (job, mut scene) = (self.job, Scene::new());
        let act = |index: usize, at: CallRef| Act {
            // The language has one element type, so a different one is shown as a different size.
            is_resized: matches!(
                self.aspect,
                Aspect::Size | Aspect::Shares | Aspect::DataType
            ) && !self.camps[index].1.contains(&usual),
            root: match self.aspect {
                Aspect::Root => job.call(at).signature.peer.map_or(Some(at.rank), |root| {
                    job.group_of(at).places.get(&root).copied()
                }),
                _ => None,
            },
            ..Act::of(job, at)
        };
        for (index, (_, calls)) in self.camps.iter().enumerate() {
            let act = act(index, calls[0]);
            scene.extend(calls.iter().map(|at| (at.rank, vec![act.clone()])));
        }
        let usual_acts = scene[&usual.rank].clone();
        for rank in job
            .group_of(usual)
            .known_members()
            .filter(|_| !job.operation(usual).is_point_to_point())
        {
            scene.entry(rank).or_insert_with(|| usual_acts.clone());
        }
        Some(scene)
    }
}

/// An all-to-all's sizes are wrong if they do not add up, or if it hangs when they first differ.
fn are_shares_wrong(job: &Job, calls: &[CallRef]) -> bool {
    let shares = |at: CallRef| match Aspect::Shares.view(job, at.rank, job.call(at))? {
        View::Numbers(input, output) => Some((u128::from(input), u128::from(output))),
        _ => None,
    };
    let group = job.group_of(calls[0]);
    let all: Option<Vec<_>> = calls.iter().map(|&at| shares(at)).collect();
    let Some(all) = all.filter(|all| {
        job.is_dumped() && all.len() == group.members.len() && !all.iter().all_equal()
    }) else {
        return false;
    };
    if all.iter().map(|share| share.0).sum::<u128>() != all.iter().map(|share| share.1).sum() {
        return group.is_certain
            || job.is_from(Backend::Gloo)
                && group.presumed.is_empty()
                && calls.iter().any(|&at| is_unfinished(job.call(at)));
    }
    let is_running = |at: &CallRef| {
        job.history(at.rank).calls[..at.index as usize]
            .last()
            .is_none_or(|before| !is_unfinished(before))
    };
    if !calls.iter().all(is_running) || !calls.iter().any(|&at| is_unfinished(job.call(at))) {
        return false;
    }
    let earlier = group
        .meetings()
        .take_while(|seats| seats[0].number < job.call(calls[0]).number);
    let mut earlier = earlier
        .filter(|seats| shares(seats[0].at).is_some())
        .peekable();
    earlier.peek().is_some()
        && earlier.all(|seats| seats.iter().map(|seat| shares(seat.at)).all_equal())
}
