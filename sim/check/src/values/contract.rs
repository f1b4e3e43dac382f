//! Holds each rank's final output to what its collective promises.

use std::ops::Range;

use itertools::Itertools;
use quadrille_schedule::{Buffer, Collective, Extent, Rank};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::contributors::ContributorCounts;
use super::terms::{Piece, Term};
use super::violation::{Postcondition, Violation, describe, miscount};
use super::{Values, same_bits};
use crate::Kind;
use crate::finding::Findings;
use crate::words;

pub(super) fn check(values: &Values<'_>, findings: &mut Findings<'_>) {
    check_expectations(values, findings);
    let ranks: Vec<Rank> = (0..values.schedule.case().ranks()).map(Rank).collect();
    let batch_len = ranks.len().div_ceil(rayon::current_num_threads() * 2);
    let violations: Vec<Violation> = ranks
        .par_chunks(batch_len.max(16))
        .flat_map_iter(|ranks| {
            let mut verdicts = FxHashMap::default();
            ranks
                .iter()
                .filter_map(move |&rank| violation(values, rank, &mut verdicts))
        })
        .collect();
    for violation in &violations {
        let sort = if violation.piece.term == Term::UNDEFINED {
            "unwritten"
        } else {
            violation.kind.name()
        };
        findings.add(sort, &[], [violation.rank], || describe(values, violation));
    }
    let spec = values.schedule.spec();
    if values.schedule.case().collective == Collective::Allreduce
        && !findings.has_error()
        && !spec.allows.rank_dependent_order
    {
        same_bits::check(values, &ranks, findings);
    }
}

fn postconditions(values: &Values<'_>, rank: Rank) -> Vec<Postcondition> {
    let (map, case) = (values.map, values.schedule.case());
    let postcondition = |part: u32| {
        let (contributors, input_part) =
            case.collective.sources(case.ranks(), case.root, rank, part);
        let input = case.part(Buffer::INPUT, input_part);
        let mut source = map.offsets(Rank(contributors.start), input).start;
        if contributors.len() == 1 {
            source += values.input_starts[contributors.start as usize];
        }
        Postcondition {
            offsets: map.offsets(rank, case.part(Buffer::OUTPUT, part)),
            contributors,
            source,
        }
    };
    match case.extent(rank, Buffer::OUTPUT) {
        Extent::Absent => Vec::new(),
        Extent::One => Some(postcondition(0))
            .into_iter()
            .filter(|postcondition| !postcondition.contributors.is_empty())
            .collect(),
        // All inputs laid end to end are one postcondition, however many ranks there are.
        Extent::All if case.collective.input(true) == Extent::One => {
            vec![Postcondition {
                offsets: 0..values.input_starts[case.ranks() as usize],
                contributors: 0..1,
                source: 0,
            }]
        }
        Extent::All => (0..case.ranks()).map(postcondition).collect(),
    }
}

fn violation(
    values: &Values<'_>,
    rank: Rank,
    verdicts: &mut FxHashMap<(Term, u32), bool>,
) -> Option<Violation> {
    let output = values.map.whole(rank, Buffer::OUTPUT).start;
    let mut disorder = None;
    for whole in postconditions(values, rank) {
        let mut done = 0;
        for piece in values.memories[rank.index()]
            .read(output + whole.offsets.start..output + whole.offsets.end)
        {
            let (start, source) = (whole.offsets.start + done, whole.source + done);
            done += piece.len;
            let Some(kind) = fault(values, piece, &whole.contributors, source, verdicts) else {
                continue;
            };
            let postcondition = Postcondition {
                offsets: start..start + piece.len,
                source,
                ..whole.clone()
            };
            let violation = Violation {
                rank,
                piece,
                postcondition,
                kind,
            };
            if kind == Kind::WrongResult {
                return Some(violation);
            }
            disorder.get_or_insert(violation);
        }
    }
    disorder
}

fn fault(
    values: &Values<'_>,
    piece: Piece,
    ranks: &Range<u32>,
    source: u64,
    verdicts: &mut FxHashMap<(Term, u32), bool>,
) -> Option<Kind> {
    match piece.term {
        Term::POISON => return None,
        Term::INPUT if ranks.len() == 1 && piece.source == source => return None,
        term if term <= Term::INPUT || ranks.len() == 1 || piece.source != source => {
            return Some(Kind::WrongResult);
        }
        _ => {}
    }
    let (node, all) = (values.terms.node(piece.term), values.terms.ranks);
    let is_plain =
        !values.averages && node.count == ranks.end && (node.first == 0 || node.count == all);
    let counts = || values.contributors(piece.term, ranks).is_right();
    if !is_plain
        && !*verdicts
            .entry((piece.term, ranks.end))
            .or_insert_with(counts)
    {
        return Some(Kind::WrongResult);
    }
    (!node.ordered && !values.schedule.spec().commutative).then_some(Kind::OperandOrder)
}

fn check_expectations(values: &Values<'_>, findings: &mut Findings<'_>) {
    let schedule = values.schedule;
    let mut verdicts = FxHashMap::default();
    for (at, data) in values.expectations.iter().sorted_by_key(|(at, _)| *at) {
        let quadrille_schedule::Action::Expect(index) = schedule.op(*at).action else {
            continue;
        };
        let expectation = &schedule.program(at.rank).expectations()[index as usize];
        let contributors = &expectation.contributors;
        let operands = data.iter().flat_map(|&piece| {
            std::iter::successors(Some(piece), |&rest| rest.skip(values.operand(rest).len))
                .map(|rest| values.operand(rest))
        });
        for term in operands
            .map(|piece| piece.term)
            .filter(|term| term.has_source())
        {
            let counts = verdicts.entry((term, contributors)).or_insert_with(|| {
                let ranges = contributors.iter().map(|it| it.0..it.0 + 1).collect_vec();
                ContributorCounts::of(&values.terms, term, &ranges, None)
            });
            if !counts.is_right() {
                findings.add("expectation", &[*at], [at.rank], || {
                    let slice = words::slice(schedule, at.rank, expectation.data);
                    let place = format!("{slice} on rank {}", at.rank);
                    let text =
                        format!("one contribution from each of {contributors} is expected here");
                    miscount(values, &place, term, counts).label(schedule, *at, text)
                });
                break;
            }
        }
    }
}
