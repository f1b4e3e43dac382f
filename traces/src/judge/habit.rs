//! What a rank's earlier steps say that it should have done.

use std::cmp::Reverse;

use itertools::Itertools;

use crate::evidence::Call;
use crate::job::is_same_step;

/// How far back to look.
const CALLS_MAX: usize = 4096;

/// The last calls before `end` that are of interest, oldest first.
pub(super) fn recent(calls: &[Call], end: usize, keep: impl Fn(&Call) -> bool) -> Vec<&Call> {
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
pub(super) fn next<'a>(calls: &[&'a Call]) -> Option<&'a Call> {
    let (period, len) = repeats(calls).min_by_key(|&(_, len)| Reverse(len))?;
    // A short run of one call at the end of a longer history is an inner loop, which may just have ended.
    let is_main_loop = period > 1 || 2 * (len + period) >= calls.len();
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
pub(super) fn conduct(calls: &[&Call], is_owed: impl Fn(&Call) -> bool) -> Conduct {
    let since_owed = |calls: &[&Call]| {
        calls
            .iter()
            .rev()
            .position(|call| is_owed(call))
            .unwrap_or(usize::MAX)
    };
    let (now, gap) = (repeats(calls).collect_vec(), since_owed(calls));
    let reaches_start = |period, len| len >= 3 && len + period == calls.len();
    if now
        .iter()
        .any(|&(period, len)| gap < period && (len >= period || reaches_start(period, len)))
    {
        return Conduct::Usual;
    }
    let familiar = now.iter().map(|&(_, len)| len).max().unwrap_or(0);
    // A collective that is new may begin a new phase, such as an evaluation.
    if familiar == 0
        && calls
            .last()
            .is_none_or(|last| !last.signature.operation.is_point_to_point())
    {
        return Conduct::Unclear;
    }
    let was_looping = |back: usize| {
        let (before, gap) = (
            &calls[..calls.len() - back],
            since_owed(&calls[..calls.len() - back]),
        );
        repeats(before).any(|(period, len)| gap < period && len >= period && len > familiar)
    };
    let mut backs = (1..16)
        .chain((4..12).map(|power| 1 << power))
        .take_while(|&back| back < calls.len());
    if backs.any(was_looping) {
        Conduct::Changed
    } else {
        Conduct::Unclear
    }
}

/// For each period, how many of the last calls repeat those a period before: the Z algorithm, backwards.
fn repeats(calls: &[&Call]) -> impl Iterator<Item = (usize, usize)> + use<> {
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
