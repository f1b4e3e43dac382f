//! Which rank each trace is about.

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::{Process, RankTrace, SourceKind};

/// An empty or damaged file is a dump only if it is named like one that could be read.
pub(super) fn drop_strays(traces: &mut Vec<RankTrace>) {
    let pattern = |trace: &RankTrace| {
        let name = trace.file.rsplit(['/', '\\']).next().unwrap_or_default();
        name.replace(|letter: char| letter.is_ascii_digit(), "")
    };
    let dumps = traces.iter().filter(|trace| trace.source.is_dump());
    let patterns = FxHashSet::from_iter(dumps.filter(|dump| !dump.is_empty()).map(pattern));
    traces.retain(|trace| !trace.source.is_dump() || patterns.contains(&pattern(trace)));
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
    let is_log = |trace: &RankTrace| trace.source == SourceKind::CallLog && !trace.calls.is_empty();
    let key = |it: &Process| (it.host.clone(), it.pid, it.device.clone());
    let logs = || traces.iter().filter(|trace| is_log(trace));
    let processes = Vec::from_iter(logs().map(|log| key(&log.process)).sorted().dedup());
    for RankTrace { process, .. } in traces.iter_mut().filter(|trace| is_log(trace)) {
        let index = processes.binary_search(&key(process)).ok();
        process.rank = index.map(|index| Rank(index as u32));
        process.host = Some(process.host_and_pid());
    }
    !processes.is_empty()
}
