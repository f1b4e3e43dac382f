//! Decides which of a rank's calls are under way together.
//!
//! A rank awaits each call before the next, as on one stream, unless the trace shows a batch. Where
//! that would hang a job that really ran, its ranks cannot have waited, and they post a further call.

use std::ops::Range;

use super::task::{CommTask, Posting, TaskKind};

/// For each rank, its tasks in batches.
pub(super) fn batches(posts: &[Vec<Posting>], tasks: &[CommTask]) -> Vec<Vec<Vec<usize>>> {
    let mut missing = vec![0_usize; tasks.len()];
    posts
        .iter()
        .flatten()
        .for_each(|&(_, task, _)| missing[task] += 1);
    let mut open: Vec<Range<usize>> = vec![0..0; posts.len()];
    let mut batches = vec![Vec::new(); posts.len()];
    loop {
        let mut has_moved = false;
        for ((posts, open), batches) in posts.iter().zip(&mut open).zip(&mut batches) {
            while open.start < posts.len()
                && posts[open.clone()].iter().all(|it| missing[it.1] == 0)
            {
                let ended: Vec<usize> = posts[open.clone()].iter().map(|it| it.1).collect();
                batches.extend((!ended.is_empty()).then_some(ended));
                open.start = open.end;
                post_next(posts, open, &mut missing);
                has_moved = true;
            }
        }
        if has_moved {
            continue;
        }
        let stalled = (0..posts.len()).filter(|&rank| open[rank].end < posts[rank].len());
        let in_message = |&rank: &usize| {
            matches!(
                tasks[posts[rank][open[rank].end - 1].1].kind,
                TaskKind::Message(..)
            )
        };
        let (messaging, calling): (Vec<_>, Vec<_>) = stalled.partition(in_message);
        let released = if messaging.is_empty() {
            calling
        } else {
            messaging
        };
        if released.is_empty() {
            return batches;
        }
        for rank in released {
            post_next(&posts[rank], &mut open[rank], &mut missing);
        }
    }
}

/// Adds the next call, and those that the trace shows in one batch with it.
fn post_next(posts: &[Posting], open: &mut Range<usize>, missing: &mut [usize]) {
    let rest = posts[open.end..].iter().enumerate();
    for (_, &(_, task, _)) in
        rest.take_while(|&(index, &(.., is_batched))| index == 0 || is_batched)
    {
        missing[task] -= 1;
        open.end += 1;
    }
}
