//! The ranks and chunks that are shown, and where each chunk starts and must end.

use std::ops::Range;

use itertools::{Itertools, iproduct};
use quadrille_driver::simulate::spread;
use quadrille_schedule::{Buffer, Case, Counts, Extent, Memory, Overlap, Rank};

use super::flow::{ElementAddress, FollowedElement, address};

/// One element of the input, which stands for those that travel with it.
#[derive(Clone, Copy)]
pub struct FollowedChunk {
    /// Whose input it is in; in a reduction, everyone's.
    origin: Option<Rank>,
    part: u32,
    /// Its place among the `pieces` of that part.
    piece: u64,
}

pub struct Grid<'a> {
    case: &'a Case,
    counts: &'a Counts,
    overlaps: Vec<Option<Overlap>>,
    /// The elements in a piece, and the pieces in the longest part.
    piece_len: u64,
    pieces: u64,
}

impl<'a> Grid<'a> {
    /// No message or copy is shorter than `finest`.
    pub fn new(
        case: &'a Case,
        counts: &'a Counts,
        overlaps: Vec<Option<Overlap>>,
        finest: u64,
    ) -> Self {
        let all = (0..case.count_total()).filter_map(|it| counts.get(it));
        let longest = match counts {
            Counts::Uniform(count) => Some(*count),
            _ => all.max(),
        };
        let longest = longest.unwrap_or(0).max(1);
        let piece_len = finest.clamp(1, longest);
        let pieces = (longest - piece_len / 2).div_ceil(piece_len);
        Self {
            case,
            counts,
            overlaps,
            piece_len,
            pieces,
        }
    }

    /// Whether every rank has a share in each chunk. A program is taken to reduce.
    pub fn reduces(&self) -> bool {
        let collective = self.case.collective;
        collective.reduces() || collective == quadrille_schedule::Collective::Custom
    }

    /// Up to `most` chunks that start or end on `ranks`, and how many there are in all.
    pub fn chunks(&self, ranks: &[Rank], most: usize) -> (Vec<FollowedChunk>, u64) {
        let (collective, all) = (self.case.collective, u64::from(self.case.ranks()));
        let (origins, origin_count) = match collective.input(false) {
            _ if self.reduces() => (vec![None], 1),
            Extent::Absent => (vec![Some(self.case.root)], 1),
            _ => (ranks.iter().copied().map(Some).collect(), all),
        };
        let (parts, part_count) = match collective.input(true) {
            Extent::All => (ranks.iter().map(|rank| rank.0).collect(), all),
            _ => (vec![0], 1),
        };
        let pieces = spread(self.pieces, (most / origins.len() / parts.len()).max(1));
        let chunks = iproduct!(origins, parts, pieces.collect_vec())
            .map(|(origin, part, piece)| FollowedChunk {
                origin,
                part,
                piece,
            })
            .filter(|it| self.start(it.origin.unwrap_or_default(), *it).is_some());
        let total = self.pieces.saturating_mul(origin_count * part_count);
        (chunks.take(most).collect(), total)
    }

    /// Where `rank` has its share of the chunk at first.
    pub fn start(&self, rank: Rank, chunk: FollowedChunk) -> Option<ElementAddress> {
        let has_share = chunk.origin.is_none_or(|origin| origin == rank);
        has_share.then(|| self.place(rank, Buffer::INPUT, chunk.part, chunk.piece))?
    }

    /// Where `rank` must have the chunk in the end, and with whose inputs.
    pub fn goal(&self, rank: Rank, chunk: FollowedChunk) -> Option<(ElementAddress, Range<u32>)> {
        let part = match self.case.extent(rank, Buffer::OUTPUT) {
            Extent::Absent => return None,
            Extent::One => 0,
            Extent::All => chunk.origin?.0,
        };
        let case = self.case;
        let (inputs, source) = case.collective.sources(case.ranks(), case.root, rank, part);
        let is_wanted = source == chunk.part && !inputs.is_empty();
        let place = is_wanted.then(|| self.place(rank, Buffer::OUTPUT, part, chunk.piece))??;
        Some((place, inputs))
    }

    fn place(&self, rank: Rank, buffer: Buffer, part: u32, piece: u64) -> Option<ElementAddress> {
        let counts = |index| Some(self.counts.get(index)? / u64::from(self.case.granule()));
        let (shape, slice) = (self.case.shape(rank, buffer), self.case.part(buffer, part));
        let offset =
            shape.offset(slice.start(), &counts)? + piece * self.piece_len + self.piece_len / 2;
        let own = if buffer == Buffer::INPUT {
            Memory::Input
        } else {
            Memory::Output
        };
        (offset < shape.offset(slice.end(), &counts)?).then(|| match self.overlaps[rank.index()] {
            Some(Overlap { outer, inner_start }) if outer != own => {
                address(outer, offset + inner_start as u64)
            }
            _ => address(own, offset),
        })
    }

    /// A heading, such as `3`, `0→2` or `0→2.1`.
    pub fn name(&self, chunk: FollowedChunk) -> String {
        let collective = self.case.collective;
        let origin = chunk
            .origin
            .filter(|_| collective.input(false) != Extent::Absent);
        let part = (collective.input(true) == Extent::All).then_some(chunk.part);
        let owners = origin.map(|rank| rank.0).into_iter().chain(part).join("→");
        match (owners.is_empty(), self.pieces) {
            (true, _) => chunk.piece.to_string(),
            (false, 1) => owners,
            (false, _) => format!("{owners}.{}", chunk.piece),
        }
    }

    /// How to read the headings.
    pub fn naming(&self) -> String {
        let collective = self.case.collective;
        let has_origins = !self.reduces() && collective.input(false) != Extent::Absent;
        let owners = match (has_origins, collective.input(true) == Extent::All) {
            (false, false) => return "chunk".to_owned(),
            (true, false) => "chunk from rank",
            (false, true) => "chunk for rank",
            (true, true) => "chunk from rank → for rank",
        };
        format!("{owners}{}", if self.pieces > 1 { " . piece" } else { "" })
    }
}

/// Chunk number `chunk`, reduced over `inputs`.
pub fn value(chunk: u32, inputs: Range<u32>) -> FollowedElement {
    FollowedElement {
        chunk,
        count: inputs.len() as u32,
        ranks: inputs
            .take(64)
            .fold(0, |bits, rank| bits | 1 << (rank % 64)),
    }
}
