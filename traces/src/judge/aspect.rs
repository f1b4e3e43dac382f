//! What the members of a call must agree on.

use itertools::Itertools;
use quadrille_schedule::{Collective, Rank};

use crate::diagnosis::Kind;
use crate::evidence::{DumpKind, Operation, RankCall};
use crate::job::{CallRef, JobView, is_unfinished};

/// What members must agree on, from the coarsest aspect to the finest.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Aspect {
    Operation,
    Size,
    /// The sizes of an all-to-all, which may differ only if they add up.
    Shares,
    DataType,
    Root,
    Operator,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum View<'a> {
    Operation(&'a Operation),
    Numbers(u64, u64),
    Text(&'a str),
}

impl Aspect {
    /// What a call says of this aspect, if anything.
    pub(super) fn view<'a>(
        self,
        job: &JobView,
        rank: Rank,
        call: &'a RankCall,
    ) -> Option<View<'a>> {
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

    pub(super) fn kind_and_noun(self) -> (Kind, &'static str) {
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
fn acts_as_root(job: &JobView, call: &RankCall) -> bool {
    job.is_from(DumpKind::Gloo)
        && match call.signature.operation {
            Operation::Collective(Collective::Gather) => call.signature.output.is_some(),
            Operation::Collective(Collective::Scatter) => call.signature.input.is_some(),
            _ => false,
        }
}

/// Whether the members of an allgather or reduce-scatter have unequal shares of one common total.
pub(super) fn is_uneven_list(job: &JobView, calls: &[CallRef]) -> bool {
    let share_and_total = |&at: &CallRef| {
        let signature = &job.call(at).signature;
        match signature.operation {
            Operation::Collective(Collective::Allgather) => signature.input.zip(signature.output),
            Operation::Collective(Collective::ReduceScatter) => {
                signature.output.zip(signature.input)
            }
            _ => None,
        }
    };
    let sizes: Option<Vec<(u64, u64)>> = calls.iter().map(share_and_total).collect();
    sizes.is_some_and(|sizes| {
        let sum = sizes
            .iter()
            .fold(0u64, |sum, size| sum.saturating_add(size.0));
        sizes.iter().all(|size| size.1 == sum)
    })
}

/// An all-to-all's sizes are wrong if they do not add up, or if it hangs when they first differ.
pub(super) fn are_shares_wrong(job: &JobView, calls: &[CallRef]) -> bool {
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
            || job.is_from(DumpKind::Gloo)
                && group.presumed.is_empty()
                && calls.iter().any(|&at| is_unfinished(job.call(at)));
    }
    let is_running = |at: &CallRef| {
        job.history(at.rank).calls[..at.index as usize]
            .last()
            .is_none_or(|before| !is_unfinished(before))
    };
    // Gloo retires the call that it failed in.
    let is_lone_change =
        all.iter().all(|share| share.0 == share.1) && all.iter().unique().count() == 2;
    let has_failed = |&at: &CallRef| {
        is_unfinished(job.call(at))
            || is_lone_change && job.is_from(DumpKind::Gloo) && job.is_last(at)
    };
    if !calls.iter().all(is_running) || !calls.iter().any(has_failed) {
        return false;
    }
    let earlier = group
        .instances()
        .take_while(|entries| entries[0].number < job.call(calls[0]).number);
    let mut earlier = earlier
        .filter(|entries| shares(entries[0].at).is_some())
        .peekable();
    earlier.peek().is_some()
        && earlier.all(|entries| entries.iter().map(|entry| shares(entry.at)).all_equal())
}
