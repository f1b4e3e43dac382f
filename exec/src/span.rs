//! Addresses in host or device memory.

use quadrille_schedule::{Memory, Overlap};

/// A run of bytes in host or device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct MemSpan {
    pub address: usize,
    pub bytes: usize,
}

/// The addresses of an input and an output that share the buffer at `start`.
#[inline]
pub(crate) fn overlapping(start: usize, overlap: Overlap, element_bytes: usize) -> [usize; 2] {
    let inner = start + overlap.inner_start * element_bytes;
    match overlap.outer {
        Memory::Input => [start, inner],
        _ => [inner, start],
    }
}
