//! What a rank's earlier steps say that it should have done.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::evidence::RankCall;
use crate::job::is_same_step;

/// How far back to look.
const CALLS_MAX: usize = 4096;

/// The last calls before `end` that are of interest, oldest first.
pub(super) fn recent(
    calls: &[RankCall],
    end: usize,
    keep: impl Fn(&RankCall) -> bool,
) -> Vec<&RankCall> {
    let mut kept = calls[..end]
        .iter()
        .rev()
        .filter(|call| keep(call))
        .take(CALLS_MAX)
        .collect_vec();
    kept.reverse();
    kept
}

/// The call that would come next if the loop that `calls` end in went on, as it was made a turn ago.
/// `candidates` are the calls that ranks did make next.
pub(super) fn next<'a>(calls: &[&'a RankCall], candidates: &[&RankCall]) -> Option<&'a RankCall> {
    let (period, len) = repeats(calls).min_by_key(|&(_, len)| Reverse(len))?;
    let (before, _) = calls.split_at(calls.len() - len - period);
    // A run of one call may be an inner loop, which ends by going on to a call from before it.
    let is_known = |candidate: &&RankCall| before.iter().any(|call| is_same_step(call, candidate));
    let is_main_loop =
        period > 1 || 2 * before.len() <= calls.len() && !candidates.iter().any(is_known);
    (len >= period.max(2) && is_main_loop).then(|| calls[calls.len() - period])
}

/// How a rank's latest call stands to the calls that it owes others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conduct {
    /// It has made them in this order before.
    Usual,
    /// It has just broken the order of a loop that holds both.
    Changed,
    /// There are too few steps to compare, or the program may have entered a new phase.
    Unclear,
}

/// Judges the last of `calls`.
pub(super) fn conduct(calls: &[&RankCall], is_owed: impl Fn(&RankCall) -> bool) -> Conduct {
    let Some(last) = calls.last() else {
        return Conduct::Unclear;
    };
    let since = |calls: &[&RankCall], is_wanted: &dyn Fn(&RankCall) -> bool| {
        calls
            .iter()
            .rev()
            .position(|call| is_wanted(call))
            .unwrap_or(usize::MAX)
    };
    let (now, gap) = (repeats(calls).collect_vec(), since(calls, &is_owed));
    let familiar = now.iter().map(|&(_, len)| len).max().unwrap_or(0);
    let was_looping = |back: usize| {
        let before = &calls[..calls.len() - back];
        // A collective from outside the loop may begin a new phase, such as an evaluation.
        let is_like_last = |call: &RankCall| {
            last.signature.operation.is_point_to_point() || is_same_step(call, last)
        };
        let gap = since(before, &is_owed).max(since(before, &is_like_last));
        repeats(before).any(|(period, len)| {
            gap < period && back <= 2 * period && len >= period && len > familiar
        })
    };
    let backs = (1..16).chain((4..12).map(|power| 1 << power));
    let reaches_start = |period, len| len >= 3 && len + period == calls.len();
    if backs
        .take_while(|&back| back < calls.len() && 2 * familiar < calls.len())
        .any(was_looping)
    {
        Conduct::Changed
    } else if now
        .iter()
        .any(|&(period, len)| gap < period && (len >= period || reaches_start(period, len)))
    {
        Conduct::Usual
    } else {
        Conduct::Unclear
    }
}

/// For each period, how many of the last calls repeat those a period before: the Z algorithm, backwards.
fn repeats(calls: &[&RankCall]) -> impl Iterator<Item = (usize, usize)> + use<> {
    let back = |index: usize| calls[calls.len() - 1 - index];
    let (mut lengths, mut window) = (vec![0usize; calls.len()], 0..0);
    for period in 1..calls.len() {
        let mut len = if period < window.end {
            lengths[period - window.start].min(window.end - period)
        } else {
            0
        };
        while period + len < calls.len() && is_same_step(back(len), back(period + len)) {
            len += 1;
        }
        lengths[period] = len;
        if period + len > window.end {
            window = period..period + len;
        }
    }
    lengths.into_iter().enumerate().skip(1)
}
