//! The ranks' memory. Each access takes a lock, so a schedule's race spoils numbers and nothing else.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;
use std::sync::{Arc, Mutex};

use quadrille_schedule::{Members, Rank, Shape, Slice};

use crate::Result;

/// In all the buffers of one schedule's ranks; 4 GiB of cells.
const ELEMENTS_MAX: u64 = 1 << 29;

/// An element.
#[derive(Clone, Copy)]
pub(super) struct TaggedValue {
    value: f32,
    /// The sum of the tags of the ranks that contributed to it, which is what `expect` is about.
    tags: u32,
}

fn tag(rank: Rank) -> u32 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(rank) as u32 | 1
}

/// A run of elements in a buffer.
#[derive(Clone, Default)]
pub(super) struct SharedSlice {
    buffer: Arc<Mutex<Vec<TaggedValue>>>,
    range: Range<usize>,
}

/// `None` is a number too large to count.
pub(super) fn within_limit(elements: Option<u64>) -> Result<usize> {
    let len = elements
        .filter(|&len| len <= ELEMENTS_MAX)
        .ok_or_else(|| invalid!("an unchecked run is past its limit of {ELEMENTS_MAX} elements"))?;
    Ok(len as usize)
}

impl SharedSlice {
    pub fn undefined(len: Option<u64>) -> Result<Self> {
        let (value, tags) = (f32::NAN, 0);
        let len = within_limit(len)?;
        Ok(Self::holding(vec![TaggedValue { value, tags }; len]))
    }

    pub fn holding(cells: Vec<TaggedValue>) -> Self {
        Self {
            range: 0..cells.len(),
            buffer: Arc::new(Mutex::new(cells)),
        }
    }

    /// A slice of this region, which has that shape. What lies past its end is left out.
    pub fn slice(&self, shape: &Shape, slice: Slice, counts: &impl Fn(u64) -> Option<u64>) -> Self {
        let index = |at| {
            let offset = shape.offset(at, counts).unwrap_or(u64::MAX);
            self.range.start + offset.min(self.len() as u64) as usize
        };
        Self {
            buffer: self.buffer.clone(),
            range: index(slice.start())..index(slice.end()),
        }
    }

    pub fn len(&self) -> usize {
        self.range.len()
    }

    pub fn read(&self) -> Vec<TaggedValue> {
        self.update(|cells| cells.to_vec())
    }

    pub fn values(&self) -> Vec<f32> {
        self.update(|cells| cells.iter().map(|cell| cell.value).collect())
    }

    /// Sets this region to `first`, plus `second`. If one has another length, returns that instead.
    pub fn store(&self, first: &Self, second: Option<&Self>) -> Result<(), usize> {
        let mut sources = [first].into_iter().chain(second);
        if let Some(unlike) = sources.find(|source| source.len() != self.len()) {
            return Err(unlike.len());
        }
        let mut sums = first.read();
        for (sum, term) in sums.iter_mut().zip(second.map_or(Vec::new(), Self::read)) {
            sum.value += term.value;
            sum.tags = sum.tags.wrapping_add(term.tags);
        }
        self.update(|cells| cells.copy_from_slice(&sums));
        Ok(())
    }

    pub fn contribute(&self, rank: Rank, values: &[f32]) {
        let tags = tag(rank);
        self.update(|cells| {
            for (cell, &value) in cells.iter_mut().zip(values) {
                *cell = TaggedValue { value, tags };
            }
        });
    }

    pub fn divide(&self, divisor: u32) {
        let divide = |cell: &mut TaggedValue| cell.value /= divisor as f32;
        self.update(|cells| cells.iter_mut().for_each(divide));
    }

    /// The elements that do not hold one contribution from each of `contributors`.
    pub fn count_unexpected(&self, contributors: &Members) -> usize {
        let tags = contributors.iter().map(tag).fold(0, u32::wrapping_add);
        let is_wrong = |cell: &&TaggedValue| cell.tags != tags || cell.value.is_nan();
        self.update(|cells| cells.iter().filter(is_wrong).count())
    }

    fn update<T>(&self, update: impl FnOnce(&mut [TaggedValue]) -> T) -> T {
        update(&mut self.buffer.lock().unwrap()[self.range.clone()])
    }
}
