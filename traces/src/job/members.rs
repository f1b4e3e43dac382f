//! Which ranks' memberships are one group, and who else is in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_schedule::{Collective, Rank};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use super::pseudo::SORT_MARK;
use super::{JobGroup, JobView};
use crate::evidence::{DumpKind, GroupEntry, Operation, RankTrace};

/// Past this many ranks with no dump, nothing is gained by guessing which groups they were in.
const PRESUMED_MAX: usize = 16;

/// With its name, what tells a group from its siblings.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Distinction {
    None,
    Members(Arc<[Rank]>),
    /// Global rank less group rank, which the members of a consecutive group share.
    Offset(i64),
}

/// The groups, and for each trace the group of each of its memberships.
pub(super) fn identify(
    traces: &BTreeMap<Rank, RankTrace>,
    world_size: u32,
    is_size_stated: bool,
) -> (Vec<JobGroup>, Vec<Vec<u32>>) {
    let memberships = || {
        traces
            .iter()
            .flat_map(|(&rank, trace)| trace.groups.iter().map(move |group| (rank, group)))
    };
    let mut worlds = FxHashSet::default();
    let mut lists: FxHashMap<&str, FxHashSet<&Arc<[Rank]>>> = FxHashMap::default();
    let (mut holders, mut shared_names) = (FxHashMap::default(), FxHashSet::default());
    for (rank, group) in memberships() {
        let name = name_of(group);
        if group.is_world {
            worlds.insert(name);
        } else if let Some(members) = &group.members {
            lists.entry(name).or_default().insert(members);
        } else if name.is_empty()
            || group
                .rank
                .is_some_and(|place| *holders.entry((name, place)).or_insert(rank) != rank)
        {
            shared_names.insert(name);
        }
    }
    let is_renumbered = |(rank, group): (Rank, &GroupEntry)| {
        group.name.is_empty() && group.rank.is_some_and(|place| place != rank.0)
    };
    let is_unnamed_world = !memberships().any(is_renumbered);
    let mut groups: IndexMap<(&str, Distinction), JobGroup, FxBuildHasher> = IndexMap::default();
    let mut place = |rank: Rank, membership| {
        let name = name_of(membership);
        let (members, place) = (&membership.members, &membership.rank);
        let is_world = worlds.contains(name)
            || name.is_empty() && members.is_none() && place.is_some() && is_unnamed_world;
        let listed = members
            .iter()
            .chain(lists.get(name).into_iter().flatten().copied())
            .find(|members| members.contains(&rank));
        let distinction = match (listed, place) {
            _ if is_world => Distinction::None,
            (Some(members), _) => Distinction::Members(members.clone()),
            (None, Some(place)) if shared_names.contains(name) => {
                Distinction::Offset(i64::from(rank.0) - i64::from(*place))
            }
            (None, _) => Distinction::None,
        };
        let entry = groups.entry((name, distinction));
        let index = entry.index() as u32;
        let group = entry.or_insert_with(|| match is_world {
            true => JobGroup {
                is_world,
                is_certain: is_size_stated,
                ..listing(membership, (0..world_size).map(Rank).collect())
            },
            false => listing(membership, listed.map_or(Vec::new(), |it| it.to_vec())),
        });
        group.members.push(rank);
        group
            .places
            .extend(place.filter(|_| !is_world).map(|place| (place, rank)));
        group.size = group.size.max(membership.size);
        group.timeout_ms = group.timeout_ms.max(membership.timeout_ms);
        index
    };
    let mut indices = Vec::new();
    for (&rank, trace) in traces {
        indices.push(trace.groups.iter().map(|it| place(rank, it)).collect());
    }
    let mut groups = groups.into_values().collect_vec();
    for group in &mut groups {
        group.members.sort_unstable();
        group.members.dedup();
        group.is_certain |= group.size == Some(group.members.len() as u32);
    }
    (groups, indices)
}

fn name_of(group: &GroupEntry) -> &str {
    if group.is_world && group.name.is_empty() {
        "0"
    } else {
        &group.name
    }
}

fn listing(membership: &GroupEntry, members: Vec<Rank>) -> JobGroup {
    let name: String = name_of(membership)
        .chars()
        .take_while(|&letter| letter != SORT_MARK)
        .take(24)
        .collect();
    let label = match (name.as_str(), membership.description.as_str()) {
        (_, "default_pg") => "the default group".to_owned(),
        ("0", _) if membership.is_world => "the default group".to_owned(),
        (_, "") if membership.is_world => "the world communicator".to_owned(),
        ("", _) => "an unnamed group".to_owned(),
        (_, "" | "undefined") => format!("group {name}"),
        (_, description) => format!("group {name} ({description})"),
    };
    JobGroup {
        label,
        description: membership.description.clone(),
        places: (0..).zip(members.iter().copied()).collect(),
        is_certain: !members.is_empty(),
        members,
        ..JobGroup::default()
    }
}

impl JobView {
    /// Gloo lists no members, so a rank that left no dump may be in any group that is not seen to be full.
    pub(super) fn presume_members(&mut self, is_size_stated: bool) {
        if !self.source.is_dump() {
            return;
        }
        for index in 0..self.groups.len() {
            let size = self
                .gathered_size(&self.groups[index])
                .filter(|_| self.is_from(DumpKind::Gloo));
            let group = &mut self.groups[index];
            group.size = group.size.or(size);
            group.is_certain |= group.size == Some(group.members.len() as u32);
        }
        if !is_size_stated && self.unseen().next().is_none() && self.lacks_last_rank() {
            let rank = Rank(self.histories.len() as u32);
            self.histories.push(super::History::unseen(self.source));
            for world in self.groups.iter_mut().filter(|group| group.is_world) {
                world.members.push(rank);
            }
        }
        let unknown = self.ranks().filter(|&it| !self.is_seen(it)).collect_vec();
        for group in &mut self.groups {
            if !group.is_certain && !group.is_world && unknown.len() <= PRESUMED_MAX {
                let others = unknown.iter().copied().filter(|&rank| !group.has(rank));
                group.presumed = others.collect();
                group.members.extend(&group.presumed);
                group.members.sort_unstable();
            }
        }
    }

    /// An allgather's output is as many inputs as there are members.
    fn gathered_size(&self, group: &JobGroup) -> Option<u32> {
        let mut signatures = self.calls_of(&group.entries).map(|call| &call.signature);
        let gather =
            signatures.find(|it| it.operation == Operation::Collective(Collective::Allgather))?;
        gather.output?.checked_div(gather.input?)?.try_into().ok()
    }

    /// Whether groups are a member short of their size, or of others that make the same calls.
    fn lacks_last_rank(&self) -> bool {
        let purpose = |group: &JobGroup| {
            let call = self.call(group.entries[0].at);
            (group.description.clone(), &call.signature, &call.stack)
        };
        let is_subgroup = |group: &&JobGroup| !group.is_world && !group.entries.is_empty();
        let subgroups = || self.groups.iter().filter(is_subgroup);
        let sizes = subgroups().map(|group| (purpose(group), group.members.len()));
        let largest = sizes.into_grouping_map().max();
        // The last rank of a mesh ends each of its groups, and that is the only member they share.
        let next = self.histories.len() as u32;
        let ends_short = |group: &&JobGroup| {
            let is_next = |[a, b]: &[Rank; 2]| b.0 + (b.0 - a.0) == next;
            largest[&purpose(group)] == group.members.len() + 1
                && group.members.last_chunk().is_none_or(is_next)
        };
        let is_short = |group: &JobGroup| group.size == Some(group.members.len() as u32 + 1);
        self.is_from(DumpKind::Gloo)
            && self.ranks().all(|rank| self.is_seen(rank))
            && (self.groups.iter().any(|it| it.is_world && is_short(it))
                || subgroups().filter(ends_short).count() >= 2)
    }
}
