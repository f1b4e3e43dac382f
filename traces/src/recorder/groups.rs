//! A dump's groups, pieced together from `pg_config`, `pg_status` and the entries.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::FxHashMap;

use super::entry::DumpEntry;
use super::tree::{Datum, DumpTree};
use crate::evidence::GroupEntry;

pub(super) struct DumpGroups {
    me: Rank,
    memberships: Vec<GroupEntry>,
    by_name: FxHashMap<String, u32>,
    by_pg_id: FxHashMap<i64, u32>,
    /// The latest calls enqueued and completed, by `pg_id`.
    statuses: BTreeMap<i64, [Option<u64>; 2]>,
    pub world_size: Option<u32>,
    /// Whether `pg_config` is gloo's, which names no group.
    pub is_nameless: bool,
}

impl DumpGroups {
    pub fn new(tree: &DumpTree<'_>, top: Datum, me: Rank) -> Self {
        let status = |(pg_id, status)| {
            let counter = |key| Some(tree.int(tree.get(status, key))?.try_into().unwrap_or(0));
            let keys = ["last_enqueued_collective", "last_completed_collective"];
            Some((tree.int(pg_id)?, keys.map(counter)))
        };
        let mut groups = Self {
            me,
            memberships: Vec::new(),
            by_name: FxHashMap::default(),
            by_pg_id: FxHashMap::default(),
            statuses: tree
                .pairs(tree.get(top, "pg_status"))
                .filter_map(status)
                .collect(),
            world_size: None,
            is_nameless: false,
        };
        let mut twins: FxHashMap<Option<Arc<[Rank]>>, u32> = FxHashMap::default();
        for (key, config) in tree.pairs(tree.get(top, "pg_config")) {
            let is_old = matches!(config, Datum::List(_));
            let ranks = match is_old {
                true => config,
                false => tree.get(config, "ranks"),
            };
            let members = members(tree, ranks);
            let size = members.as_ref().map(|members| members.len() as u32);
            let mut name = tree.text(key).into_owned();
            if name.is_empty() {
                groups.is_nameless = true;
                // It lists the latest group made, so it is the world only if it starts as that does.
                groups.world_size =
                    size.filter(|_| members.iter().all(|members| is_prefix(members)));
                continue;
            }
            // Old dumps have only this process's own numbers, so the members must identify the group.
            if is_old && name != "0" {
                groups.by_pg_id.extend(
                    tree.int(key)
                        .map(|pg_id| (pg_id, groups.memberships.len() as u32)),
                );
                let twin = twins.entry(members.clone()).or_default();
                *twin += 1;
                name = twin.to_string();
            }
            let mut membership = named(name, tree.text(tree.get(config, "desc")).into_owned());
            if membership.is_world {
                groups.world_size = size;
            }
            membership.rank = members
                .iter()
                .find_map(|all| all.iter().position(|&rank| rank == me))
                .map(|place| place as u32);
            groups.add(GroupEntry {
                members,
                size,
                ..membership
            });
        }
        groups
    }

    /// The index of an entry's group.
    pub fn of(&mut self, tree: &DumpTree<'_>, entry: &DumpEntry) -> u32 {
        let known = entry.pg_id.and_then(|it| self.by_pg_id.get(&it).copied());
        let name = tree.bytes(entry.group[0]);
        let index = match known {
            Some(index)
                if name.is_empty() || self.memberships[index as usize].name.as_bytes() == name =>
            {
                index
            }
            _ => self.link(tree, entry),
        };
        self.memberships[index as usize].timeout_ms = entry.timeout_ms;
        index
    }

    fn link(&mut self, tree: &DumpTree<'_>, entry: &DumpEntry) -> u32 {
        let name = match tree.text(entry.group[0]) {
            // With neither a name nor members, only the default group is known to be the same on all ranks.
            name if name.is_empty() => match entry.pg_id.unwrap_or(0) {
                0 => "0".to_owned(),
                pg_id => format!("{pg_id} of rank {}", self.me),
            },
            name => name.into_owned(),
        };
        let index = match self.by_name.get(&name) {
            Some(&index) => index,
            None => self.add(named(name, tree.text(entry.group[1]).into_owned())),
        };
        self.by_pg_id
            .extend(entry.pg_id.map(|pg_id| (pg_id, index)));
        index
    }

    fn add(&mut self, membership: GroupEntry) -> u32 {
        let index = self.memberships.len() as u32;
        self.by_name.insert(membership.name.clone(), index);
        self.memberships.push(membership);
        index
    }

    /// The latest calls enqueued and completed in an entry's group.
    pub fn status(&self, entry: &DumpEntry) -> [Option<u64>; 2] {
        let status = entry.pg_id.and_then(|pg_id| self.statuses.get(&pg_id));
        status.copied().unwrap_or_default()
    }

    /// Whether the process has made a group that has no counters, and so no recorded call.
    pub fn skips_one(&self) -> bool {
        let has_subgroup = self.is_nameless && self.world_size.is_none();
        let last = self.statuses.keys().last();
        last.is_some_and(|&last| last.max(has_subgroup.into()) >= self.statuses.len() as i64)
    }

    /// The groups with their counters. Counters that belong to no known group come last, unnamed.
    pub fn finish(mut self) -> Vec<GroupEntry> {
        self.link_by_order();
        for (pg_id, [enqueued, completed]) in std::mem::take(&mut self.statuses) {
            let linked = self.by_pg_id.get(&pg_id).copied();
            let index = linked.unwrap_or_else(|| self.add(GroupEntry::default()));
            let membership = &mut self.memberships[index as usize];
            (membership.enqueued, membership.completed) = (enqueued, completed);
        }
        self.memberships
            .iter_mut()
            .for_each(|membership| membership.at = u32::MAX);
        self.memberships
    }

    /// Only entries tie a `pg_id` to a name. But ids, and names that are numbers, both rise as groups
    /// are made, so if there are equally many and no entry says otherwise, they pair off in order.
    fn link_by_order(&mut self) {
        let groups = self.memberships.iter().zip(0..);
        let numbered = groups.map(|(group, index)| Some((group.name.parse().ok()?, index)));
        let Some(numbered) = numbered.collect::<Option<Vec<(u64, u32)>>>() else {
            return;
        };
        let indices = numbered.iter().sorted().map(|&(_, index)| index);
        let pairs = self.statuses.keys().copied().zip(indices).collect_vec();
        let agrees = |(pg_id, index): &(i64, u32)| {
            self.by_pg_id.get(pg_id).is_none_or(|known| known == index)
        };
        if numbered.len() == self.statuses.len() && pairs.iter().all(agrees) {
            self.by_pg_id.extend(pairs);
        }
    }
}

fn named(name: String, description: String) -> GroupEntry {
    let is_world = description == "default_pg" || (name == "0" && description.is_empty());
    GroupEntry {
        name,
        description,
        is_world,
        ..GroupEntry::default()
    }
}

fn is_prefix(members: &[Rank]) -> bool {
    members.iter().zip(0..).all(|(rank, place)| rank.0 == place)
}

/// A list of ranks, or the text of one. An empty list means that they were not recorded.
fn members(tree: &DumpTree<'_>, ranks: Datum) -> Option<Arc<[Rank]>> {
    let members: Option<Arc<[Rank]>> = match ranks {
        Datum::List(_) => (tree.list(ranks).iter())
            .map(|&rank| tree.number(rank).map(Rank))
            .collect(),
        _ => {
            let text = tree.text(ranks);
            text.trim_matches(['[', ']', ' '])
                .split(',')
                .map(|rank| rank.trim().parse().ok().map(Rank))
                .collect()
        }
    };
    members.filter(|members| !members.is_empty())
}
