//! Counts who has contributed to a term, how often, and with what weight.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;

use super::terms::{Term, TermForm, TermTable};

/// How a term's contributors differ from those expected. Each list is ordered ranges of ranks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct ContributorCounts {
    pub missing: Vec<Range<u32>>,
    pub repeated: Vec<Range<u32>>,
    pub foreign: Vec<Range<u32>>,
    /// The first ranks whose contributions are divided by something else, and by what.
    pub misweighted: Option<(Range<u32>, u64)>,
}

/// Ranks that contribute `times` times, each divided by `divisor`.
struct RankRun {
    ranks: Range<u32>,
    times: u64,
    divisor: u64,
}

impl ContributorCounts {
    /// Compares `term` with one contribution from each of `expected`, divided by `divisor` if that is given.
    pub fn of(
        terms: &TermTable,
        term: Term,
        expected: &[Range<u32>],
        divisor: Option<u64>,
    ) -> Self {
        let runs = runs(terms, term);
        // Each change is a rank at which the number of contributions, or of expected ones, steps.
        let found = runs.iter().flat_map(|run| {
            [
                (run.ranks.start, i128::from(run.times), 0),
                (run.ranks.end, -i128::from(run.times), 0),
            ]
        });
        let wanted = expected
            .iter()
            .flat_map(|ranks| [(ranks.start, 0, 1), (ranks.end, 0, -1)]);
        let (mut counts, mut times, mut is_wanted) = (Self::default(), 0, 0);
        for ((rank, more, more_wanted), (next, ..)) in
            found.chain(wanted).sorted_unstable().tuple_windows()
        {
            (times, is_wanted) = (times + more, is_wanted + more_wanted);
            match (times, is_wanted) {
                _ if rank == next => {}
                (0, 1) => counts.missing.push(rank..next),
                (2.., 1) => counts.repeated.push(rank..next),
                (1.., 0) => counts.foreign.push(rank..next),
                _ => {}
            }
        }
        let misweighted = runs
            .iter()
            .filter(|run| divisor.is_some_and(|divisor| divisor != run.divisor));
        counts.misweighted = misweighted
            .min_by_key(|run| run.ranks.start)
            .map(|run| (run.ranks.clone(), run.divisor));
        counts
    }

    pub fn is_right(&self) -> bool {
        *self == Self::default()
    }
}

fn runs(terms: &TermTable, term: Term) -> Vec<RankRun> {
    // A term is numbered above its operands, so each is complete by the time that it is taken.
    let mut open = BTreeMap::from([((term, 1_u64), 1_u64)]);
    let mut runs = Vec::new();
    while let Some(((term, divisor), times)) = open.pop_last() {
        let node = terms.node(term);
        let mut visit = |term, divisor| {
            let seen = open.entry((term, divisor)).or_default();
            *seen = seen.saturating_add(times);
        };
        match node.form {
            _ if node.count > 0 => {
                let end = node.first + node.count;
                let halves = [
                    node.first..end.min(terms.ranks),
                    0..end.saturating_sub(terms.ranks),
                ];
                for ranks in halves.into_iter().filter(|ranks| !ranks.is_empty()) {
                    runs.push(RankRun {
                        ranks,
                        times,
                        divisor,
                    });
                }
            }
            TermForm::Reduction(left, right) => [left, right]
                .into_iter()
                .for_each(|operand| visit(operand, divisor)),
            TermForm::Quotient(dividend, by) => visit(dividend, divisor.saturating_mul(by.into())),
            TermForm::Contribution | TermForm::Mismatch(_) => {}
        }
    }
    runs
}

/// The earliest reduction within `term` whose operands both hold the contribution of `rank`.
pub(super) fn first_repetition(terms: &TermTable, term: Term, rank: u32) -> Option<Term> {
    let (mut reachable, mut stack) = (BTreeMap::new(), vec![term]);
    while let Some(term) = stack.pop() {
        if reachable.insert(term, false).is_none() {
            stack.extend(operands(terms, term));
        }
    }
    let in_order = reachable.keys().copied().collect_vec();
    in_order.into_iter().find(|&term| {
        let holders = operands(terms, term)
            .filter(|operand| reachable[operand])
            .count();
        let node = terms.node(term);
        let is_own = node.form == TermForm::Contribution && node.first == rank;
        reachable.insert(term, holders > 0 || is_own);
        holders > 1
    })
}

/// The earliest reduction within `term` that puts ordered operands out of order.
pub(super) fn first_disorder(terms: &TermTable, term: Term) -> Term {
    let disordered =
        |&term: &Term| operands(terms, term).find(|&operand| !terms.node(operand).ordered);
    std::iter::successors(Some(term), disordered)
        .last()
        .unwrap_or(term)
}

pub(super) fn operands(terms: &TermTable, term: Term) -> impl Iterator<Item = Term> + use<> {
    let pair = match terms.node(term).form {
        TermForm::Reduction(left, right) => [Some(left), Some(right)],
        TermForm::Quotient(dividend, _) => [Some(dividend), None],
        _ => [None; 2],
    };
    pair.into_iter().flatten()
}
