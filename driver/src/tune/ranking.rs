//! From times at some sizes to the ranges of size that each candidate wins.

use std::iter::{repeat, zip};
use std::ops::RangeInclusive;

use itertools::{Itertools, izip};

/// Between two timed sizes, a time is taken to be linear, and a winner is picked for this many cells.
const CELLS_PER_STEP: u64 = 8;
/// A winner keeps the next cell unless another is faster by more than this, which saves rules.
const TIE: f64 = 1.01;
/// The smallest call is as good as an empty one, and past the largest only bandwidth counts.
const OPEN_BELOW_BYTES: u64 = 8;
const OPEN_ABOVE_BYTES: u64 = 1 << 30;

/// A candidate's seconds at each size, infinite where it does not apply. The first list is the one
/// to make small. In any other, a winner must only not lose to the incumbent.
pub struct Curve(pub Vec<Vec<f64>>);

impl Curve {
    /// That of a candidate that applies at none of `sizes`.
    pub fn absent(sizes: &[u64]) -> Self {
        Self(vec![vec![f64::INFINITY; sizes.len()]])
    }

    /// This curve, which is for the sizes `own`, as one for `all`.
    pub fn widened(&self, own: &[u64], all: &[u64]) -> Self {
        let widen = |seconds: &Vec<f64>| {
            let at = |size| {
                own.binary_search(size)
                    .map_or(f64::INFINITY, |index| seconds[index])
            };
            all.iter().map(at).collect()
        };
        Self(self.0.iter().map(widen).collect())
    }
}

pub struct Ranking<'a> {
    pub sizes: &'a [u64],
    pub curves: &'a [Curve],
    /// Who has the calls of a size now, if that is known.
    pub incumbent: &'a dyn Fn(u64) -> Option<usize>,
    /// An outsider that goes first wherever the winner does not beat it.
    pub rival: Option<&'a Curve>,
    /// How many times faster a candidate must be to beat the incumbent or the rival.
    pub margin: f64,
}

#[derive(Debug, PartialEq)]
pub struct WonSizes {
    pub bytes: RangeInclusive<u64>,
    pub winner: usize,
    pub beats_rival: bool,
    pub incumbents: Vec<usize>,
    /// For each of its cells, the incumbent's time over the winner's.
    pub gains: Vec<f64>,
    /// Likewise, the rival's.
    pub gains_on_rival: Vec<f64>,
}

impl Ranking<'_> {
    /// By rising size. Sizes at which nothing applies are in none.
    pub fn spans(&self) -> Vec<WonSizes> {
        let mut spans: Vec<WonSizes> = Vec::new();
        for (cell, bytes) in self.cells() {
            let adjoins = |it: &&WonSizes| it.bytes.end().checked_add(1) == Some(*bytes.start());
            let last = spans.last().filter(adjoins);
            let (incumbent, previous) = ((self.incumbent)(cell[0]), last.map(|last| last.winner));
            let Some(winner) = self.winner(cell, incumbent, previous) else {
                continue;
            };
            let curve = &self.curves[winner];
            let beats_rival = self.rival.is_some_and(|it| self.beats(curve, it, cell));
            if last.is_none_or(|last| (last.winner, last.beats_rival) != (winner, beats_rival)) {
                spans.push(WonSizes {
                    bytes: bytes.clone(),
                    winner,
                    beats_rival,
                    incumbents: Vec::new(),
                    gains: Vec::new(),
                    gains_on_rival: Vec::new(),
                });
            }
            let Some(span) = spans.last_mut() else {
                continue;
            };
            let gain = |other: &Curve| self.cost(other, cell) / self.cost(curve, cell);
            span.bytes = *span.bytes.start()..=*bytes.end();
            span.incumbents
                .extend(incumbent.filter(|it| span.incumbents.last() != Some(it)));
            span.gains
                .extend(incumbent.map(|it| gain(&self.curves[it])));
            span.gains_on_rival.extend(self.rival.map(gain));
        }
        spans
    }

    /// The two ends of each cell, and the calls that it decides.
    fn cells(&self) -> Vec<([u64; 2], RangeInclusive<u64>)> {
        let (first, last) = (self.sizes[0], self.sizes[self.sizes.len() - 1]);
        let steps = self.sizes.iter().tuple_windows().flat_map(|(&low, &high)| {
            (0..CELLS_PER_STEP).map(move |cell| low + (high - low) / CELLS_PER_STEP * cell)
        });
        let mut ends = steps.chain([last]).dedup().collect_vec();
        ends.resize(ends.len().max(2), last);
        let decided = |(low, high): (u64, u64)| {
            let is_open = low == first && first <= OPEN_BELOW_BYTES;
            let start = if is_open { 0 } else { low };
            let end = match high == last {
                true if last == 0 || last >= OPEN_ABOVE_BYTES => u64::MAX,
                true => last,
                false => high - 1,
            };
            ([low, high], start..=end)
        };
        ends.into_iter().tuple_windows().map(decided).collect()
    }

    fn winner(
        &self,
        cell: [u64; 2],
        incumbent: Option<usize>,
        previous: Option<usize>,
    ) -> Option<usize> {
        let cost = |index: usize| self.cost(&self.curves[index], cell);
        let qualifies = |&index: &usize| {
            let beats = |other: usize| {
                other == index || self.beats(&self.curves[index], &self.curves[other], cell)
            };
            cost(index).is_finite() && incumbent.is_none_or(beats)
        };
        let qualified = (0..self.curves.len()).filter(qualifies);
        let best = qualified.min_by(|&a, &b| cost(a).total_cmp(&cost(b)))?;
        let holds = |&it: &usize| qualifies(&it) && cost(it) <= cost(best) * TIE;
        previous.filter(holds).or(Some(best))
    }

    /// At both ends of the cell, and so all through it.
    fn beats(&self, curve: &Curve, other: &Curve, cell: [u64; 2]) -> bool {
        let margins = [self.margin].into_iter().chain(repeat(1.0));
        izip!(&curve.0, &other.0, margins).all(|(own, other, margin)| {
            let mut ends = zip(self.at_ends(own, cell), self.at_ends(other, cell));
            ends.all(|(own, other)| own * margin <= other)
        })
    }

    fn cost(&self, curve: &Curve, cell: [u64; 2]) -> f64 {
        self.at_ends(&curve.0[0], cell).iter().sum()
    }

    fn at_ends(&self, seconds: &[f64], cell: [u64; 2]) -> [f64; 2] {
        cell.map(|bytes| time_at(self.sizes, seconds, bytes))
    }
}

/// The time of a call of `bytes`, from the `seconds` at `sizes`, which lie round it.
pub fn time_at(sizes: &[u64], seconds: &[f64], bytes: u64) -> f64 {
    let above = sizes.partition_point(|&size| size < bytes);
    if sizes[above] == bytes {
        return seconds[above];
    }
    let (low, high) = (sizes[above - 1], sizes[above]);
    let share = (bytes - low) as f64 / (high - low) as f64;
    seconds[above - 1] * (1.0 - share) + seconds[above] * share
}

/// `None` if there is nothing, or something infinite.
pub fn geometric_mean(values: &[f64]) -> Option<f64> {
    let logs: f64 = values.iter().map(|value| value.ln()).sum();
    Some((logs / values.len() as f64).exp()).filter(|mean| mean.is_finite())
}

#[cfg(test)]
mod tests {
    use super::*;

    const SIZES: [u64; 3] = [1024, 2048, 4096];

    fn line(latency: f64, per_byte: f64) -> Vec<f64> {
        SIZES
            .iter()
            .map(|&bytes| latency + per_byte * bytes as f64)
            .collect()
    }

    fn winners(curves: &[Curve], incumbent: Option<usize>) -> Vec<(RangeInclusive<u64>, usize)> {
        let ranking = Ranking {
            sizes: &SIZES,
            curves,
            incumbent: &|_| incumbent,
            rival: None,
            margin: 1.02,
        };
        ranking
            .spans()
            .into_iter()
            .map(|span| (span.bytes, span.winner))
            .collect()
    }

    #[test]
    fn a_challenger_takes_over_only_once_it_is_past_the_crossing() {
        // They cross at 3000 bytes.
        let curves = [Curve(vec![line(0.0, 2.0)]), Curve(vec![line(3000.0, 1.0)])];
        assert_eq!(
            winners(&curves, Some(0)),
            [(1024..=3327, 0), (3328..=4096, 1)]
        );
        assert_eq!(
            winners(&curves, Some(1)),
            [(1024..=2815, 0), (2816..=4096, 1)]
        );
        assert_eq!(winners(&curves, None), [(1024..=3071, 0), (3072..=4096, 1)]);
    }

    #[test]
    fn one_that_loses_in_another_model_or_does_not_apply_never_wins() {
        let incumbent = Curve(vec![line(9.0, 0.0), line(9.0, 0.0)]);
        let vetoed = Curve(vec![line(1.0, 0.0), line(10.0, 0.0)]);
        let partial = Curve(vec![vec![f64::INFINITY, 2.0, 2.0], line(9.0, 0.0)]);
        assert_eq!(
            winners(&[incumbent, vetoed, partial], Some(0)),
            [(1024..=2047, 0), (2048..=4096, 2)]
        );
    }
}
