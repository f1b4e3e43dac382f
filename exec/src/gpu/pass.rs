//! The local steps of a plan, as kernel arguments. Reductions into one place are fused.

use crate::average::Conversion;
use crate::span::MemSpan;

/// As in `kernels.cu`.
pub const SOURCES_MAX: usize = 8;
pub const PACK_BYTES: usize = 16;

/// One pass over memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelPass {
    pub into: MemSpan,
    from: [usize; SOURCES_MAX],
    source_count: usize,
    /// Set for a pass that changes the form of its one source.
    pub conversion: Option<Conversion>,
}

impl KernelPass {
    /// Reduces the sources from left to right. With one source this is a copy.
    pub fn new(sources: &[MemSpan], into: MemSpan) -> Self {
        let from = std::array::from_fn(|index| sources.get(index).map_or(0, |span| span.address));
        Self {
            into,
            from,
            source_count: sources.len(),
            conversion: None,
        }
    }

    pub fn convert(conversion: Conversion, from: MemSpan, into: MemSpan) -> Self {
        Self {
            conversion: Some(conversion),
            ..Self::new(&[from], into)
        }
    }

    pub fn sources(&self) -> &[usize] {
        &self.from[..self.source_count]
    }

    /// Takes over `next` if that only folds one more source into this pass's result. Which side the
    /// source is on does not matter, because every operator commutes bit for bit.
    pub fn absorb(&mut self, next: &Self) -> bool {
        let total = self.into.address;
        let source = match *next.sources() {
            [left, right] if left == total && right != total => right,
            [left, right] if right == total && left != total => left,
            _ => return false,
        };
        let fits =
            next.into == self.into && self.conversion.is_none() && self.source_count < SOURCES_MAX;
        if fits {
            self.from[self.source_count] = source;
            self.source_count += 1;
        }
        fits
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(address: usize) -> MemSpan {
        MemSpan { address, bytes: 16 }
    }

    fn reduce(left: usize, right: usize, into: usize) -> KernelPass {
        KernelPass::new(&[at(left), at(right)], at(into))
    }

    #[test]
    fn a_chain_fuses_until_the_kernel_is_full() {
        let mut pass = KernelPass::new(&[at(100)], at(0));
        for source in 2..=8 {
            let mut sides = [0, source * 100];
            sides.rotate_left(source % 2);
            assert!(pass.absorb(&reduce(sides[0], sides[1], 0)));
        }
        assert_eq!(pass.sources(), [100, 200, 300, 400, 500, 600, 700, 800]);
        assert!(!pass.absorb(&reduce(0, 900, 0)));
    }

    #[test]
    fn nothing_else_fuses() {
        let first = reduce(100, 200, 0);
        let half = |address| MemSpan { address, bytes: 8 };
        for next in [
            reduce(0, 0, 0),
            reduce(0, 300, 400),
            reduce(300, 400, 0),
            KernelPass::new(&[at(300)], at(0)),
            KernelPass::new(&[half(0), half(300)], half(0)),
            KernelPass::convert(Conversion::Narrow(2), at(0), at(300)),
        ] {
            let mut pass = first;
            assert!(!pass.absorb(&next) && pass == first, "{next:?}");
        }
        assert!(!KernelPass::convert(Conversion::Widen, at(300), at(0)).absorb(&reduce(0, 100, 0)));
    }
}
