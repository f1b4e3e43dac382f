//! Places in buffers whose lengths are not known yet.
//!
//! A buffer is a row of *blocks*, each of some length `L`. The position `b + p/q` is element
//! `floor(L * p / q)` of block `b`. Positions never cross as `L` changes, and two slices that cover
//! the same fractions of equally long blocks are equally long for every `L`. That is why one check
//! holds for every element count.

use std::cmp::Ordering;
use std::fmt;
use std::ops::Range;

use num_integer::gcd;

/// A run of one of a rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Slice {
    pub(crate) buffer: Buffer,
    pub(crate) start: Position,
    pub(crate) end: Position,
}

/// One of a rank's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Buffer(pub(crate) u32);

/// A whole number of blocks and a fraction of the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position {
    /// The block that the position is in, or at the start of.
    pub block: u32,
    /// How far into it.
    pub fraction: Fraction,
}

/// A fraction in lowest terms, at least 0 and below 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fraction {
    numerator: u32,
    denominator: u32,
}

impl Slice {
    /// No data at all: what a token carries.
    pub const EMPTY: Self = Self::blocks(Buffer::INPUT, 0..0);

    pub(crate) const fn blocks(buffer: Buffer, blocks: Range<u32>) -> Self {
        Self {
            buffer,
            start: Position::at_block(blocks.start),
            end: Position::at_block(blocks.end),
        }
    }

    /// The buffer that it is part of.
    #[doc(hidden)]
    pub fn buffer(self) -> Buffer {
        self.buffer
    }

    /// Where it starts.
    #[doc(hidden)]
    pub fn start(self) -> Position {
        self.start
    }

    /// Where it ends.
    #[doc(hidden)]
    pub fn end(self) -> Position {
        self.end
    }

    /// Whether it is empty for every element count.
    pub fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Itself, or [`EMPTY`](Self::EMPTY) in place of any other empty slice.
    #[doc(hidden)]
    pub fn canonical(self) -> Self {
        if self.is_empty() { Self::EMPTY } else { self }
    }

    /// Cuts the slice into `count` chunks and takes those in `chunks` as one slice.
    ///
    /// `None` if they do not exist, or if a fraction needs a denominator of more than 32 bits.
    pub fn chunks(self, count: u32, chunks: Range<u32>) -> Option<Self> {
        if count == 0 || chunks.start > chunks.end || chunks.end > count {
            return None;
        }
        let (start, end) = (self.cut(chunks.start, count)?, self.cut(chunks.end, count)?);
        Some(Self {
            buffer: self.buffer,
            start,
            end,
        })
    }

    /// The part of this slice from `start` to `end`, as far as they lie within it.
    #[doc(hidden)]
    pub fn between(self, start: Position, end: Position) -> Self {
        let start = start.clamp(self.start, self.end);
        Self {
            buffer: self.buffer,
            start,
            end: end.clamp(start, self.end),
        }
    }

    /// The same slice, if its buffer lay at the start of `at`.
    pub(crate) fn moved_to(self, at: Self) -> Self {
        Self {
            buffer: at.buffer,
            start: self.start.after(at.start.block),
            end: self.end.after(at.start.block),
        }
    }

    /// Chunk `index` of `count`.
    pub fn chunk(self, count: u32, index: u32) -> Option<Self> {
        self.chunks(count, index..index.checked_add(1)?)
    }

    fn cut(self, index: u32, count: u32) -> Option<Position> {
        let (start, end) = (self.start, self.end);
        let (before, after) = (u64::from(count - index), u64::from(index));
        if start.fraction == Fraction::ZERO && end.fraction == Fraction::ZERO {
            let numerator = u64::from(start.block) * before + u64::from(end.block) * after;
            return Position::from_ratio(numerator, u64::from(count));
        }
        let [p, q] = [start, end].map(|at| u64::from(at.fraction.denominator));
        let common = p / gcd(p, q) * q;
        // Measuring from the first block keeps the numbers small in a buffer of many blocks.
        let scaled = |at: Position| {
            let within =
                u64::from(at.fraction.numerator) * (common / u64::from(at.fraction.denominator));
            u64::from(at.block - start.block)
                .checked_mul(common)?
                .checked_add(within)
        };
        let numerator = scaled(start)?
            .checked_mul(before)?
            .checked_add(scaled(end)?.checked_mul(after)?)?;
        let within = Position::from_ratio(numerator, common.checked_mul(u64::from(count))?)?;
        Some(within.after(start.block))
    }
}

impl Buffer {
    /// The caller's input.
    pub const INPUT: Self = Self(0);
    /// The caller's output.
    pub const OUTPUT: Self = Self(1);

    pub(crate) fn scratch(index: usize) -> Self {
        Self(index as u32 + 2)
    }

    /// The buffer's place among its rank's: input, output, then scratch in order of creation.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match *self {
            Self::INPUT => "input",
            Self::OUTPUT => "output",
            _ => "scratch",
        })
    }
}

impl Position {
    /// The start of a block.
    pub const fn at_block(block: u32) -> Self {
        Self {
            block,
            fraction: Fraction::ZERO,
        }
    }

    pub(crate) fn from_ratio(numerator: u64, denominator: u64) -> Option<Self> {
        let (block, rest) = (numerator / denominator, numerator % denominator);
        let common = gcd(rest, denominator);
        let fraction = Fraction {
            numerator: u32::try_from(rest / common).ok()?,
            denominator: u32::try_from(denominator / common).ok()?,
        };
        Some(Self {
            block: u32::try_from(block).ok()?,
            fraction,
        })
    }

    pub(crate) fn after(self, blocks: u32) -> Self {
        Self {
            block: self.block + blocks,
            ..self
        }
    }

    pub(crate) fn before(self, blocks: u32) -> Self {
        Self {
            block: self.block - blocks,
            ..self
        }
    }

    /// The number of blocks that begin before this position.
    pub fn blocks_begun(self) -> u32 {
        self.block + u32::from(self.fraction != Fraction::ZERO)
    }
}

impl Fraction {
    /// The start of a block.
    pub const ZERO: Self = Self {
        numerator: 0,
        denominator: 1,
    };

    /// The numerator.
    pub fn numerator(self) -> u32 {
        self.numerator
    }

    /// The denominator.
    pub fn denominator(self) -> u32 {
        self.denominator
    }

    /// The element that this fraction points at in a block of `len` elements.
    pub fn of(self, len: u64) -> u64 {
        (u128::from(len) * u128::from(self.numerator) / u128::from(self.denominator)) as u64
    }
}

impl Ord for Fraction {
    fn cmp(&self, other: &Self) -> Ordering {
        let cross = |a: &Self, b: &Self| u64::from(a.numerator) * u64::from(b.denominator);
        cross(self, other).cmp(&cross(other, self))
    }
}

impl PartialOrd for Fraction {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_chunks_meet_flat_ones() {
        let whole = Slice::blocks(Buffer::OUTPUT, 2..5);
        let nested = whole.chunk(2, 1).and_then(|half| half.chunk(7, 3));
        assert_eq!(nested, whole.chunk(14, 10));
        assert_eq!(whole.chunk(3, 1), Some(Slice::blocks(Buffer::OUTPUT, 3..4)));
    }

    #[test]
    fn chunks_that_do_not_exist_or_are_too_fine_are_refused() {
        let whole = Slice::blocks(Buffer::INPUT, 0..1);
        assert_eq!(whole.chunk(3, 3), None);
        assert_eq!(whole.chunk(0, 0), None);
        assert_eq!(
            whole
                .chunk(1 << 20, 1)
                .and_then(|thin| thin.chunk(1 << 20, 1)),
            None
        );
    }
}
