//! Which rank each account is about.

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::evidence::{Account, Source};

/// An empty or damaged file is a dump only if it is named like one that could be read.
pub(super) fn drop_strays(accounts: &mut Vec<Account>) {
    let pattern = |account: &Account| {
        let name = account.file.rsplit(['/', '\\']).next().unwrap_or_default();
        name.replace(|letter: char| letter.is_ascii_digit(), "")
    };
    let is_dump = |account: &Account| matches!(account.source, Source::Recorder(_));
    let read = accounts
        .iter()
        .filter(|account| is_dump(account) && !account.is_empty());
    let patterns: FxHashSet<String> = read.map(pattern).collect();
    accounts.retain(|account| !is_dump(account) || patterns.contains(&pattern(account)));
}

/// Gives a rank to each account whose place in a group, or whose process, shows it.
pub(super) fn find_ranks(accounts: &mut [Account]) {
    let mut by_process: FxHashMap<(Option<String>, u32), Option<Rank>> = FxHashMap::default();
    for account in accounts.iter_mut() {
        let placed = account
            .groups
            .iter()
            .find_map(|group| match (group.rank?, &group.members) {
                (place, Some(members)) => members.get(place as usize).copied(),
                (place, None) => group.is_world.then_some(Rank(place)),
            });
        let process = &mut account.process;
        process.rank = process.rank.or(placed);
        if let (Some(rank), Some(pid)) = (process.rank, process.pid) {
            // One process may drive several ranks, and then it names none.
            let known = by_process
                .entry((process.host.clone(), pid))
                .or_insert(Some(rank));
            *known = known.filter(|&known| known == rank);
        }
    }
    for process in accounts.iter_mut().map(|account| &mut account.process) {
        process.rank = process
            .rank
            .or_else(|| *by_process.get(&(process.host.clone(), process.pid?))?);
    }
}

/// Numbers the writers of NCCL's lines if nothing gives any rank, and says whether it did.
pub(super) fn number_processes(accounts: &mut [Account]) -> bool {
    if accounts
        .iter()
        .any(|account| account.process.rank.is_some())
    {
        return false;
    }
    let key = |account: &Account| {
        (
            account.process.host.clone(),
            account.process.pid,
            account.process.device.clone(),
        )
    };
    let logs = accounts
        .iter_mut()
        .filter(|account| account.source == Source::CallLog && !account.calls.is_empty())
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
