//! Whether an allreduce gives every rank the same expression, and so the same bits.

use itertools::Itertools;
use quadrille_schedule::{Buffer, Rank};
use rayon::prelude::*;

use super::Values;
use super::terms::{Term, TermForm};
use crate::finding::Findings;
use crate::{Finding, Kind};

pub(super) fn check(values: &Values<'_>, ranks: &[Rank], findings: &mut Findings<'_>) {
    let result =
        |rank: Rank| values.memories[rank.index()].read(values.map.whole(rank, Buffer::OUTPUT));
    let reference = result(Rank(0));
    let differing: Vec<Rank> = ranks
        .par_iter()
        .with_min_len(16)
        .copied()
        .filter(|&rank| result(rank) != reference)
        .collect();
    for rank in differing {
        findings.add("bits", &[], [rank, Rank(0)], || {
            let pairs = reference.iter().copied().zip(result(rank)).collect_vec();
            let mut finding = Finding::new(
                Kind::RankDependentOrder,
                format!("ranks 0 and {rank} add the same terms in different orders, so their results can differ in the last bits"),
            );
            if let Some(&(first, other)) = pairs.iter().find(|(first, other)| first.term != other.term) {
                for (rank, term) in [(rank, other.term), (Rank(0), first.term)] {
                    let text = format!("rank {rank} gets {}", formula(values, term, 3));
                    finding = values.terms.origin(term).into_iter().fold(finding, |finding, at| finding.label(values.schedule, at, &text));
                }
            }
            finding.help("reduce in one agreed order on every rank, or reduce once and send the result round").declarable(values.schedule)
        });
    }
}

/// `(r0 + r1) + r2`, shortened below `depth`.
fn formula(values: &Values<'_>, term: Term, depth: u32) -> String {
    let node = values.terms.node(term);
    let operand = |term| match values.terms.node(term).form {
        TermForm::Contribution => formula(values, term, 0),
        _ if depth == 0 => "(...)".to_owned(),
        _ => format!("({})", formula(values, term, depth - 1)),
    };
    match node.form {
        TermForm::Reduction(left, right) => format!("{} + {}", operand(left), operand(right)),
        TermForm::Quotient(dividend, divisor) => format!("{} / {divisor}", operand(dividend)),
        _ => format!("r{}", node.first),
    }
}
