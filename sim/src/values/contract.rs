//! Holds each rank's final output to what its collective promises.

use std::ops::Range;

use itertools::Itertools;
use quadrille_schedule::{Buffer, Collective, Extent, OpRef, Rank};
use rayon::prelude::*;
use rustc_hash::FxHashMap;

use super::Values;
use super::census::{self, Census};
use super::memory::Piece;
use super::terms::{Form, Term};
use crate::finding::Findings;
use crate::words::{self, rank_ranges};
use crate::{Finding, Kind};

/// What some units of an output must hold.
#[derive(Clone)]
struct Promise {
    /// Where they are in the output.
    offsets: Range<u64>,
    contributors: Range<u32>,
    /// The unit of input that the first is made from, counted as a [`Piece`] of that kind counts it.
    source: u64,
}

/// The first piece of a rank's output that breaks its promise in some way.
struct Breach {
    rank: Rank,
    piece: Piece,
    promise: Promise,
    kind: Kind,
}

pub(super) fn check(values: &Values<'_>, findings: &mut Findings<'_>) {
    check_expectations(values, findings);
    let ranks: Vec<Rank> = (0..values.schedule.case().ranks()).map(Rank).collect();
    let batches = ranks.par_chunks(
        ranks
            .len()
            .div_ceil(rayon::current_num_threads() * 2)
            .max(16),
    );
    let breaches: Vec<Breach> = batches
        .flat_map_iter(|ranks| {
            let mut judged = FxHashMap::default();
            ranks
                .iter()
                .filter_map(move |&rank| breach(values, rank, &mut judged))
        })
        .collect();
    for breach in &breaches {
        let sort = if breach.piece.term == Term::UNDEFINED {
            "unwritten"
        } else {
            breach.kind.name()
        };
        findings.add(sort, &[], [breach.rank], || describe(values, breach));
    }
    let spec = values.schedule.spec();
    if values.schedule.case().collective == Collective::Allreduce
        && !findings.has_error()
        && !spec.allows.rank_dependent_order
    {
        check_same_bits(values, &ranks, findings);
    }
}

fn promises(values: &Values<'_>, rank: Rank) -> Vec<Promise> {
    let (ruler, case) = (values.ruler, values.schedule.case());
    let promise = |part: u32| {
        let (contributors, input_part) =
            case.collective.sources(case.ranks(), case.root, rank, part);
        let within = ruler
            .offsets(
                Rank(contributors.start),
                case.part(Buffer::INPUT, input_part),
            )
            .start;
        let source = within
            + if contributors.len() == 1 {
                values.input_starts[contributors.start as usize]
            } else {
                0
            };
        Promise {
            offsets: ruler.offsets(rank, case.part(Buffer::OUTPUT, part)),
            contributors,
            source,
        }
    };
    match case.extent(rank, Buffer::OUTPUT) {
        Extent::Absent => Vec::new(),
        Extent::One => Some(promise(0))
            .into_iter()
            .filter(|promise| !promise.contributors.is_empty())
            .collect(),
        // All inputs laid end to end are one promise, however many ranks there are.
        Extent::All if case.collective.input(true) == Extent::One => {
            vec![Promise {
                offsets: 0..values.input_starts[case.ranks() as usize],
                contributors: 0..1,
                source: 0,
            }]
        }
        Extent::All => (0..case.ranks()).map(promise).collect(),
    }
}

fn breach(
    values: &Values<'_>,
    rank: Rank,
    judged: &mut FxHashMap<(Term, u32), bool>,
) -> Option<Breach> {
    let output = values.ruler.whole(rank, Buffer::OUTPUT).start;
    let mut disorder = None;
    for whole in promises(values, rank) {
        let mut done = 0;
        for piece in values.memories[rank.index()]
            .read(output + whole.offsets.start..output + whole.offsets.end)
        {
            let (start, source) = (whole.offsets.start + done, whole.source + done);
            done += piece.len;
            let Some(kind) = fault(values, piece, &whole.contributors, source, judged) else {
                continue;
            };
            let promise = Promise {
                offsets: start..start + piece.len,
                source,
                ..whole.clone()
            };
            let breach = Breach {
                rank,
                piece,
                promise,
                kind,
            };
            if kind == Kind::WrongResult {
                return Some(breach);
            }
            disorder.get_or_insert(breach);
        }
    }
    disorder
}

fn fault(
    values: &Values<'_>,
    piece: Piece,
    ranks: &Range<u32>,
    source: u64,
    judged: &mut FxHashMap<(Term, u32), bool>,
) -> Option<Kind> {
    match piece.term {
        Term::SPOILT => return None,
        Term::INPUT if ranks.len() == 1 && piece.source == source => return None,
        term if term <= Term::INPUT || ranks.len() == 1 || piece.source != source => {
            return Some(Kind::WrongResult);
        }
        _ => {}
    }
    let (node, all) = (values.terms.node(piece.term), values.terms.ranks);
    let is_plain =
        !values.averages && node.count == ranks.end && (node.first == 0 || node.count == all);
    let census = || {
        Census::take(
            &values.terms,
            piece.term,
            std::slice::from_ref(ranks),
            Some(divisor(values)),
        )
        .is_right()
    };
    if !is_plain && !*judged.entry((piece.term, ranks.end)).or_insert_with(census) {
        return Some(Kind::WrongResult);
    }
    (!node.ordered && !values.schedule.spec().commutative).then_some(Kind::OperandOrder)
}

fn divisor(values: &Values<'_>) -> u64 {
    if values.averages {
        values.terms.ranks.into()
    } else {
        1
    }
}

fn describe(values: &Values<'_>, breach: &Breach) -> Finding {
    let (
        schedule,
        rank,
        Promise {
            offsets,
            contributors,
            source,
        },
    ) = (values.schedule, breach.rank, &breach.promise);
    let expected_term = if contributors.len() == 1 {
        Term::INPUT
    } else {
        Term::contribution(Rank(0))
    };
    let expected = values.operand(Piece {
        len: breach.piece.len,
        term: expected_term,
        source: *source,
    });
    let found = values.operand(breach.piece);
    let len = expected.len.min(found.len);
    let (expected, found, offsets) = (
        Piece { len, ..expected },
        Piece { len, ..found },
        offsets.start..offsets.start + len,
    );
    let place = values.ruler.describe(rank, Buffer::OUTPUT, offsets.clone());
    let promised = match contributors.len() {
        1 => contents(values, expected),
        _ => format!(
            "{}, reduced over {}",
            input_units(values, Rank(0), expected),
            rank_ranges([contributors.clone()])
        ),
    };
    let finding = match (breach.kind, found.term) {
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
            && mix_up(values, found.term).is_none() =>
        {
            let census = Census::take(
                &values.terms,
                found.term,
                std::slice::from_ref(contributors),
                Some(divisor(values)),
            );
            miscount(
                values,
                &format!("{place} on rank {rank}"),
                found.term,
                &census,
            )
        }
        _ => {
            let finding = Finding::new(
                Kind::WrongResult,
                format!("{place} on rank {rank} holds the wrong data"),
            );
            let finding = mix_up(values, found.term)
                .into_iter()
                .fold(finding, |finding, at| {
                    finding.label(schedule, at, "different parts of the input meet here")
                });
            finding
                .help("follow this chunk back: some step names the wrong slice or the wrong peer")
        }
    };
    let finding = match last_writer(values, rank, offsets) {
        Some(at) if breach.kind == Kind::WrongResult => finding.label(
            schedule,
            at,
            format!(
                "last written here, by rank {rank}'s {}",
                words::operation(schedule, at)
            ),
        ),
        _ => finding,
    };
    match breach.kind {
        Kind::WrongResult if promised != contents(values, found) => finding
            .note(format!("expected {promised}"))
            .note(format!("found {}", contents(values, found))),
        _ => finding,
    }
}

fn miscount(values: &Values<'_>, place: &str, term: Term, census: &Census) -> Finding {
    let lists = [
        ("lacks", &census.missing, ""),
        ("counts", &census.repeated, " more than once"),
        ("includes", &census.foreign, ""),
    ];
    let told = lists.into_iter().filter(|(_, ranks, _)| !ranks.is_empty());
    let mut faults = told
        .map(|(verb, ranks, how)| {
            format!("{verb} the input of {}{how}", rank_ranges(ranks.clone()))
        })
        .collect_vec();
    if let Some((ranks, found)) = census.misweighted.clone().filter(|_| faults.is_empty()) {
        faults.push(format!(
            "weighs the input of {} by 1/{found}, not 1/{}",
            rank_ranges([ranks]),
            divisor(values)
        ));
    }
    let finding = Finding::new(
        Kind::WrongResult,
        format!("{place} {}", faults.join(" and ")),
    );
    let repetition = census.repeated.first().and_then(|ranks| {
        Some((
            ranks.start,
            values
                .terms
                .origin(census::first_repetition(&values.terms, term, ranks.start)?)?,
        ))
    });
    match repetition {
        Some((repeated, at)) => finding
            .label(values.schedule, at, format!("on rank {}, both operands already hold the input of rank {repeated}", at.rank))
            .help("each contribution must reach the result along exactly one path; a finished sum is copied, not reduced"),
        None if !census.foreign.is_empty() => finding.help("data has leaked in from outside the intended ranks; check the colours and peers on its way"),
        None if census.missing.is_empty() => finding.help("an average of averages is right only for equal groups; sum, and divide once"),
        None => finding.help("a step is missing, or a receive overwrites what it should reduce with"),
    }
}

fn disorder(values: &Values<'_>, term: Term) -> Finding {
    let culprit = census::first_disorder(&values.terms, term);
    let nodes = census::operands(&values.terms, culprit)
        .map(|operand| values.terms.node(operand))
        .collect_vec();
    let ranks = |index: usize| {
        nodes
            .get(index)
            .map(|node| rank_ranges(Some(node.first..node.last + 1)))
            .unwrap_or_default()
    };
    let (message, label) = match &nodes[..] {
        [left, right] if left.last + 1 != right.first => (
            format!(
                "the input of {} is put directly to the left of that of {}",
                ranks(0),
                ranks(1)
            ),
            "reduces them in that order",
        ),
        _ => (
            "a sub-collective that is only for commutative operators is used".to_owned(),
            "calls it",
        ),
    };
    let finding = Finding::new(
        Kind::OperandOrder,
        format!("operands are not in rank order: {message}"),
    );
    let finding = values
        .terms
        .origin(culprit)
        .into_iter()
        .fold(finding, |finding, at| {
            finding.label(values.schedule, at, format!("rank {} {label}", at.rank))
        });
    finding.help("keep lower ranks on the left, or declare `requires = [commutative]`")
}

fn mix_up(values: &Values<'_>, term: Term) -> Option<OpRef> {
    match term.has_source().then(|| values.terms.node(term).form)? {
        Form::Mixed(index) => Some(values.terms.mix_ups[index as usize].at),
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
        Form::Contribution => format!(
            "{} of rank {}",
            input_units(values, Rank(node.first), piece),
            node.first
        ),
        Form::Mixed(index) => {
            let [left, right] = values.terms.mix_ups[index as usize].operands;
            let len = left.len.min(right.len);
            format!(
                "a reduction of ({}) with ({})",
                contents(values, Piece { len, ..left }),
                contents(values, Piece { len, ..right })
            )
        }
        _ => {
            let present = Census::take(&values.terms, piece.term, &[], None).foreign;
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
        .ruler
        .describe(rank, Buffer::INPUT, piece.source..piece.source + piece.len)
}

/// The operation that a rank has last among those that write the first of `offsets` of its output.
fn last_writer(values: &Values<'_>, rank: Rank, offsets: Range<u64>) -> Option<OpRef> {
    let unit = values.ruler.whole(rank, Buffer::OUTPUT).start + offsets.start;
    let writes = |&at: &OpRef| {
        values
            .schedule
            .accesses(at)
            .1
            .iter()
            .any(|&slice| values.ruler.span(rank, slice).contains(&unit))
    };
    (0..values.schedule.program(rank).ops().len() as u32)
        .rev()
        .map(|index| OpRef { rank, index })
        .find(writes)
}

fn check_same_bits(values: &Values<'_>, ranks: &[Rank], findings: &mut Findings<'_>) {
    let result =
        |rank: Rank| values.memories[rank.index()].read(values.ruler.whole(rank, Buffer::OUTPUT));
    let reference = result(Rank(0));
    let odd: Vec<Rank> = ranks
        .par_iter()
        .with_min_len(16)
        .copied()
        .filter(|&rank| result(rank) != reference)
        .collect();
    for rank in odd {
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
        Form::Contribution => formula(values, term, 0),
        _ if depth == 0 => "(...)".to_owned(),
        _ => format!("({})", formula(values, term, depth - 1)),
    };
    match node.form {
        Form::Reduction(left, right) => format!("{} + {}", operand(left), operand(right)),
        Form::Quotient(dividend, divisor) => format!("{} / {divisor}", operand(dividend)),
        _ => format!("r{}", node.first),
    }
}

fn check_expectations(values: &Values<'_>, findings: &mut Findings<'_>) {
    let schedule = values.schedule;
    let mut judged = FxHashMap::default();
    for (at, data) in values.expectations.iter().sorted_by_key(|(at, _)| *at) {
        let quadrille_schedule::Action::Expect(index) = schedule.op(*at).action else {
            continue;
        };
        let expectation = &schedule.program(at.rank).expectations()[index as usize];
        let operands = data.iter().flat_map(|&piece| {
            std::iter::successors(Some(piece), |&rest| rest.skip(values.operand(rest).len))
                .map(|rest| values.operand(rest))
        });
        for term in operands
            .map(|piece| piece.term)
            .filter(|term| term.has_source())
        {
            let census = judged
                .entry((term, &expectation.contributors))
                .or_insert_with(|| {
                    let ranges = expectation
                        .contributors
                        .iter()
                        .map(|rank| rank.0..rank.0 + 1)
                        .collect_vec();
                    Census::take(&values.terms, term, &ranges, None)
                });
            if !census.is_right() {
                findings.add("expectation", &[*at], [at.rank], || {
                    let place = format!(
                        "{} on rank {}",
                        words::slice(schedule, at.rank, expectation.data),
                        at.rank
                    );
                    let text = format!(
                        "one contribution from each of {} is expected here",
                        expectation.contributors
                    );
                    miscount(values, &place, term, census).label(schedule, *at, text)
                });
                break;
            }
        }
    }
}
