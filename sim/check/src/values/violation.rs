//! Says how an output breaks its postcondition.

use std::ops::Range;

use itertools::Itertools;
use quadrille_schedule::{Buffer, OpRef, Rank};

use super::Values;
use super::contributors::{self, ContributorCounts};
use super::terms::{Piece, Term, TermForm, TermNode};
use crate::words::{self, rank_ranges};
use crate::{Finding, Kind};

/// What some units of an output must hold.
#[derive(Clone)]
pub(super) struct Postcondition {
    /// Where they are in the output.
    pub offsets: Range<u64>,
    pub contributors: Range<u32>,
    /// The unit of input that the first is made from, counted as a [`Piece`] of that kind counts it.
    pub source: u64,
}

/// The first piece of a rank's output that breaks its postcondition.
pub(super) struct Violation {
    pub rank: Rank,
    pub piece: Piece,
    pub postcondition: Postcondition,
    pub kind: Kind,
}

pub(super) fn describe(values: &Values<'_>, violation: &Violation) -> Finding {
    let (schedule, rank, postcondition) =
        (values.schedule, violation.rank, &violation.postcondition);
    let (offsets, contributors) = (&postcondition.offsets, &postcondition.contributors);
    let expected_term = if contributors.len() == 1 {
        Term::INPUT
    } else {
        Term::contribution(Rank(0))
    };
    let (len, source) = (violation.piece.len, postcondition.source);
    let mut expected = values.operand(Piece::new(len, expected_term, source));
    let mut found = values.operand(violation.piece);
    let len = expected.len.min(found.len);
    (expected.len, found.len) = (len, len);
    let offsets = offsets.start..offsets.start + len;
    let place = values.map.describe(rank, Buffer::OUTPUT, offsets.clone());
    let wanted = match contributors.len() {
        1 => contents(values, expected),
        _ => format!(
            "{}, reduced over {}",
            input_units(values, Rank(0), expected),
            rank_ranges([contributors.clone()])
        ),
    };
    let mut finding = match (violation.kind, found.term) {
        (_, Term::UNDEFINED) => Finding::new(
            Kind::WrongResult,
            format!("rank {rank} leaves {place} undefined"),
        )
        .help(
            "nothing is copied implicitly: out of place, even a rank's own share must be written",
        ),
        (Kind::OperandOrder, term) => disorder(values, term),
        _ if contributors.len() > 1
            && found.source == expected.source
            && offset_mismatch(values, found.term).is_none() =>
        {
            let counts = values.contributors(found.term, contributors);
            let place = format!("{place} on rank {rank}");
            miscount(values, &place, found.term, &counts)
        }
        _ => {
            let message = format!("{place} on rank {rank} holds the wrong data");
            let mut finding = Finding::new(Kind::WrongResult, message);
            if let Some(at) = offset_mismatch(values, found.term) {
                finding = finding.label(schedule, at, "different parts of the input meet here");
            }
            finding
                .help("follow this chunk back: some step names the wrong slice or the wrong peer")
        }
    };
    if violation.kind != Kind::WrongResult {
        return finding;
    }
    if let Some(at) = last_writer(values, rank, offsets) {
        let operation = words::operation(schedule, at);
        let text = format!("last written here, by rank {rank}'s {operation}");
        finding = finding.label(schedule, at, text);
    }
    let held = contents(values, found);
    if wanted != held {
        finding.notes.push(format!("expected {wanted}"));
        finding.notes.push(format!("found {held}"));
    }
    finding
}

pub(super) fn miscount(
    values: &Values<'_>,
    place: &str,
    term: Term,
    counts: &ContributorCounts,
) -> Finding {
    let lists = [
        ("lacks", &counts.missing, ""),
        ("counts", &counts.repeated, " more than once"),
        ("includes", &counts.foreign, ""),
    ];
    let told = lists.into_iter().filter(|(_, ranks, _)| !ranks.is_empty());
    let mut faults = told
        .map(|(verb, ranks, how)| {
            format!("{verb} the input of {}{how}", rank_ranges(ranks.clone()))
        })
        .collect_vec();
    if let Some((ranks, found)) = counts.misweighted.clone().filter(|_| faults.is_empty()) {
        faults.push(format!(
            "weighs the input of {} by 1/{found}, not 1/{}",
            rank_ranges([ranks]),
            values.divisor()
        ));
    }
    let finding = Finding::new(
        Kind::WrongResult,
        format!("{place} {}", faults.join(" and ")),
    );
    let repetition = counts.repeated.first().and_then(|ranks| {
        let reduction = contributors::first_repetition(&values.terms, term, ranks.start)?;
        Some((ranks.start, values.terms.origin(reduction)?))
    });
    match repetition {
        Some((repeated, at)) => finding
            .label(values.schedule, at, format!("on rank {}, both operands already hold the input of rank {repeated}", at.rank))
            .help("each contribution must reach the result along exactly one path; a finished sum is copied, not reduced"),
        None if !counts.foreign.is_empty() => finding.help("data has leaked in from outside the intended ranks; check the colours and peers on its way"),
        None if counts.missing.is_empty() => finding.help("an average of averages is right only for equal groups; sum, and divide once"),
        None => finding.help("a step is missing, or a receive overwrites what it should reduce with"),
    }
}

fn disorder(values: &Values<'_>, term: Term) -> Finding {
    let culprit = contributors::first_disorder(&values.terms, term);
    let nodes = contributors::operands(&values.terms, culprit)
        .map(|operand| values.terms.node(operand))
        .collect_vec();
    let ranks = |node: &TermNode| rank_ranges(Some(node.first..node.last + 1));
    let (message, label) = match &nodes[..] {
        [left, right] if left.last + 1 != right.first => (
            format!(
                "the input of {} is put directly to the left of that of {}",
                ranks(left),
                ranks(right)
            ),
            "reduces them in that order",
        ),
        _ => (
            "a sub-collective that is only for commutative operators is used".to_owned(),
            "calls it",
        ),
    };
    let message = format!("operands are not in rank order: {message}");
    let mut finding = Finding::new(Kind::OperandOrder, message);
    if let Some(at) = values.terms.origin(culprit) {
        finding = finding.label(values.schedule, at, format!("rank {} {label}", at.rank));
    }
    finding.help("keep lower ranks on the left, or declare `requires = [commutative]`")
}

fn offset_mismatch(values: &Values<'_>, term: Term) -> Option<OpRef> {
    match term.has_source().then(|| values.terms.node(term).form)? {
        TermForm::Mismatch(index) => Some(values.terms.mismatches[index as usize].at),
        _ => None,
    }
}

/// Says what an operand holds.
fn contents(values: &Values<'_>, piece: Piece) -> String {
    if !piece.term.has_source() {
        return "nothing".to_owned();
    }
    let node = values.terms.node(piece.term);
    match node.form {
        TermForm::Contribution => format!(
            "{} of rank {}",
            input_units(values, Rank(node.first), piece),
            node.first
        ),
        TermForm::Mismatch(index) => {
            let operands = values.terms.mismatches[index as usize].operands;
            let len = operands[0].len.min(operands[1].len);
            let [left, right] = operands.map(|operand| contents(values, Piece { len, ..operand }));
            format!("a reduction of ({left}) with ({right})")
        }
        _ => {
            let present = ContributorCounts::of(&values.terms, piece.term, &[], None).foreign;
            format!(
                "{}, reduced over {}",
                input_units(values, Rank(present[0].start), piece),
                rank_ranges(present)
            )
        }
    }
}

fn input_units(values: &Values<'_>, rank: Rank, piece: Piece) -> String {
    values
        .map
        .describe(rank, Buffer::INPUT, piece.source..piece.source + piece.len)
}

/// The operation that a rank has last among those that write the first of `offsets` of its output.
fn last_writer(values: &Values<'_>, rank: Rank, offsets: Range<u64>) -> Option<OpRef> {
    let unit = values.map.whole(rank, Buffer::OUTPUT).start + offsets.start;
    let holds_unit = |slice| values.map.span(rank, slice).contains(&unit);
    let writes = |&at: &OpRef| values.schedule.accesses(at).1.into_iter().any(holds_unit);
    values.schedule.op_refs(rank).rfind(writes)
}
