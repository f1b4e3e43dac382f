//! What one rank's address space holds, as runs of like data.

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

use super::terms::{Piece, Term};

/// The contents of a slice.
pub(super) type Data = SmallVec<[Piece; 1]>;

/// Appends a piece, joining it to the last if it continues that.
#[inline]
pub(super) fn push(data: &mut Data, piece: Piece) {
    match data.last_mut() {
        _ if piece.len == 0 => {}
        Some(last)
            if last.term == piece.term
                && (!piece.term.has_source()
                    || last.source.wrapping_add(last.len) == piece.source) =>
        {
            last.len += piece.len;
        }
        _ => data.push(piece),
    }
}

/// A step function over the whole address space. Its steps are kept in short pages, so that a rank with
/// three of them is small and a rank with thousands is still quick to change.
pub(super) struct RankMemory {
    pages: SmallVec<[Page; 1]>,
}

struct Page {
    start: u64,
    steps: Vec<Breakpoint>,
}

/// From `start` to the next step, the unit at `x` holds `term` of the unit `x + shift` of input.
#[derive(Clone, Copy)]
struct Breakpoint {
    start: u64,
    term: Term,
    shift: u64,
}

const PAGE_STEPS: usize = 48;

impl Breakpoint {
    fn new(start: u64, term: Term, shift: u64) -> Self {
        Self { start, term, shift }
    }

    fn continues(&self, previous: &Self) -> bool {
        self.term == previous.term && (self.shift == previous.shift || !self.term.has_source())
    }
}

impl RankMemory {
    pub fn new() -> Self {
        Self {
            pages: smallvec![Page {
                start: 0,
                steps: vec![Breakpoint::new(0, Term::UNDEFINED, 0)]
            }],
        }
    }

    fn page_of(&self, at: u64) -> usize {
        self.pages.partition_point(|page| page.start <= at) - 1
    }

    #[inline]
    pub fn read(&self, span: Range<u64>) -> Data {
        let (mut data, mut page) = (Data::new(), self.page_of(span.start));
        let mut index = self.pages[page]
            .steps
            .partition_point(|step| step.start <= span.start)
            - 1;
        let mut at = span.start;
        while at < span.end {
            let step = self.pages[page].steps[index];
            (page, index) = if index + 1 < self.pages[page].steps.len() {
                (page, index + 1)
            } else {
                (page + 1, 0)
            };
            let next = self.pages.get(page).map_or(u64::MAX, |page| {
                if index == 0 {
                    page.start
                } else {
                    page.steps[index].start
                }
            });
            let end = next.min(span.end);
            let piece = Piece::new(end - at, step.term, at.wrapping_add(step.shift));
            if (at..end) == span {
                return Data::from_buf([piece]);
            }
            push(&mut data, piece);
            at = end;
        }
        data
    }

    pub fn write(&mut self, start: u64, data: &[Piece]) {
        let end = start + data.iter().map(|piece| piece.len).sum::<u64>();
        if start == end {
            return;
        }
        let page = self.page_of(start);
        if self
            .pages
            .get(page + 1)
            .is_some_and(|next| next.start <= end)
        {
            let absorbed: Vec<Page> = self.pages.drain(page + 1..=self.page_of(end)).collect();
            self.pages[page]
                .steps
                .extend(absorbed.into_iter().flat_map(|page| page.steps));
        }
        let steps = &mut self.pages[page].steps;
        let first = steps.partition_point(|step| step.start < start);
        let after = first
            + steps[first..]
                .iter()
                .take_while(|step| step.start <= end)
                .count();
        let mut fresh: SmallVec<[Breakpoint; 2]> = SmallVec::new();
        let mut add = |step: Breakpoint| {
            let previous = fresh
                .last()
                .or(first.checked_sub(1).map(|previous| &steps[previous]));
            if previous.is_none_or(|previous| !step.continues(previous)) {
                fresh.push(step);
            }
        };
        let mut at = start;
        for piece in data {
            add(Breakpoint::new(
                at,
                piece.term,
                piece.source.wrapping_sub(at),
            ));
            at += piece.len;
        }
        add(Breakpoint {
            start: end,
            ..steps[after - 1]
        });
        if fresh.len() == after - first {
            steps[first..after].copy_from_slice(&fresh);
        } else {
            steps.splice(first..after, fresh);
        }
        if steps.len() > PAGE_STEPS {
            let steps = self.pages.remove(page).steps;
            let halves = steps.chunks(steps.len().div_ceil(steps.len() / (PAGE_STEPS / 2)));
            self.pages.insert_many(
                page,
                halves.map(|steps| Page {
                    start: steps[0].start,
                    steps: steps.to_vec(),
                }),
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::{Rng, SeedableRng};

    use super::*;

    #[test]
    fn it_agrees_with_an_array_of_cells() {
        let mut random = rand::rngs::StdRng::seed_from_u64(1);
        let (mut memory, mut cells) = (RankMemory::new(), vec![None; 1200]);
        for turn in 0..4000 {
            let (start, len) = (
                random.random_range(0..1000),
                random.random_range(1..if turn % 50 == 0 { 200 } else { 4 }),
            );
            let source = start + random.random_range(0..3);
            memory.write(start, &[Piece::new(len, Term::INPUT, source)]);
            (0..len).for_each(|unit| cells[(start + unit) as usize] = Some(source + unit));
            let from = random.random_range(0..1000);
            let units = |piece: Piece| {
                (0..piece.len)
                    .map(move |unit| (piece.term == Term::INPUT).then(|| piece.source + unit))
            };
            let read: Vec<_> = memory
                .read(from..from + 150)
                .into_iter()
                .flat_map(units)
                .collect();
            assert_eq!(read, cells[from as usize..][..150]);
        }
        assert!(memory.pages.len() > 4);
    }
}
