//! The size of a call, counted as nccl-tests counts it: the bytes of the larger buffer.

use crate::{Collective, Counts, Extent};

/// The size of one call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Size {
    /// The elements in each part. A uniform count also serves a `v` form.
    pub counts: Counts,
    /// The size of an element.
    pub element_bytes: u64,
}

impl Size {
    /// Where no type is given, elements are floats, as in nccl-tests.
    pub const FLOAT_BYTES: u64 = 4;

    /// A call on floats.
    pub fn of_floats(counts: Counts) -> Self {
        let element_bytes = Self::FLOAT_BYTES;
        Self {
            counts,
            element_bytes,
        }
    }
}

#[doc(hidden)]
impl Collective {
    /// The parts in the larger buffer.
    pub fn parts(self, ranks: u32) -> u64 {
        let has_parts = [self.input(true), self.output(true)].contains(&Extent::All);
        if has_parts { ranks.into() } else { 1 }
    }

    /// Bus bandwidth over algorithm bandwidth: from the rate that the caller sees to the least that
    /// the busiest link must carry.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::Allreduce => 2.0 * others,
            _ if self.parts(2) > 1 => others,
            _ => 1.0,
        }
    }
}
