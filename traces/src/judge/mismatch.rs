//! Finds and words the calls whose members disagree.

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::FxHashSet;

use super::aspect::{Aspect, View};
use super::dispute::{Dispute, Reason};
use super::{Facts, Fault, SHOWN, ranks, subject};
use crate::diagnosis::Kind;
use crate::emit::{ReproOp, Reproducer};
use crate::evidence::{CallState, Operation, SourceKind};
use crate::job::{CallRef, JobView, SPLIT};

pub(super) const KINDS: [Kind; 4] = [
    Kind::OpMismatch,
    Kind::SizeMismatch,
    Kind::DtypeMismatch,
    Kind::RootMismatch,
];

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
    let instances = programs.instances.iter().map(|calls| (None, &calls[..]));
    let mut faults = Vec::new();
    for (connection, calls) in instances.chain(messages) {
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
pub(super) fn is_fatal(job: &JobView, fault: &Fault) -> bool {
    fault
        .focus
        .iter()
        .any(|&at| job.call(at).progress != CallState::Completed || job.is_last(at))
}

impl Dispute<'_> {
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
        if job.source != SourceKind::Profile
            && calls
                .iter()
                .all(|&at| job.call(at).progress == CallState::Completed && !job.is_last(at))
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
            .with_repro(self.repro(other[0]))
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
    fn repro(&self, usual: CallRef) -> Option<Reproducer> {
        if self.aspect == Aspect::Operator || self.camps.len() < 2 {
            return None;
        }
        let (job, mut repro) = (self.job, Reproducer::new());
        let op = |index: usize, at: CallRef| ReproOp {
            // The language has one element type, so a different one is shown as a different size.
            is_resized: matches!(
                self.aspect,
                Aspect::Size | Aspect::Shares | Aspect::DataType
            ) && !self.camps[index].1.contains(&usual),
            root: match self.aspect {
                Aspect::Root => job.call(at).signature.peer.map_or(Some(at.rank), |root| {
                    job.group_of(at).places.get(&root).copied()
                }),
                _ => job.peer(job.call(at)),
            },
            ..ReproOp::of(job, at)
        };
        for (index, (_, calls)) in self.camps.iter().enumerate() {
            let op = op(index, calls[0]);
            repro.extend(calls.iter().map(|at| (at.rank, vec![op.clone()])));
        }
        let usual_ops = repro[&usual.rank].clone();
        for rank in job
            .group_of(usual)
            .known_members()
            .filter(|_| !job.operation(usual).is_point_to_point())
        {
            repro.entry(rank).or_insert_with(|| usual_ops.clone());
        }
        Some(repro)
    }
}
