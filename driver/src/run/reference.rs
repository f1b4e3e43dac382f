//! What the inputs are and what the outputs must be, worked out without any schedule or kernel.

use std::ops::Range;

use quadrille_exec::{DataType, ReduceOp, bf16, f16};
use quadrille_schedule::{Collective, Counts, Extent, Rank};

use self::ExactValue::{Integer, Real};

/// Data repeats after this many elements, so that filling and comparing run at the speed of memory.
/// A prime, so that no block or chunk is likely to be displaced by a multiple of it.
const PERIOD: usize = 4099;

/// One call, on all ranks.
#[derive(Clone, Debug)]
pub struct Problem {
    pub collective: Collective,
    pub ranks: u32,
    pub root: Rank,
    pub counts: Counts,
    pub data_type: DataType,
    pub op: ReduceOp,
    /// Picks the data.
    pub salt: u64,
}

/// What one of a rank's buffers holds.
pub struct Contents {
    parts: Vec<PatternedPart>,
    width: usize,
}

struct PatternedPart {
    bytes: Range<usize>,
    /// Repeats to fill the part. Empty if the part may hold anything.
    pattern: Vec<u8>,
}

impl Problem {
    pub fn input(&self, rank: Rank) -> Contents {
        self.contents(self.input_counts(rank), |part, index| {
            Some(self.contribution(rank.0, part, index))
        })
    }

    pub fn output(&self, rank: Rank) -> Contents {
        self.contents(self.output_counts(rank), |part, index| {
            let (sources, from) = self.sources(rank.0, part);
            let values = sources.map(|source| self.contribution(source, from, index));
            let result = values.reduce(|left, right| self.combine(left, right))?;
            Some(self.finish(result))
        })
    }

    /// The ranks that contribute to a part of `rank`'s output, and which part of their input.
    /// The checker has its own table, so that a slip in one cannot pass both.
    fn sources(&self, rank: u32, part: u32) -> (Range<u32>, u32) {
        use Collective::*;
        let only = |source: u32| source..source + 1;
        let ranks = match self.collective.even() {
            Allreduce | Reduce | ReduceScatter => 0..self.ranks,
            Allgather | Gather | Alltoall => only(part),
            Broadcast | Scatter => only(self.root.0),
            Scan => 0..rank + 1,
            Exscan => 0..rank,
            _ => 0..0,
        };
        let dealt = matches!(self.collective.even(), ReduceScatter | Alltoall | Scatter);
        (ranks, if dealt { rank } else { 0 })
    }

    /// The elements in each part of a rank's input.
    pub fn input_counts(&self, rank: Rank) -> Vec<u64> {
        let extent = self.collective.input(rank == self.root);
        self.part_counts(extent, rank, |peer| [rank.0, peer])
    }

    pub fn output_counts(&self, rank: Rank) -> Vec<u64> {
        let extent = self.collective.output(rank == self.root);
        self.part_counts(extent, rank, |peer| [peer, rank.0])
    }

    fn part_counts(&self, extent: Extent, rank: Rank, pair: impl Fn(u32) -> [u32; 2]) -> Vec<u64> {
        let parts = match extent {
            Extent::Absent => 0..0,
            Extent::One => rank.0..rank.0 + 1,
            Extent::All => 0..self.ranks,
        };
        let number = |part| match (self.collective, pair(part).map(u64::from)) {
            (Collective::Alltoallv, [from, to]) => from * u64::from(self.ranks) + to,
            _ => u64::from(part),
        };
        let count = |part| self.counts.get(number(part)).unwrap_or(0);
        parts.map(count).collect()
    }

    fn contents(
        &self,
        counts: Vec<u64>,
        value: impl Fn(u32, usize) -> Option<ExactValue>,
    ) -> Contents {
        let (width, mut end) = (self.data_type.bytes(), 0);
        let part = |(part, count): (u32, u64)| {
            let values = (0..PERIOD.min(count as usize)).map_while(|index| value(part, index));
            let bytes = values.flat_map(|value| self.encode(value).into_iter().take(width));
            let start = end;
            end += count as usize * width;
            PatternedPart {
                bytes: start..end,
                pattern: bytes.collect(),
            }
        };
        let parts = (0..).zip(counts).map(part).collect();
        Contents { parts, width }
    }

    /// Values are chosen so that every partial result, in any order, is exact in the type.
    fn contribution(&self, rank: u32, part: u32, index: usize) -> ExactValue {
        let place = u64::from(rank) << 40 | u64::from(part) << 16 | index as u64;
        let random = scramble(place ^ self.salt.wrapping_mul(scramble(0)));
        let Some(precision) = precision(self.data_type) else {
            // An even factor would soon turn every wrapped product into zero.
            let odd = u64::from(self.op == ReduceOp::Prod);
            return Integer(self.wrap((random | odd).into()));
        };
        // With more ranks than the type can count, they take turns at having any effect.
        let has_turn =
            |room: u32| (rank as usize + index).is_multiple_of(self.ranks.div_ceil(room) as usize);
        let sign = if random >> 63 == 0 { 1.0 } else { -1.0 };
        let exact_max = 1_u64 << precision;
        let any = sign * (1 + random % exact_max) as f64;
        Real(match self.op {
            _ if !self.collective.reduces() => any,
            ReduceOp::Prod if has_turn(12) => sign * [0.5, 2.0][random as usize % 2],
            ReduceOp::Prod => sign,
            ReduceOp::Min | ReduceOp::Max => any,
            _ if has_turn((exact_max / 4).min(u32::MAX.into()) as u32) => {
                (1 + random % (exact_max / u64::from(self.ranks)).max(4)) as f64
            }
            _ => 0.0,
        })
    }

    fn combine(&self, left: ExactValue, right: ExactValue) -> ExactValue {
        match (left, right) {
            (Integer(a), Integer(b)) => Integer(match self.op {
                ReduceOp::Prod => self.wrap(a.wrapping_mul(b)),
                ReduceOp::Min => a.min(b),
                ReduceOp::Max => a.max(b),
                ReduceOp::Avg => a + b,
                _ => self.wrap(a + b),
            }),
            (Real(a), Real(b)) => Real(match self.op {
                ReduceOp::Prod => a * b,
                ReduceOp::Min => a.min(b),
                ReduceOp::Max => a.max(b),
                _ => a + b,
            }),
            _ => unreachable!("one problem has one type"),
        }
    }

    fn finish(&self, result: ExactValue) -> ExactValue {
        match result {
            _ if self.op != ReduceOp::Avg => result,
            Integer(sum) => Integer(sum / i128::from(self.ranks)),
            Real(sum) => Real(sum / f64::from(self.ranks)),
        }
    }

    /// Into the range of the integer type.
    fn wrap(&self, value: i128) -> i128 {
        use DataType::{I8, I16, I32, I64};
        let unused = 128 - 8 * self.data_type.bytes();
        match self.data_type {
            I8 | I16 | I32 | I64 => value << unused >> unused,
            _ => ((value as u128) << unused >> unused) as i128,
        }
    }

    /// The element is the first bytes.
    fn encode(&self, value: ExactValue) -> [u8; 8] {
        let bits = match (value, self.data_type) {
            (Integer(value), _) => value as u64,
            (Real(value), DataType::F16) => f16::from_f32(value as f32).to_bits().into(),
            (Real(value), DataType::Bf16) => bf16::from_f32(value as f32).to_bits().into(),
            (Real(value), DataType::F32) => (value as f32).to_bits().into(),
            (Real(value), _) => value.to_bits(),
        };
        bits.to_le_bytes()
    }
}

impl Contents {
    pub fn bytes(&self) -> usize {
        self.parts.last().map_or(0, |part| part.bytes.end)
    }

    /// Where a part starts.
    pub fn offset(&self, part: usize) -> usize {
        self.parts[part].bytes.start
    }

    pub fn part_count(&self) -> usize {
        self.parts.len()
    }

    pub fn write(&self, buffer: &mut [u8]) {
        self.promised()
            .for_each(|part| tile(&mut buffer[part.bytes.clone()], &part.pattern));
    }

    /// Makes every element wrong, so that one that is never written cannot pass.
    pub fn poison(&self, buffer: &mut [u8]) {
        for part in self.promised() {
            let opposite: Vec<u8> = part.pattern.iter().map(|byte| !byte).collect();
            tile(&mut buffer[part.bytes.clone()], &opposite);
        }
    }

    /// The elements whose bits are not the right ones.
    pub fn count_wrong(&self, buffer: &[u8]) -> u64 {
        let mut wrong = 0;
        for part in self.promised() {
            let periods = buffer[part.bytes.clone()].chunks(part.pattern.len());
            for period in periods.filter(|period| !part.pattern.starts_with(period)) {
                let pairs = period
                    .chunks(self.width)
                    .zip(part.pattern.chunks(self.width));
                wrong += pairs.filter(|(a, b)| a != b).count();
            }
        }
        wrong as u64
    }

    fn promised(&self) -> impl Iterator<Item = &PatternedPart> {
        self.parts.iter().filter(|part| !part.pattern.is_empty())
    }
}

#[derive(Clone, Copy)]
enum ExactValue {
    Integer(i128),
    Real(f64),
}

/// The bits of a floating-point type's whole numbers that inputs use; `None` for an integer type.
fn precision(data_type: DataType) -> Option<u32> {
    match data_type {
        DataType::Bf16 => Some(8),
        DataType::F16 => Some(11),
        DataType::F32 => Some(24),
        DataType::F64 => Some(53),
        _ => None,
    }
}

fn tile(buffer: &mut [u8], pattern: &[u8]) {
    for period in buffer.chunks_mut(pattern.len()) {
        period.copy_from_slice(&pattern[..period.len()]);
    }
}

/// SplitMix64: random-looking bits that any rank can work out for any other.
pub fn scramble(seed: u64) -> u64 {
    let mut bits = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: usize = 10_000;

    fn problem(collective: Collective, data_type: DataType) -> Problem {
        Problem {
            collective,
            ranks: 3,
            root: Rank(0),
            counts: Counts::Uniform(COUNT as u64),
            data_type,
            op: ReduceOp::Sum,
            salt: 0,
        }
    }

    fn bytes(contents: &Contents) -> Vec<u8> {
        let mut buffer = vec![0; contents.bytes()];
        contents.write(&mut buffer);
        buffer
    }

    #[test]
    fn a_sum_passes_only_with_each_rank_once() {
        let problem = problem(Collective::Allreduce, DataType::Bf16);
        let inputs = [0, 1, 2].map(|rank| bytes(&problem.input(Rank(rank))));
        let wrong = |terms: &[usize]| {
            let element = |input: &[u8], at: usize| bf16::from_le_bytes([input[at], input[at + 1]]);
            let sum = |at| {
                terms
                    .iter()
                    .map(|&rank| element(&inputs[rank], at))
                    .sum::<bf16>()
            };
            let sums = (0..COUNT).flat_map(|index| sum(2 * index).to_le_bytes());
            problem.output(Rank(1)).count_wrong(&Vec::from_iter(sums)) as usize
        };
        assert_eq!([wrong(&[0, 1, 2]), wrong(&[2, 0, 1])], [0, 0]);
        assert_eq!([wrong(&[0, 1]), wrong(&[0, 1, 2, 2])], [COUNT, COUNT]);
        assert!(wrong(&[0, 1, 1]) > COUNT * 9 / 10);
    }

    #[test]
    fn misplaced_unwritten_and_damaged_data_is_counted() {
        for &data_type in DataType::ALL {
            let problem = problem(Collective::Allgather, data_type);
            let expected = problem.output(Rank(0));
            let gather =
                |order: [u32; 3]| order.map(|rank| bytes(&problem.input(Rank(rank)))).concat();
            let wrong = |buffer: &[u8]| expected.count_wrong(buffer) as usize;
            let mut buffer = gather([0, 1, 2]);
            assert_eq!(wrong(&buffer), 0);
            *buffer.last_mut().unwrap() ^= 1;
            assert_eq!(wrong(&buffer), 1);
            buffer.rotate_left(data_type.bytes());
            assert!(wrong(&buffer) > COUNT * 29 / 10);
            assert!(wrong(&gather([0, 2, 1])) > COUNT * 19 / 10);
            let later = Problem {
                salt: 1,
                ..problem.clone()
            };
            let stale = later.output(Rank(0)).count_wrong(&gather([0, 1, 2]));
            assert!(stale as usize > COUNT * 29 / 10);
            expected.poison(&mut buffer);
            assert_eq!(wrong(&buffer), 3 * COUNT);
        }
    }
}
