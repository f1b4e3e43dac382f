//! Lays all of a rank's buffers out on one address space.
//!
//! With unknown counts, every block is cut at every fraction that the schedule uses anywhere, and a
//! unit of that space is one such piece. With real counts a unit is an element. Nothing else in the
//! checker needs to know which.

use std::ops::Range;

use quadrille_schedule::{
    Buffer, Counts, Fraction, Lengths, Placement, Position, Rank, Schedule, Slice, SliceId,
};
use rustc_hash::{FxHashMap, FxHashSet};

/// Each buffer has this many bits of the address.
const OFFSET_BITS: u32 = 40;

pub(crate) struct AddressMap<'a> {
    pub schedule: &'a Schedule,
    scale: Scale<'a>,
    /// In place, where each rank's input and output start.
    bases: Vec<[u64; 2]>,
}

enum Scale<'a> {
    Pieces {
        cuts: Vec<Fraction>,
        ordinals: FxHashMap<Fraction, u32>,
        slices: Vec<(Buffer, Range<u64>)>,
    },
    Elements(&'a Counts),
}

impl<'a> AddressMap<'a> {
    /// The error is the limit that the schedule is past.
    pub fn new(schedule: &'a Schedule) -> Result<Self, String> {
        let case = schedule.case();
        let scale = match &case.lengths {
            Lengths::Exact(counts) => Scale::Elements(counts),
            _ => {
                let cuts = cuts(schedule);
                Scale::Pieces {
                    ordinals: cuts.iter().copied().zip(0..).collect(),
                    cuts,
                    slices: Vec::new(),
                }
            }
        };
        let mut map = Self {
            schedule,
            scale,
            bases: Vec::new(),
        };
        if !map.fits() {
            return Err(format!(
                "a buffer is past the checker's limit of 2^{OFFSET_BITS} pieces"
            ));
        }
        if matches!(map.scale, Scale::Pieces { .. }) {
            let table = schedule
                .slices()
                .iter()
                .map(|&slice| (slice.buffer(), map.offsets(Rank(0), slice)))
                .collect();
            if let Scale::Pieces { slices, .. } = &mut map.scale {
                *slices = table;
            }
        }
        if case.placement == Placement::InPlace {
            let base = |rank: Rank, buffer: Buffer| match case.nesting(rank) {
                Some((inner, at)) if inner == buffer => {
                    start_of(at.buffer()) + map.offset(rank, at.buffer(), at.start())
                }
                _ => start_of(buffer),
            };
            map.bases = (0..case.ranks())
                .map(|rank| [Buffer::INPUT, Buffer::OUTPUT].map(|buffer| base(Rank(rank), buffer)))
                .collect();
        }
        Ok(map)
    }

    fn fits(&self) -> bool {
        let schedule = self.schedule;
        match &self.scale {
            Scale::Pieces { cuts, .. } => {
                let caller_blocks = schedule.case().ranks() * schedule.case().granule();
                let ends = schedule.slices().iter().map(|it| it.end().blocks_begun());
                let blocks = ends.fold(caller_blocks, u32::max);
                u64::from(blocks) * (cuts.len() as u64) < 1 << OFFSET_BITS
            }
            Scale::Elements(counts) => {
                schedule.programs().iter().zip(0..).all(|(program, rank)| {
                    let len = |buffer| {
                        schedule
                            .buffer_shape(Rank(rank), buffer)
                            .elements(&|index| counts.get(index))
                    };
                    program
                        .buffers()
                        .all(|buffer| len(buffer).is_some_and(|len| len < 1 << OFFSET_BITS))
                })
            }
        }
    }

    /// Where a slice lies in its rank's address space.
    pub fn span(&self, rank: Rank, slice: Slice) -> Range<u64> {
        self.placed(rank, slice.buffer(), self.offsets(rank, slice))
    }

    /// As [`span`](Self::span), but faster.
    #[inline]
    pub fn span_of(&self, rank: Rank, id: SliceId) -> Range<u64> {
        match &self.scale {
            Scale::Pieces { slices, .. } => {
                let (buffer, offsets) = &slices[id.index()];
                self.placed(rank, *buffer, offsets.clone())
            }
            Scale::Elements(_) => self.span(rank, self.schedule.slice(id)),
        }
    }

    /// Where all of the input or output lies.
    pub fn whole(&self, rank: Rank, buffer: Buffer) -> Range<u64> {
        self.span(rank, self.schedule.case().shape(rank, buffer).whole(buffer))
    }

    #[inline]
    fn placed(&self, rank: Rank, buffer: Buffer, offsets: Range<u64>) -> Range<u64> {
        let bases = self.bases.get(rank.index());
        let base = bases.and_then(|bases| bases.get(buffer.index()).copied());
        let base = base.unwrap_or(start_of(buffer));
        base + offsets.start..base + offsets.end
    }

    /// Where a slice lies in its buffer.
    pub fn offsets(&self, rank: Rank, slice: Slice) -> Range<u64> {
        if slice.is_empty() {
            return 0..0;
        }
        self.offset(rank, slice.buffer(), slice.start())
            ..self.offset(rank, slice.buffer(), slice.end())
    }

    fn offset(&self, rank: Rank, buffer: Buffer, at: Position) -> u64 {
        match &self.scale {
            Scale::Pieces { cuts, ordinals, .. } => {
                u64::from(at.block) * cuts.len() as u64 + u64::from(ordinals[&at.fraction])
            }
            Scale::Elements(counts) => self
                .schedule
                .buffer_shape(rank, buffer)
                .offset(at, &|index| counts.get(index))
                .unwrap_or_default(),
        }
    }

    /// Whether data can move between two slices: they are equally long, and cut alike, for all counts.
    #[inline]
    pub fn same_length(&self, (rank_a, a): (Rank, Slice), (rank_b, b): (Rank, Slice)) -> bool {
        let geometry = |slice: Slice| {
            let (start, end) = (slice.start(), slice.end());
            (start.fraction, end.block - start.block, end.fraction)
        };
        match self.schedule.case().lengths {
            Lengths::Exact(_) => self.offsets(rank_a, a).count() == self.offsets(rank_b, b).count(),
            _ if a.is_empty() || b.is_empty() => a.is_empty() == b.is_empty(),
            Lengths::Equal { .. } => geometry(a) == geometry(b),
            Lengths::Independent => {
                self.schedule.shape(rank_a, a) == self.schedule.shape(rank_b, b)
            }
        }
    }

    /// Names the units `offsets` of an input or output.
    pub fn describe(&self, rank: Rank, buffer: Buffer, offsets: Range<u64>) -> String {
        let Scale::Pieces { cuts, .. } = &self.scale else {
            let Range { start, end } = offsets;
            return format!("elements {start}..{end} of the {buffer}");
        };
        let per_block = cuts.len() as u64;
        let position = |offset: u64| Position {
            block: (offset / per_block) as u32,
            fraction: cuts[(offset % per_block) as usize],
        };
        let whole = self.schedule.case().shape(rank, buffer).whole(buffer);
        let slice = whole.between(position(offsets.start), position(offsets.end));
        crate::words::slice(self.schedule, rank, slice)
    }
}

fn start_of(buffer: Buffer) -> u64 {
    (buffer.index() as u64) << OFFSET_BITS
}

/// Every fraction at which some slice starts or ends, in order. Calls cut their buffers too.
fn cuts(schedule: &Schedule) -> Vec<Fraction> {
    let ends = schedule
        .slices()
        .iter()
        .flat_map(|it| [it.start(), it.end()]);
    let mut cuts = FxHashSet::from_iter(ends.map(|at| at.fraction).chain([Fraction::ZERO]));
    let divided = schedule.all_calls().flat_map(|call| call.divided_buffers());
    for (slice, size) in FxHashSet::from_iter(divided) {
        let parts = (0..size).filter_map(|part| slice.chunk(size, part));
        cuts.extend(parts.map(|part| part.start().fraction));
    }
    let mut cuts = Vec::from_iter(cuts);
    cuts.sort_unstable();
    cuts
}
