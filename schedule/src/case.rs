//! The circumstances of one call: everything that a schedule may depend on.

use std::fmt;
use std::ops::Range;

use crate::limits::EXACT_COUNT_MAX;
use crate::{Buffer, Collective, Counts, Extent, Layout, Length, Rank, Shape, Slice};

/// One collective on one arrangement of ranks.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Case {
    /// What is to be computed.
    pub collective: Collective,
    /// How many ranks there are, and where.
    pub layout: Layout,
    /// The root; 0 for collectives that have none.
    pub root: Rank,
    /// Whether input and output share memory.
    pub placement: Placement,
    /// What is known of the element counts.
    pub lengths: Lengths,
}

/// Whether a call's input and output share memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Placement {
    /// They are separate.
    OutOfPlace,
    /// They are one buffer, or the smaller is the rank's own part of the larger.
    InPlace,
}

/// What a schedule knows about element counts.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Lengths {
    /// Every part has the same unknown count, and consists of `granule` equal blocks.
    Equal {
        /// The count is a multiple of this.
        granule: u32,
    },
    /// Every part is one block with an unknown count of its own.
    Independent,
    /// Every part is one block, of a known count.
    Exact(Counts),
}

impl Case {
    /// Root 0, out of place, for all counts.
    pub fn new(collective: Collective, layout: Layout) -> Self {
        let lengths = match collective.is_uneven() {
            true => Lengths::Independent,
            false => Lengths::Equal { granule: 1 },
        };
        Self {
            collective,
            layout,
            root: Rank(0),
            placement: Placement::OutOfPlace,
            lengths,
        }
    }

    /// The same call in another layout.
    #[doc(hidden)]
    pub fn with_layout(&self, layout: &Layout) -> Self {
        Self {
            layout: layout.clone(),
            ..self.clone()
        }
    }

    /// The same call under another placement.
    #[doc(hidden)]
    pub fn with_placement(&self, placement: Placement) -> Self {
        Self {
            placement,
            ..self.clone()
        }
    }

    /// The same call with real counts.
    #[doc(hidden)]
    pub fn with_counts(&self, counts: Counts) -> Self {
        Self {
            lengths: Lengths::Exact(counts),
            ..self.clone()
        }
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.layout.ranks()
    }

    /// The blocks in each part. Counts must be multiples of it.
    #[doc(hidden)]
    pub fn granule(&self) -> u32 {
        match self.lengths {
            Lengths::Equal { granule } => granule,
            _ => 1,
        }
    }

    /// How many counts a call has.
    #[doc(hidden)]
    pub fn count_total(&self) -> u64 {
        match self.collective {
            Collective::Alltoallv => u64::from(self.ranks()).pow(2),
            collective if collective.is_uneven() => u64::from(self.ranks()),
            _ => 1,
        }
    }

    /// What the input or output of `rank` holds.
    #[doc(hidden)]
    pub fn extent(&self, rank: Rank, buffer: Buffer) -> Extent {
        match buffer {
            Buffer::INPUT => self.collective.input(rank == self.root),
            _ => self.collective.output(rank == self.root),
        }
    }

    /// The shape of the input or output of `rank`.
    #[doc(hidden)]
    pub fn shape(&self, rank: Rank, buffer: Buffer) -> Shape {
        let ranks = self.ranks();
        let (own, all) = (u64::from(rank.0), u64::from(ranks));
        match self.extent(rank, buffer) {
            Extent::Absent => Shape::empty(),
            Extent::One => self.parts_shape(rank.0..rank.0 + 1),
            Extent::All if self.collective != Collective::Alltoallv => self.parts_shape(0..ranks),
            Extent::All if buffer == Buffer::INPUT => {
                Shape::row(Length::Count(own * all), 1, ranks)
            }
            Extent::All => Shape::row(Length::Count(own), all, ranks),
        }
    }

    /// The shape of the parts that have these count numbers.
    pub(crate) fn parts_shape(&self, parts: Range<u32>) -> Shape {
        let count = parts.len() as u32;
        match self.collective.is_uneven() {
            true => Shape::row(Length::Count(u64::from(parts.start)), 1, count),
            false => Shape::row(Length::Count(0), 0, count * self.granule()),
        }
    }

    /// Part `part` of an input or output.
    #[doc(hidden)]
    pub fn part(&self, buffer: Buffer, part: u32) -> Slice {
        Slice::blocks(buffer, part * self.granule()..(part + 1) * self.granule())
    }

    /// If `rank` were called in place: the buffer that lies within the other, and where.
    #[doc(hidden)]
    pub fn nesting(&self, rank: Rank) -> Option<(Buffer, Slice)> {
        let (input, output) = (Buffer::INPUT, Buffer::OUTPUT);
        match (self.extent(rank, input), self.extent(rank, output)) {
            (Extent::Absent, _) | (_, Extent::Absent) => None,
            (Extent::One, Extent::All) => Some((input, self.part(output, rank.0))),
            (Extent::All, Extent::One) => Some((output, self.part(input, rank.0))),
            (Extent::One, Extent::One) => Some((input, self.part(output, 0))),
            (Extent::All, Extent::All) => Some((
                input,
                Slice::blocks(output, 0..self.ranks() * self.granule()),
            )),
        }
    }

    /// The memory that `slice` really names on `rank`, which in place may be in the other buffer.
    #[doc(hidden)]
    pub fn locate(&self, rank: Rank, slice: Slice) -> Slice {
        match self.nesting(rank) {
            Some((inner, at)) if self.placement == Placement::InPlace && slice.buffer == inner => {
                slice.moved_to(at)
            }
            _ => slice,
        }
    }

    /// Whether `rank` may overwrite its input.
    #[doc(hidden)]
    pub fn input_is_writable(&self, rank: Rank) -> bool {
        // A scatter's root expects the other ranks' parts to survive, even in place.
        self.placement == Placement::InPlace
            && self.nesting(rank).is_some()
            && self.collective.even() != Collective::Scatter
    }

    /// The size that algorithms are selected by: the bytes of the larger buffer. It is the same on all
    /// ranks, so for alltoallv, where a rank knows only its own counts, it is 0.
    #[doc(hidden)]
    pub fn selection_bytes(
        &self,
        counts: &impl Fn(u64) -> Option<u64>,
        element_bytes: u64,
    ) -> Option<u64> {
        if self.collective == Collective::Alltoallv {
            return Some(0);
        }
        let elements = |buffer| self.shape(self.root, buffer).elements(counts);
        let larger = elements(Buffer::INPUT)?.max(elements(Buffer::OUTPUT)?);
        Some(larger.saturating_mul(element_bytes))
    }

    /// Says which fields contradict each other.
    pub(crate) fn validate(&self) -> Result<(), String> {
        let (collective, ranks, root) = (self.collective, self.ranks(), self.root);
        if root.0 >= ranks {
            return Err(format!("root {root} is not one of the {ranks} ranks"));
        }
        if self.placement == Placement::InPlace && !collective.has_in_place_form() {
            return Err(format!("{collective} has no in-place form"));
        }
        let total = self.count_total();
        let fits = match &self.lengths {
            Lengths::Equal { granule } => {
                !collective.is_uneven()
                    && (1..1 << 31).contains(&(u64::from(*granule) * u64::from(ranks)))
            }
            Lengths::Independent => collective.is_uneven(),
            Lengths::Exact(Counts::Uniform(count)) => *count <= EXACT_COUNT_MAX,
            Lengths::Exact(Counts::PerRank(counts) | Counts::PerPair(counts)) => {
                counts.len() as u64 == total && counts.iter().all(|&count| count <= EXACT_COUNT_MAX)
            }
            Lengths::Exact(Counts::OwnPairs { .. }) => false,
        };
        fits.then_some(()).ok_or_else(|| {
            format!("{collective} on {ranks} ranks takes {total} count(s), each at most {EXACT_COUNT_MAX}")
        })
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::OutOfPlace => "out of place",
            Self::InPlace => "in place",
        })
    }
}
