//! The mismatches that PyTorch reports under `TORCH_DISTRIBUTED_DEBUG=DETAIL`.

use std::sync::Arc;

use itertools::Itertools;
use quadrille_schedule::Rank;
use quadrille_schedule::console::{first, value};

use super::notes::SourceId;
use super::records::LogRecord;
use crate::evidence::{
    CallArgs, CallState, GroupEntry, Operation, Process, RankCall, RankTrace, StackFrame, data_type,
};

#[derive(Default)]
pub struct Fingerprints(Vec<Mismatch>);

/// One message. Its ranks are those of a group that it does not name.
struct Mismatch {
    who: SourceId,
    own: Fingerprint,
    other: Option<Fingerprint>,
    stack: Vec<StackFrame>,
    line: u32,
}

#[derive(Clone, PartialEq, Eq, Hash)]
struct Fingerprint {
    rank: u32,
    number: u64,
    signature: CallArgs,
}

impl Fingerprints {
    /// `stack` is that of the exception whose message the record is.
    pub fn read(&mut self, who: SourceId, record: &LogRecord<'_>, stack: &[StackFrame]) {
        if !record.text.contains("mismatch between collectives") {
            return;
        }
        let one = pattern!(
            r"Rank (\d+) is\s+running\s+collective:\s+CollectiveFingerPrint\((?:SequenceNumber=(\d+),?\s*)?OpType=(\w+)",
            r"(?:\)|,\s+TensorShape=\[([\d, ]*)\],\s+TensorDtypes=([\w ]+),)"
        );
        let mut both = one.captures_iter(record.text).map(|found| {
            let mut shape = found.get(4).map(|shape| {
                shape
                    .as_str()
                    .split(',')
                    .filter_map(|extent| extent.trim().parse().ok())
            });
            let signature = CallArgs {
                input: shape
                    .as_mut()
                    .and_then(|shape| shape.try_fold(1, u64::checked_mul)),
                data_type: found.get(5).map(|name| data_type(name.as_str())),
                ..CallArgs::of(Operation::named(&found[3]))
            };
            let number = value::<u64>(&found, 2).unwrap_or(0).saturating_add(1);
            Some(Fingerprint {
                rank: value(&found, 1)?,
                number,
                signature,
            })
        });
        let writer = first(pattern!(r"on ranks\.\s+Rank (\d+)"), record.text);
        if let Some(own) = both.next().flatten().filter(|own| Some(own.rank) == writer) {
            self.0.push(Mismatch {
                who,
                own,
                other: both.next().flatten(),
                stack: stack.to_vec(),
                line: record.line,
            });
        }
    }

    /// `open` gives a source's empty trace.
    pub fn finish(self, open: impl Fn(SourceId) -> RankTrace) -> Vec<RankTrace> {
        let global = |mismatch: &Mismatch| open(mismatch.who).process.rank.map(|rank| rank.0);
        let all = || self.0.iter();
        let named = || all().filter_map(|mismatch| Some((global(mismatch)?, mismatch.own.rank)));
        let is_one_group = named().unique().map(|(_, rank)| rank).all_unique()
            && all()
                .map(|mismatch| &mismatch.own)
                .unique()
                .map(|own| own.rank)
                .all_unique();
        // Groups are sorted: below a member that has its global rank, all have theirs.
        let global_up_to = match named().all(|(global, rank)| global == rank) && is_one_group {
            true => all().map(|mismatch| mismatch.own.rank).max(),
            false => None,
        };
        // The members met in one check, even if their counters differ.
        let counts = all().map(|mismatch| mismatch.own.number).counts();
        let number = counts
            .into_iter()
            .max_by_key(|&(number, count)| (count, number))
            .map(|(number, _)| number);
        let mut written = all()
            .map(|mismatch| mismatch.own.rank)
            .collect::<rustc_hash::FxHashSet<_>>();
        let mut traces = Vec::new();
        for mismatch in all() {
            let name = match global(mismatch) {
                _ if is_one_group => String::new(),
                Some(global) => format!(
                    "from rank {}",
                    i64::from(global) - i64::from(mismatch.own.rank)
                ),
                None => format!("of line {}", mismatch.line),
            };
            let mut write = |mut trace: RankTrace, print: &Fingerprint, stack: &[StackFrame]| {
                trace.process.rank = trace
                    .process
                    .rank
                    .or((Some(print.rank) <= global_up_to).then_some(Rank(print.rank)));
                trace.groups.push(GroupEntry {
                    name: name.clone(),
                    rank: Some(print.rank),
                    at: mismatch.line,
                    ..GroupEntry::default()
                });
                let number = number.filter(|_| is_one_group).unwrap_or(print.number);
                let signature = Arc::new(print.signature.clone());
                trace.calls.push(RankCall {
                    stack: (!stack.is_empty()).then(|| stack.into()),
                    ..RankCall::new(0, number, signature, CallState::Failed, mismatch.line)
                });
                traces.push(trace);
            };
            write(open(mismatch.who), &mismatch.own, &mismatch.stack);
            // What a rank received of another's fingerprint is garbage if the exchange itself failed.
            let other = mismatch
                .other
                .as_ref()
                .filter(|other| other.number == mismatch.own.number);
            if let Some(other) = other.filter(|other| is_one_group && written.insert(other.rank)) {
                let mut trace = open(mismatch.who);
                trace.process = Process::default();
                write(trace, other, &[]);
            }
        }
        traces
    }
}
