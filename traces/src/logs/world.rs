//! Decides which of NCCL's communicators holds all ranks. Its log never says.

use itertools::Itertools;

use crate::evidence::{EventKind, Evidence, RankTrace, SourceKind};

const BY_SIZE: &str = "of size ";

/// The name of a communicator whose id is not in the log.
pub fn name_by_size(size: Option<u32>) -> String {
    format!("{BY_SIZE}{}", size.unwrap_or(0))
}

/// Marks as the world each process's first communicator that is as large as any, unless more
/// processes than that wrote to the logs. Called again when files are joined, as one process's
/// file cannot show that its communicator has siblings.
pub fn mark_world(evidence: &mut Evidence) {
    let traces = &mut evidence.traces;
    let highest = traces.iter().filter_map(|trace| trace.process.rank).max();
    let ranks_min = highest.map_or(0, |rank| rank.0.saturating_add(1));
    let is_log = |trace: &&mut RankTrace| trace.source == SourceKind::CallLog;
    let mut logs = traces.iter_mut().filter(is_log).collect_vec();
    let processes = logs.iter().map(|log| &log.process);
    let writers = processes
        .unique_by(|&it| (&it.host, it.pid, &it.device))
        .count();
    let groups = logs.iter().flat_map(|log| &log.groups);
    let largest = groups.filter_map(|group| group.size).max();
    let size = largest.filter(|&size| size as usize >= writers && size >= ranks_min);
    let agrees = |log: &RankTrace| {
        let rank = candidate(log, size).and_then(|index| log.groups[index].rank);
        rank.zip(log.process.rank)
            .is_none_or(|(rank, global)| rank == global.0)
    };
    let is_in_order = logs.iter().all(|log| agrees(log));
    for log in &mut logs {
        let world = candidate(log, size).filter(|_| is_in_order);
        for (index, group) in log.groups.iter_mut().enumerate() {
            group.is_world = Some(index) == world;
            // Its siblings have the same size, so it cannot be matched with any other.
            if group.name.starts_with(BY_SIZE) && (size.is_none() || group.size != size) {
                group.name = format!("{} {}", log.process.host_and_pid(), group.name);
            }
        }
    }
}

fn candidate(log: &RankTrace, size: Option<u32>) -> Option<usize> {
    let size = Some(size?);
    let index = log.groups.iter().position(|group| group.size == size)?;
    let is_split = |what: &EventKind| matches!(*what, EventKind::Creation { group, parent: Some(_), .. } if group == Some(index as u32));
    (!log.events.iter().any(|event| is_split(&event.what))).then_some(index)
}
