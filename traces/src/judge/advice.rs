//! What the evidence cannot show, and the settings that would capture it.

use itertools::Itertools;

use super::ranks;
use crate::diagnosis::Verdict;
use crate::evidence::{DumpKind, EventKind, SourceKind};
use crate::job::{DataState, JobView, RankTable};

/// Why a job in which no fault was found still cannot be called healthy.
pub(super) fn doubt(job: &JobView, table: &RankTable, call_count: usize) -> Option<String> {
    let unseen = job.unseen().collect_vec();
    let has_counts = job.histories.iter().any(|history| {
        history
            .last_seq
            .values()
            .any(|last_seq| last_seq.latest > 0)
    });
    let has_finished = !job.histories.is_empty()
        && job
            .ranks()
            .all(|rank| table.has(rank, &EventKind::Finished));
    let is_counted = job.is_dumped()
        && (has_counts
            || job
                .histories
                .iter()
                .any(|history| history.data == DataState::Seen && !history.is_whole));
    if job.source == SourceKind::CallLog
        && !has_finished
        && job
            .histories
            .iter()
            .any(|history| history.data == DataState::Damaged)
    {
        return Some(
            "the log lacks lines, so the calls of some ranks cannot be matched".to_owned(),
        );
    }
    if call_count == 0 && !is_counted && !has_finished && job.source != SourceKind::Snapshot {
        return Some("the input records no communication calls, and no failure".to_owned());
    }
    if job.is_dumped() && 2 * unseen.len() > job.histories.len() {
        return Some(format!(
            "the recorded calls agree, but {} left no dump",
            ranks(&unseen)
        ));
    }
    (job.is_from(DumpKind::Gloo) && !unseen.is_empty()).then(|| format!("the recorded calls agree, but {} left no dump, and gloo shows a call that failed as finished", ranks(&unseen)))
}

pub(super) fn all_clear(job: &JobView, call_count: usize) -> String {
    let seen = job
        .histories
        .iter()
        .filter(|history| history.data == DataState::Seen)
        .count();
    let ranks = if seen == 1 {
        "1 rank".to_owned()
    } else {
        format!("{seen} ranks")
    };
    match call_count {
        0 => format!("no call is unfinished on {ranks}"),
        _ => format!("no fault among the {call_count} recorded calls of {ranks}"),
    }
}

/// Warnings on ranks whose dumps are missing or out of date.
pub(super) fn gaps(job: &JobView) -> Vec<String> {
    let unseen = job.unseen().filter(|_| job.is_dumped()).collect_vec();
    let outdated = job
        .ranks()
        .filter(|&rank| job.history(rank).is_outdated)
        .collect_vec();
    let gaps = [
        (unseen, "left no dump"),
        (
            outdated,
            "dumped before calls that the others have completed",
        ),
    ];
    gaps.iter()
        .filter(|gap| !gap.0.is_empty())
        .map(|(who, what)| format!("{} {what}", ranks(who)))
        .collect()
}

pub(super) fn settings(job: &JobView, verdict: Verdict, convicts: bool) -> Vec<String> {
    let uses_messages = job
        .histories
        .iter()
        .flat_map(|history| &history.calls)
        .any(|call| call.unrecorded > 0);
    let is_open = verdict != Verdict::Ok && !convicts;
    let is_wrapped = job
        .histories
        .iter()
        .any(|history| history.data == DataState::Seen && !history.is_whole);
    let advice = [
        (
            uses_messages && !convicts,
            "gloo does not record sends and receives, which this job uses; a hang in one shows only in the ranks' tracebacks, so add the job's log",
        ),
        (
            is_open && !job.is_dumped(),
            "Flight Recorder dumps show every rank's calls: set `TORCH_FR_BUFFER_SIZE=2000`, `TORCH_NCCL_DUMP_ON_TIMEOUT=1` and `TORCH_FR_DUMP_TEMP_FILE=dumps/trace_`",
        ),
        (
            is_open && job.is_dumped() && job.unseen().next().is_some(),
            "collect the dump of every rank, and the launcher's log, which says who died first",
        ),
        (
            is_open && job.is_from(DumpKind::Stream) && is_wrapped,
            "earlier steps show who changed: raise `TORCH_FR_BUFFER_SIZE`, and leave `TORCH_INCLUDE_ONLY_ACTIVE` off",
        ),
        (
            is_open && job.is_from(DumpKind::Stream),
            "`TORCH_NCCL_ENABLE_TIMING=1` shows which devices began a call",
        ),
        (
            is_open && job.is_from(DumpKind::Gloo),
            "`TORCH_DISTRIBUTED_DEBUG=DETAIL` compares calls before they run; no gloo setting records roots, so log them in the program",
        ),
        (
            is_open
                && !matches!(
                    job.source,
                    SourceKind::CallLog | SourceKind::Recorder(DumpKind::Gloo)
                ),
            "`NCCL_DEBUG=INFO` with `NCCL_DEBUG_SUBSYS=INIT,COLL` logs each call with its root and operator",
        ),
    ];
    advice
        .iter()
        .filter(|(applies, _)| *applies)
        .map(|(_, text)| (*text).to_owned())
        .collect()
}
