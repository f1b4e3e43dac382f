//! What a rank's earlier steps say that it should have done.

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
    let repeats = repeats(calls).filter(|&(period, len)| len >= period.max(2));
    let (period, _) = repeats.min_by_key(|&(_, len)| std::cmp::Reverse(len))?;
    Some(calls[calls.len() - period])
}

/// How a rank's latest call stands to the calls that it owes others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Conduct {
    /// It has made them in this order before.
    Usual,
    /// In earlier steps, an owed call would have come by now.
    Changed,
    /// It has made this call before, but there are too few steps to compare.
    Unclear,
    /// It has never made this call, so the program may have entered a new phase.
    New,
}

/// Judges the last of `calls`, which are a rank's first if `is_whole`.
pub(super) fn conduct(
    calls: &[&Call],
    is_whole: bool,
    is_like_last: impl Fn(&Call) -> bool,
    is_owed: impl Fn(&Call) -> bool,
) -> Conduct {
    let Some((last, earlier)) = calls.split_last() else {
        return Conduct::New;
    };
    let since_owed = calls
        .iter()
        .rev()
        .position(|call| is_owed(call))
        .unwrap_or(usize::MAX);
    let is_full_turn = |(period, len): (usize, usize)| {
        since_owed < period && (len >= period || len >= 3 && len + period == calls.len())
    };
    if repeats(calls).any(is_full_turn) {
        return Conduct::Usual;
    }
    if !last.signature.operation.is_point_to_point()
        && !earlier.iter().any(|call| is_same_step(call, last))
    {
        return Conduct::New;
    }
    // Runs of calls like the last, and between them runs of owed ones.
    let sides = calls
        .iter()
        .filter(|call| is_like_last(call) || is_owed(call))
        .map(|call| is_owed(call));
    let runs = sides.dedup_with_count().map(|(len, _)| len).collect_vec();
    let lengths = |back: usize, skip: usize| {
        runs[skip.min(runs.len())..]
            .iter()
            .rev()
            .skip(back)
            .step_by(2)
            .copied()
            .collect_vec()
    };
    // The first run may be cut short by the buffer, or be the program's start.
    let (own, owed) = (lengths(0, usize::from(!is_whole)), lengths(1, 1));
    let departs =
        |lengths: &[usize], is_beyond: fn(usize, usize) -> bool| match lengths.split_first() {
            Some((&now, before)) if !before.is_empty() => {
                let is_established = is_whole || before.len() >= 2 && before.iter().all_equal();
                Some(before.iter().all(|&then| is_beyond(now, then))).filter(|_| is_established)
            }
            _ => None,
        };
    match (
        departs(&own, |now, then| now > then),
        departs(&owed, |now, then| now < then),
    ) {
        (Some(true), _) | (_, Some(true)) => Conduct::Changed,
        (Some(false), _) if own[1..].iter().all_equal() && lengths(1, 0).iter().all_equal() => {
            Conduct::Usual
        }
        _ => Conduct::Unclear,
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
