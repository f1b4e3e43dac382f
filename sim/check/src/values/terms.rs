//! Reductions as expressions. Equal expressions are stored once, so "the same bits" is one comparison.

use quadrille_schedule::{OpRef, Rank};
use rustc_hash::FxHashMap;

/// An expression over one unit of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Term(u32);

const FIRST_CONTRIBUTION: u32 = 3;
const NODES_MAX: usize = 1 << 27;
/// Only this many nodes remember the operation that made them.
const ORIGINS_MAX: usize = 1 << 22;

impl Term {
    /// Never written.
    pub const UNDEFINED: Self = Self(0);
    /// Made from something undefined, which has been reported.
    pub const POISON: Self = Self(1);
    /// Input as it was. Its source counts through all ranks' inputs laid end to end, so that what an
    /// allgather collects from neighbouring ranks is one piece.
    pub const INPUT: Self = Self(2);

    /// One rank's input as an operand. The source of this and all reductions counts within one input.
    pub fn contribution(rank: Rank) -> Self {
        Self(FIRST_CONTRIBUTION + rank.0)
    }

    pub fn has_source(self) -> bool {
        self >= Self::INPUT
    }
}

/// Units that hold the same term of successive units of input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Piece {
    pub len: u64,
    pub term: Term,
    /// Which unit of input the first of them is made from.
    pub source: u64,
}

impl Piece {
    pub fn new(len: u64, term: Term, source: u64) -> Self {
        Self { len, term, source }
    }

    /// What is left after `len` units.
    pub fn skip(self, len: u64) -> Option<Self> {
        (len < self.len)
            .then(|| Self::new(self.len - len, self.term, self.source.wrapping_add(len)))
    }
}

/// Who does a reduction: the schedule itself, or one particular use of a sub-collective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct ReductionOrder {
    pub id: u32,
    pub keeps_order: bool,
}

impl ReductionOrder {
    pub const PLAIN: Self = Self {
        id: 0,
        keeps_order: true,
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TermForm {
    Contribution,
    Reduction(Term, Term),
    Quotient(Term, u32),
    /// Holds a reduction of different units of input, which nothing can put right: an index into the mismatches.
    Mismatch(u32),
}

/// A term and, where that is simple, who has contributed to it.
#[derive(Clone, Copy, Debug)]
pub(super) struct TermNode {
    pub form: TermForm,
    /// The contributors are `count` ranks from this one on, wrapping round, each once and undivided.
    /// Otherwise `count` is 0 and they must be counted.
    pub first: u32,
    pub count: u32,
    /// Whether the operands are successive ranks in ascending order, from `first` to `last`.
    pub ordered: bool,
    pub last: u32,
}

/// Two different units of input that were reduced with each other.
pub(super) struct OffsetMismatch {
    pub at: OpRef,
    pub operands: [Piece; 2],
}

/// With its newer operand, this identifies a term.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct TermKey {
    /// The order of a reduction, or the divisor of a quotient.
    tag: u32,
    older: Term,
    newer_is_left: bool,
}

pub(super) struct TermTable {
    pub ranks: u32,
    commutative: bool,
    nodes: Vec<TermNode>,
    /// For each term, the first one made with it as the newer operand. Most terms are used only once,
    /// so this spares a large run almost every visit to a hash table.
    first_uses: Vec<Option<(TermKey, Term)>>,
    other_uses: FxHashMap<(Term, TermKey), Term>,
    origins: Vec<OpRef>,
    pub mismatches: Vec<OffsetMismatch>,
}

impl TermTable {
    pub fn new(ranks: u32, commutative: bool, expected: usize) -> Self {
        // Growing would copy, and pages that are never touched cost nothing.
        let expected = expected.min(NODES_MAX);
        let mut first_uses = Vec::with_capacity((FIRST_CONTRIBUTION + ranks) as usize + expected);
        first_uses.resize((FIRST_CONTRIBUTION + ranks) as usize, None);
        Self {
            ranks,
            commutative,
            nodes: Vec::with_capacity(expected),
            first_uses,
            other_uses: FxHashMap::default(),
            origins: Vec::new(),
            mismatches: Vec::new(),
        }
    }

    pub fn is_full(&self) -> bool {
        self.nodes.len() > NODES_MAX
    }

    /// The node of a contribution or of anything made from contributions.
    pub fn node(&self, term: Term) -> TermNode {
        match self.index(term) {
            Some(index) => self.nodes[index],
            None => {
                let rank = term.0 - FIRST_CONTRIBUTION;
                TermNode {
                    form: TermForm::Contribution,
                    first: rank,
                    count: 1,
                    ordered: true,
                    last: rank,
                }
            }
        }
    }

    fn index(&self, term: Term) -> Option<usize> {
        term.0
            .checked_sub(FIRST_CONTRIBUTION + self.ranks)
            .map(|index| index as usize)
    }

    /// The first operation that computed a term.
    pub fn origin(&self, term: Term) -> Option<OpRef> {
        self.origins.get(self.index(term)?).copied()
    }

    /// The term of `left op right`, whose terms are operands or poison.
    pub fn reduce(&mut self, at: OpRef, order: ReductionOrder, left: Piece, right: Piece) -> Term {
        let (a, b) = (left.term, right.term);
        if a == Term::POISON || b == Term::POISON {
            return Term::POISON;
        }
        let (x, y) = (self.node(a), self.node(b));
        match (x.form, y.form) {
            (TermForm::Mismatch(_), _) => return a,
            (_, TermForm::Mismatch(_)) => return b,
            _ if left.source != right.source => {
                self.mismatches.push(OffsetMismatch {
                    at,
                    operands: [left, right],
                });
                let (form, count) = (TermForm::Mismatch(self.mismatches.len() as u32 - 1), 0);
                return self.add(at, TermNode { form, count, ..x });
            }
            _ => {}
        }
        let follows = |x: &TermNode, y: &TermNode| {
            x.count > 0
                && y.count > 0
                && x.count + y.count <= self.ranks
                && (x.first + x.count) % self.ranks == y.first
        };
        let (first, count) = match (follows(&x, &y), follows(&y, &x)) {
            (true, _) => (x.first, x.count + y.count),
            (_, true) => (y.first, x.count + y.count),
            _ => (x.first, 0),
        };
        let ordered = order.keeps_order && x.ordered && y.ordered && x.last + 1 == y.first;
        let node = TermNode {
            form: TermForm::Reduction(a, b),
            first,
            count,
            ordered,
            last: y.last,
        };
        // A commutative operator gives the same bits whichever side an operand is on.
        let sides_matter = !self.commutative || order != ReductionOrder::PLAIN;
        let key = TermKey {
            tag: order.id,
            older: a.min(b),
            newer_is_left: sides_matter && a > b,
        };
        self.intern(at, a.max(b), key, node)
    }

    /// The term of `dividend / divisor`.
    pub fn divide(&mut self, at: OpRef, dividend: Term, divisor: u32) -> Term {
        if dividend == Term::POISON || matches!(self.node(dividend).form, TermForm::Mismatch(_)) {
            return dividend;
        }
        let node = TermNode {
            form: TermForm::Quotient(dividend, divisor),
            count: 0,
            ..self.node(dividend)
        };
        let key = TermKey {
            tag: divisor,
            older: Term::UNDEFINED,
            newer_is_left: true,
        };
        self.intern(at, dividend, key, node)
    }

    fn intern(&mut self, at: OpRef, newer: Term, key: TermKey, node: TermNode) -> Term {
        let next = Term(FIRST_CONTRIBUTION + self.ranks + self.nodes.len() as u32);
        let term = match *self.first_uses[newer.0 as usize].get_or_insert((key, next)) {
            (first, term) if first == key => term,
            _ => *self.other_uses.entry((newer, key)).or_insert(next),
        };
        if term == next {
            self.add(at, node)
        } else {
            term
        }
    }

    fn add(&mut self, at: OpRef, node: TermNode) -> Term {
        self.origins
            .extend((self.nodes.len() < ORIGINS_MAX).then_some(at));
        self.nodes.push(node);
        self.first_uses.push(None);
        Term(FIRST_CONTRIBUTION + self.ranks + self.nodes.len() as u32 - 1)
    }
}
