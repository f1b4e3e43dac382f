//! Most candidates lose by far at every size, which a few sizes are enough to show.

use itertools::Itertools;

use super::ranking::time_at;

/// One size in this many is a probe.
const PROBE_STEP: usize = 4;
/// A candidate is timed round each size at which it seems at most this many times slower than the best.
const REACH: f64 = 1.2;

/// The sizes that every candidate is timed at. The first and the last are among them.
pub fn probes(sizes: &[u64]) -> Vec<u64> {
    let spaced = sizes.iter().rev().step_by(PROBE_STEP).rev();
    sizes[..1].iter().chain(spaced).copied().dedup().collect()
}

/// For each candidate, given its seconds at the [`probes`], the sizes that it might win at.
pub fn promising(sizes: &[u64], probed: &[Vec<f64>]) -> Vec<Vec<u64>> {
    let probes = probes(sizes);
    let estimate = |seconds: &Vec<f64>, index: usize| time_at(&probes, seconds, sizes[index]);
    let best = |index| {
        let all = probed.iter().map(|seconds| estimate(seconds, index));
        all.fold(f64::INFINITY, f64::min)
    };
    let best = (0..sizes.len()).map(best).collect_vec();
    let of_one = |seconds: &Vec<f64>| {
        let is_close = |index| estimate(seconds, index) < best[index] * REACH;
        let is_near =
            |&index: &usize| (index.saturating_sub(1)..sizes.len().min(index + 2)).any(is_close);
        let near = (0..sizes.len()).filter(is_near);
        near.map(|index| sizes[index]).collect()
    };
    probed.iter().map(of_one).collect()
}

#[test]
fn one_that_wins_only_between_two_probes_is_kept_there() {
    let sizes = [1, 2, 4, 8, 16];
    assert_eq!(probes(&sizes), [1, 16]);
    let line = |latency: f64, per_byte: f64| vec![latency + per_byte, latency + per_byte * 16.0];
    let lines = [(0.0, 4.0), (16.0, 0.0), (6.0, 1.5), (20.0, 4.0)].map(|(a, b)| line(a, b));
    assert_eq!(
        promising(&sizes, &lines),
        [vec![1, 2, 4], vec![4, 8, 16], sizes.to_vec(), vec![]]
    );
}
