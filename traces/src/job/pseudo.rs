//! Restates as calls what is not one: the creation of a communicator, and a snapshot's counts.

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::{CallArgs, CallState, EventKind, GroupEntry, Operation, RankCall, RankTrace};

/// The names of the operations that stand for a split and for any other creation.
pub(crate) const SPLIT: &str = "split";
pub(crate) const CREATION: &str = "communicator creation";

/// Parts a group's name from the sort of its calls that is counted apart.
pub(super) const SORT_MARK: char = '\0';

/// A creation that some rank did not finish becomes a call of the new group, or of a split's parent.
pub(super) fn restate_creations(traces: &mut BTreeMap<Rank, RankTrace>) {
    let creations = |trace: &RankTrace| -> Vec<(u32, &'static str, u64, bool, u32)> {
        let creation = |event: &crate::evidence::JobEvent| match event.what {
            EventKind::Creation {
                parent: Some((parent, number)),
                is_complete,
                ..
            } => Some((parent, SPLIT, number, is_complete, event.at)),
            EventKind::Creation {
                group, is_complete, ..
            } => Some((group?, CREATION, 1, is_complete, event.at)),
            _ => None,
        };
        trace
            .events
            .iter()
            .filter_map(creation)
            .filter(|found| (found.0 as usize) < trace.groups.len())
            .collect()
    };
    let mut unfinished = FxHashSet::default();
    for trace in traces.values() {
        let open = creations(trace).into_iter().filter(|found| !found.3);
        unfinished.extend(open.map(|(group, sort, number, ..)| {
            (trace.groups[group as usize].name.clone(), sort, number)
        }));
    }
    for trace in traces.values_mut().filter(|_| !unfinished.is_empty()) {
        let mut twins = FxHashMap::default();
        for group in 0..trace.groups.len() as u32 {
            let name = &trace.groups[group as usize].name;
            let open = unfinished.iter().filter(|open| open.0 == *name);
            for sort in open.map(|open| open.1).sorted().dedup() {
                twins.insert((group, sort), add_twin(trace, group, sort));
            }
        }
        for (group, sort, number, is_complete, at) in creations(trace) {
            if unfinished.contains(&(trace.groups[group as usize].name.clone(), sort, number)) {
                let progress = if is_complete {
                    CallState::Unknown
                } else {
                    CallState::Open
                };
                let signature = CallArgs::of(Operation::Other(sort.into())).into();
                let twin = twins[&(group, sort)];
                trace
                    .calls
                    .push(RankCall::new(twin, number, signature, progress, at));
            }
        }
        trace.calls.sort_by_key(|call| call.at);
    }
}

/// A rank that has launched more calls of some kind than another is in the first that the other lacks.
pub(super) fn restate_counts(traces: &mut BTreeMap<Rank, RankTrace>) {
    let mut fewest: FxHashMap<(String, Operation), u64> = FxHashMap::default();
    for group in traces.values().flat_map(|trace| &trace.groups) {
        for (operation, count) in &group.launched {
            let key = (group.name.clone(), operation.clone());
            let least = fewest.entry(key).or_insert(*count);
            *least = (*least).min(*count);
        }
    }
    for trace in traces.values_mut() {
        for group in 0..trace.groups.len() {
            let GroupEntry {
                name, launched, at, ..
            } = trace.groups[group].clone();
            for (operation, count) in launched {
                let least = fewest[&(name.clone(), operation.clone())];
                let twin = add_twin(trace, group as u32, &operation.to_string());
                trace.groups[twin as usize].enqueued = Some(count);
                if count > least {
                    let signature = CallArgs::of(operation).into();
                    let call = RankCall::new(twin, least + 1, signature, CallState::Open, at);
                    trace.calls.push(call);
                }
            }
        }
    }
}

fn add_twin(trace: &mut RankTrace, group: u32, sort: &str) -> u32 {
    let original = &trace.groups[group as usize];
    let name = format!("{}{SORT_MARK}{sort}", original.name);
    let twin = GroupEntry {
        name,
        launched: Vec::new(),
        enqueued: None,
        completed: None,
        ..original.clone()
    };
    trace.groups.push(twin);
    trace.groups.len() as u32 - 1
}
