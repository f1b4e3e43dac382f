//! What a cell can hold.

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

/// An expression, by its place in [`Values`].
pub(super) type Cell = u32;

/// Memory that nothing has written.
pub(super) const UNDEFINED: Cell = 0;
/// Anything made from undefined or damaged data.
pub(super) const GARBAGE: Cell = 1;

/// One element of one rank's input.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Element {
    pub rank: usize,
    pub index: usize,
}

/// All that may decide how a sub-collective brackets the operands of one element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Rounding {
    pub callee: usize,
    /// The length of the buffer, and the element's place in it.
    pub len: usize,
    pub index: usize,
    /// Who gets the result, if the members' results may differ.
    pub member: Option<usize>,
    pub keeps_order: bool,
}

/// What an expression is made of.
pub(super) struct Leaves {
    /// From left to right, each with what it is divided by.
    pub elements: Vec<(Element, usize)>,
    /// False if a sub-collective was free to reorder them.
    pub is_order_sure: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Expression {
    Undefined,
    Garbage,
    Input(Element),
    Reduced(Cell, Cell),
    Called(Cell, Cell, Rounding),
    Divided(Cell, usize),
}

/// Every expression so far. Equal trees are the same cell, and so have the same bits.
pub(super) struct Values {
    expressions: IndexSet<Expression, FxBuildHasher>,
    commutative: bool,
}

impl Values {
    pub fn new(commutative: bool) -> Self {
        Self {
            expressions: IndexSet::from_iter([Expression::Undefined, Expression::Garbage]),
            commutative,
        }
    }

    pub fn input(&mut self, element: Element) -> Cell {
        self.intern(Expression::Input(element))
    }

    pub fn reduce(&mut self, left: Cell, right: Cell) -> Cell {
        if left <= GARBAGE || right <= GARBAGE {
            GARBAGE
        } else if self.commutative {
            self.intern(Expression::Reduced(left.min(right), left.max(right)))
        } else {
            self.intern(Expression::Reduced(left, right))
        }
    }

    pub fn reduce_in_call(&mut self, left: Cell, right: Cell, rounding: Rounding) -> Cell {
        match left <= GARBAGE || right <= GARBAGE {
            true => GARBAGE,
            false => self.intern(Expression::Called(left, right, rounding)),
        }
    }

    pub fn divide(&mut self, cell: Cell, by: usize) -> Cell {
        match cell <= GARBAGE || by == 1 {
            true => cell,
            false => self.intern(Expression::Divided(cell, by)),
        }
    }

    /// `None` if the cell holds no proper value or has more than `most` leaves.
    pub fn leaves(&self, cell: Cell, most: usize) -> Option<Leaves> {
        let (mut elements, mut is_order_sure, mut pending) = (Vec::new(), true, vec![(cell, 1)]);
        while let Some((cell, divisor)) = pending.pop() {
            match self.expressions[cell as usize] {
                Expression::Input(element) if elements.len() < most => {
                    elements.push((element, divisor))
                }
                Expression::Reduced(left, right) => {
                    pending.extend([(right, divisor), (left, divisor)])
                }
                Expression::Called(left, right, rounding) => {
                    is_order_sure &= rounding.keeps_order;
                    pending.extend([(right, divisor), (left, divisor)]);
                }
                Expression::Divided(cell, by) => pending.push((cell, by * divisor)),
                _ => return None,
            }
        }
        Some(Leaves {
            elements,
            is_order_sure,
        })
    }

    /// Whether a cell holds the same element of the input of each of `ranks`, once.
    pub fn is_sum_over(&self, cell: Cell, ranks: &[usize]) -> bool {
        self.leaves(cell, ranks.len()).is_some_and(|leaves| {
            let elements = || leaves.elements.iter().map(|leaf| leaf.0);
            elements().map(|element| element.index).all_equal()
                && elements()
                    .map(|element| element.rank)
                    .sorted()
                    .eq(ranks.iter().copied().sorted())
        })
    }

    fn intern(&mut self, expression: Expression) -> Cell {
        self.expressions.insert_full(expression).0 as Cell
    }
}
