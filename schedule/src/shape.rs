//! How long a buffer or a slice is, in terms of the call's counts.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Buffer, Fraction, Position, Slice};

/// The lengths of a row of blocks, and how much of the first and last is included.
///
/// The form is canonical: equal shapes are equally long for all counts, and cut alike.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Shape {
    runs: SmallVec<[BlockRun; 1]>,
    start: Fraction,
    end: Position,
}

/// The length of one block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Length {
    /// One of the call's counts: 0 for equal parts, a rank in the `v` forms, or for alltoallv
    /// `sender * ranks + receiver`.
    Count(u64),
    /// This many elements. Only in schedules that read real counts.
    Fixed(u32),
}

/// Blocks whose length codes rise in equal steps, so that a million parts take one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
struct BlockRun {
    first: i64,
    step: i64,
    blocks: u32,
}

impl Length {
    fn code(self) -> i64 {
        match self {
            Self::Count(index) => index as i64,
            Self::Fixed(len) => !i64::from(len),
        }
    }

    fn from_code(code: i64) -> Self {
        u64::try_from(code).map_or(Self::Fixed(!code as u32), Self::Count)
    }

    fn elements(self, counts: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
        match self {
            Self::Count(index) => counts(index),
            Self::Fixed(len) => Some(u64::from(len)),
        }
    }
}

impl BlockRun {
    fn code_at(self, block: u32) -> i64 {
        self.first + self.step * i64::from(block)
    }

    fn part(self, blocks: Range<u32>) -> Self {
        let count = blocks.len() as u32;
        Self {
            first: self.code_at(blocks.start),
            step: if count > 1 { self.step } else { 0 },
            blocks: count,
        }
    }
}

impl Shape {
    pub(crate) fn empty() -> Self {
        Self {
            runs: SmallVec::new(),
            start: Fraction::ZERO,
            end: Position::at_block(0),
        }
    }

    /// `blocks` whole blocks, whose count numbers rise by `step`.
    pub(crate) fn row(first: Length, step: u64, blocks: u32) -> Self {
        let mut shape = Self::empty();
        shape.push(
            BlockRun {
                first: first.code(),
                step: step as i64,
                blocks,
            }
            .part(0..blocks),
        );
        shape.end = Position::at_block(blocks);
        shape
    }

    /// Appends `next`; false if the two do not meet between blocks, or are too many blocks.
    pub(crate) fn append(&mut self, next: &Shape) -> bool {
        if self.runs.is_empty() {
            self.clone_from(next);
        } else if !next.runs.is_empty() {
            let meet = self.end.fraction == Fraction::ZERO && next.start == Fraction::ZERO;
            if !meet || self.end.block.checked_add(next.end.block + 1).is_none() {
                return false;
            }
            next.runs.iter().for_each(|&run| self.push(run));
            self.end = next.end.after(self.end.block);
        }
        true
    }

    /// Each run takes as many blocks as it can, from the left, which makes the form canonical.
    fn push(&mut self, mut run: BlockRun) {
        while run.blocks > 0 {
            match self.runs.last_mut() {
                Some(last) if last.blocks == 1 || last.code_at(last.blocks) == run.first => {
                    last.step = run.first - last.code_at(last.blocks - 1);
                    let taken = if run.step == last.step { run.blocks } else { 1 };
                    last.blocks += taken;
                    run = run.part(taken..run.blocks);
                }
                _ => return self.runs.push(run),
            }
        }
    }

    /// All of a buffer of this shape.
    pub fn whole(&self, buffer: Buffer) -> Slice {
        Slice {
            buffer,
            start: Position {
                block: 0,
                fraction: self.start,
            },
            end: self.end,
        }
    }

    /// The shape of a slice of a buffer of this shape.
    pub fn of(&self, slice: Slice) -> Self {
        let mut shape = Self::empty();
        if !slice.is_empty() {
            self.runs_in(slice.start.block..slice.end.blocks_begun())
                .for_each(|run| shape.push(run));
            (shape.start, shape.end) = (slice.start.fraction, slice.end.before(slice.start.block));
        }
        shape
    }

    fn runs_in(&self, blocks: Range<u32>) -> impl Iterator<Item = BlockRun> + '_ {
        let mut next = 0;
        self.runs.iter().filter_map(move |run| {
            let first = next;
            next += run.blocks;
            let (start, end) = (blocks.start.max(first), blocks.end.min(next));
            (start < end).then(|| run.part(start - first..end - first))
        })
    }

    /// The length of each block that the shape touches.
    pub fn lengths(&self) -> impl Iterator<Item = Length> + '_ {
        self.runs
            .iter()
            .flat_map(|run| (0..run.blocks).map(|block| Length::from_code(run.code_at(block))))
    }

    /// The elements from the start of a buffer of this shape to `at`, given each count's value.
    ///
    /// `None` if a count is unknown or the sum overflows.
    pub fn offset(&self, at: Position, counts: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
        let block_len =
            |run: BlockRun, block| Length::from_code(run.code_at(block)).elements(counts);
        let within = |at: Position| match self.runs_in(at.block..at.blocks_begun()).next() {
            Some(run) => Some(at.fraction.of(block_len(run, 0)?)),
            None => Some(0),
        };
        let mut total = within(at)?;
        for run in self.runs_in(0..at.block) {
            total = match run.step {
                0 => total.checked_add(block_len(run, 0)?.checked_mul(u64::from(run.blocks))?)?,
                _ => (0..run.blocks)
                    .try_fold(total, |sum, block| sum.checked_add(block_len(run, block)?))?,
            };
        }
        total.checked_sub(within(Position {
            block: 0,
            fraction: self.start,
        })?)
    }

    /// The number of elements, given each count's value.
    pub fn elements(&self, counts: &impl Fn(u64) -> Option<u64>) -> Option<u64> {
        self.offset(self.end, counts)
    }

    /// A position `offset` elements into a buffer of this shape, or its end if there is none.
    pub(crate) fn position(
        &self,
        offset: u64,
        counts: &impl Fn(u64) -> Option<u64>,
    ) -> Option<Position> {
        let mut rest = offset;
        for (block, length) in self.lengths().enumerate() {
            let len = length.elements(counts)?;
            if block == 0 {
                rest += self.start.of(len);
            }
            if rest < len {
                return Some(Position::from_ratio(rest, len)?.after(block as u32));
            }
            rest -= len;
        }
        Some(self.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn listed(counts: &[u64]) -> Shape {
        let mut shape = Shape::empty();
        for &count in counts {
            assert!(shape.append(&Shape::row(Length::Count(count), 0, 1)));
        }
        shape
    }

    #[test]
    fn equal_rows_are_equal_however_they_were_made() {
        let mut rotated = Shape::row(Length::Count(4), 0, 1);
        assert!(rotated.append(&Shape::row(Length::Count(0), 1, 4)));
        assert_eq!(rotated, listed(&[4, 0, 1, 2, 3]));
        assert_ne!(rotated, listed(&[0, 1, 2, 3, 4]));
        let tail = rotated.of(Slice::blocks(Buffer::INPUT, 1..4));
        assert_eq!(tail, Shape::row(Length::Count(0), 1, 3));
    }

    #[test]
    fn chunks_cover_every_count_exactly() {
        let shape = Shape::row(Length::Count(0), 1, 2);
        let counts = |index| Some([7, 2][index as usize]);
        let chunk_len = |index| {
            shape
                .of(shape.whole(Buffer::INPUT).chunk(5, index)?)
                .elements(&counts)
        };
        assert_eq!(
            (0..5).map(chunk_len).collect::<Option<Vec<_>>>(),
            Some(vec![2, 3, 2, 1, 1])
        );
    }
}
