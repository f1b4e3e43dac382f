//! Which rank each trace is about.

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::{RankTrace, SourceKind};

/// An empty or damaged file is a dump only if it is named like one that could be read.
pub(super) fn drop_strays(traces: &mut Vec<RankTrace>) {
    let pattern = |trace: &RankTrace| {
        let name = trace.file.rsplit(['/', '\\']).next().unwrap_or_default();
        name.replace(|letter: char| letter.is_ascii_digit(), "")
    };
    let is_dump = |trace: &RankTrace| trace.source.is_dump();
    let read = traces
        .iter()
        .filter(|trace| is_dump(trace) && !trace.is_empty());
    let patterns: FxHashSet<String> = read.map(pattern).collect();
    traces.retain(|trace| !is_dump(trace) || patterns.contains(&pattern(trace)));
}

/// Gives a rank to each trace whose place in a group, or whose process, shows it.
pub(super) fn find_ranks(traces: &mut [RankTrace]) {
    let mut by_process: FxHashMap<(Option<String>, u32), Option<Rank>> = FxHashMap::default();
    for trace in traces.iter_mut() {
        let placed = trace
            .groups
            .iter()
            .find_map(|group| match (group.rank?, &group.members) {
                (place, Some(members)) => members.get(place as usize).copied(),
                (place, None) => group.is_world.then_some(Rank(place)),
            });
        let process = &mut trace.process;
        process.rank = process.rank.or(placed);
        if let (Some(rank), Some(pid)) = (process.rank, process.pid) {
            // One process may drive several ranks, and then it names none.
            let known = by_process
                .entry((process.host.clone(), pid))
                .or_insert(Some(rank));
            *known = known.filter(|&known| known == rank);
        }
    }
    for process in traces.iter_mut().map(|trace| &mut trace.process) {
        process.rank = process
            .rank
            .or_else(|| *by_process.get(&(process.host.clone(), process.pid?))?);
    }
}

/// Numbers the writers of NCCL's lines if nothing gives any rank, and says whether it did.
pub(super) fn number_processes(traces: &mut [RankTrace]) -> bool {
    if traces.iter().any(|trace| trace.process.rank.is_some()) {
        return false;
    }
    let key = |trace: &RankTrace| {
        (
            trace.process.host.clone(),
            trace.process.pid,
            trace.process.device.clone(),
        )
    };
    let logs = traces
        .iter_mut()
        .filter(|trace| trace.source == SourceKind::CallLog && !trace.calls.is_empty())
        .collect_vec();
    let processes = logs
        .iter()
        .map(|log| key(log))
        .sorted()
        .dedup()
        .collect_vec();
    for log in logs {
        let (host, pid, _) = key(log);
        log.process.rank = processes
            .binary_search(&key(log))
            .ok()
            .map(|index| Rank(index as u32));
        log.process.host = Some(format!(
            "{}:{}",
            host.unwrap_or_default(),
            pid.unwrap_or_default()
        ));
    }
    !processes.is_empty()
}
