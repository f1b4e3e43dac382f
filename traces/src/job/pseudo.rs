//! Restates as calls what is not one: the creation of a communicator, and a snapshot's counts.

use std::collections::BTreeMap;

use quadrille_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::{Account, Call, Happening, Membership, Operation, Progress, Signature};

/// The names of the operations that stand for a split and for any other creation.
pub(crate) const SPLIT: &str = "split";
pub(crate) const CREATION: &str = "communicator creation";

/// Parts a group's name from the sort of its calls that is counted apart.
pub(super) const SORT_MARK: char = '\0';

/// A creation that some rank did not finish becomes a call of the new group, or of a split's parent.
pub(super) fn restate_creations(accounts: &mut BTreeMap<Rank, Account>) {
    let creations = |account: &Account| -> Vec<(u32, &'static str, u64, bool, u32)> {
        let creation = |event: &crate::evidence::Event| match event.what {
            Happening::Creation {
                parent: Some((parent, number)),
                is_complete,
                ..
            } => Some((parent, SPLIT, number, is_complete, event.at)),
            Happening::Creation {
                group, is_complete, ..
            } => Some((group?, CREATION, 1, is_complete, event.at)),
            _ => None,
        };
        account
            .events
            .iter()
            .filter_map(creation)
            .filter(|found| (found.0 as usize) < account.groups.len())
            .collect()
    };
    let mut unfinished = FxHashSet::default();
    for account in accounts.values() {
        let open = creations(account).into_iter().filter(|found| !found.3);
        unfinished.extend(open.map(|(group, sort, number, ..)| {
            (account.groups[group as usize].name.clone(), sort, number)
        }));
    }
    for account in accounts.values_mut().filter(|_| !unfinished.is_empty()) {
        let mut twins = FxHashMap::default();
        for group in 0..account.groups.len() as u32 {
            let name = account.groups[group as usize].name.clone();
            for &(_, sort, _) in unfinished.iter().filter(|open| open.0 == name) {
                twins.entry((group, sort)).or_insert(0);
            }
        }
        for (&(group, sort), twin) in itertools::sorted(&mut twins) {
            *twin = add_twin(account, group, sort);
        }
        for (group, sort, number, is_complete, at) in creations(account) {
            if unfinished.contains(&(account.groups[group as usize].name.clone(), sort, number)) {
                let progress = if is_complete {
                    Progress::Unknown
                } else {
                    Progress::Open
                };
                account.calls.push(call(
                    twins[&(group, sort)],
                    number,
                    Operation::Other(sort.into()),
                    progress,
                    at,
                ));
            }
        }
        account.calls.sort_by_key(|call| call.at);
    }
}

/// A rank that has launched more calls of some kind than another is in the first that the other lacks.
pub(super) fn restate_counts(accounts: &mut BTreeMap<Rank, Account>) {
    let mut fewest: FxHashMap<(String, Operation), u64> = FxHashMap::default();
    for group in accounts.values().flat_map(|account| &account.groups) {
        for (operation, count) in &group.launched {
            let least = fewest
                .entry((group.name.clone(), operation.clone()))
                .or_insert(*count);
            *least = (*least).min(*count);
        }
    }
    for account in accounts.values_mut() {
        for group in 0..account.groups.len() {
            let Membership {
                name, launched, at, ..
            } = account.groups[group].clone();
            for (operation, count) in launched {
                let least = fewest[&(name.clone(), operation.clone())];
                let twin = add_twin(account, group as u32, &operation.to_string());
                account.groups[twin as usize].enqueued = Some(count);
                account.calls.extend(
                    (count > least).then(|| call(twin, least + 1, operation, Progress::Open, at)),
                );
            }
        }
    }
}

fn add_twin(account: &mut Account, group: u32, sort: &str) -> u32 {
    let original = &account.groups[group as usize];
    let name = format!("{}{SORT_MARK}{sort}", original.name);
    let twin = Membership {
        name,
        launched: Vec::new(),
        enqueued: None,
        completed: None,
        ..original.clone()
    };
    account.groups.push(twin);
    account.groups.len() as u32 - 1
}

fn call(group: u32, number: u64, operation: Operation, progress: Progress, at: u32) -> Call {
    let signature = Signature::of(operation).into();
    Call {
        group,
        number,
        signature,
        progress,
        is_batched: false,
        unrecorded: 0,
        stack: None,
        time_ns: 0,
        at,
    }
}
