//! Lays a plan's scratch buffers out in one allocation, reusing the space of those that are done.

use std::collections::BTreeMap;

use super::{Memory, PlanError, Region, Step};

const ALIGNMENT_BYTES: usize = 64;

/// Scratch buffers, at first placed one after another.
pub(super) struct ScratchLayout {
    buffers: Vec<Region>,
    alignment: usize,
    len_max: usize,
}

impl ScratchLayout {
    pub fn new(element_bytes: usize) -> Self {
        let element_bytes = element_bytes.max(1);
        Self {
            buffers: Vec::new(),
            alignment: ALIGNMENT_BYTES.div_ceil(element_bytes),
            len_max: isize::MAX as usize / element_bytes,
        }
    }

    pub fn allocate(&mut self, len: usize) -> Result<Region, PlanError> {
        let start = self.buffers.last().map_or(0, |last| last.start + last.len);
        let padded = len
            .checked_next_multiple_of(self.alignment)
            .filter(|&padded| padded <= self.len_max - start);
        let padded = padded.ok_or(PlanError::Size)?;
        self.buffers
            .push(Region::new(Memory::Scratch, start, padded));
        Ok(Region::new(Memory::Scratch, start, len))
    }

    /// Moves each buffer to the first space that is free from its first step to its last, and returns
    /// the elements needed.
    pub fn compact(&self, steps: &mut [Step]) -> usize {
        let buffer_of = |region: &Region| {
            let is_scratch = region.memory == Memory::Scratch && region.len > 0;
            is_scratch.then(|| {
                self.buffers
                    .partition_point(|buffer| buffer.start <= region.start)
                    - 1
            })
        };
        let mut last_use = vec![0; self.buffers.len()];
        for (index, step) in steps.iter_mut().enumerate() {
            step.visit(|region, _| {
                if let Some(buffer) = buffer_of(region) {
                    last_use[buffer] = index;
                }
            });
        }
        let mut placed: Vec<Option<usize>> = vec![None; self.buffers.len()];
        let mut space = Space::default();
        for (index, step) in steps.iter_mut().enumerate() {
            let mut finished = Vec::new();
            step.visit(|region, _| {
                let Some(buffer) = buffer_of(region) else {
                    return;
                };
                let start =
                    *placed[buffer].get_or_insert_with(|| space.take(self.buffers[buffer].len));
                region.start = region.start - self.buffers[buffer].start + start;
                if last_use[buffer] == index {
                    last_use[buffer] = usize::MAX;
                    finished.push((start, self.buffers[buffer].len));
                }
            });
            finished
                .into_iter()
                .for_each(|(start, len)| space.give_back(start, len));
        }
        space.len
    }
}

#[derive(Default)]
struct Space {
    len: usize,
    /// The start and length of each hole.
    holes: BTreeMap<usize, usize>,
}

impl Space {
    fn take(&mut self, len: usize) -> usize {
        let fits = |&(&start, &room): &(&usize, &usize)| room >= len || start + room == self.len;
        let (&start, &room) = self.holes.iter().find(fits).unwrap_or((&self.len, &0));
        self.holes.remove(&start);
        if room > len {
            self.holes.insert(start + len, room - len);
        }
        self.len = self.len.max(start + len);
        start
    }

    fn give_back(&mut self, start: usize, len: usize) {
        let end = start + len + self.holes.remove(&(start + len)).unwrap_or(0);
        let start = match self.holes.range(..start).next_back() {
            Some((&hole, &room)) if hole + room == start => hole,
            _ => start,
        };
        self.holes.insert(start, end - start);
    }
}
