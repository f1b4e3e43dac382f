//! A file's groups, which must be those that its ranks really make.

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::*;
use crate::group::GroupOrigin;
use crate::{Action, CollectiveInstance, CollectiveOp, Group, Members, Rank, Schedule};

pub fn load(stored: &[StoredGroup], ranks: u32) -> Result<Vec<Group>, String> {
    let mut groups: Vec<Group> = Vec::new();
    let mut member_sets: Vec<FxHashSet<u32>> = Vec::new();
    for (group, number) in stored.iter().zip(0..) {
        let (origin, list) = match group {
            StoredGroup::World => (GroupOrigin::World, &[][..]),
            StoredGroup::Split(list) => (GroupOrigin::Split(number), &list[..]),
            StoredGroup::Created(list) => (GroupOrigin::Created(number), &list[..]),
            StoredGroup::Light { within, members } => {
                let outer = item(&groups, *within, "earlier group")?;
                if !outer.is_world() && !members.iter().all(|it| member_sets[*within].contains(it))
                {
                    return Err(format!("group {number} is not part of group {within}"));
                }
                let within = outer.communicator().clone();
                (GroupOrigin::Light(within), &members[..])
            }
        };
        let members = match origin {
            GroupOrigin::World => Members::strided(0, 1, ranks),
            _ => members(list),
        };
        if members.outsider(ranks).or(members.duplicate()).is_some() {
            return Err(format!(
                "group {number} must list ranks below {ranks}, each once"
            ));
        }
        member_sets.push(list.iter().copied().collect());
        groups.push(Group::new(origin, members));
    }
    Ok(groups)
}

pub fn members(list: &[u32]) -> Members {
    list.iter().copied().map(i64::from).collect()
}

/// Otherwise the ranks could disagree on which communicator carries a group's messages.
pub fn check_made_before_use(schedule: &Schedule) -> Result<(), String> {
    let instances = schedule.instances().iter();
    let parts: Vec<_> = instances.map(|it| parts(schedule, it)).collect();
    for rank in (0..schedule.case().ranks()).map(Rank) {
        let (mut made, mut split_into) = (FxHashSet::default(), FxHashSet::default());
        for at in schedule.op_refs(rank) {
            let coll = schedule.collective_op(at);
            let group = match (schedule.op(at).action, coll) {
                (Action::Send { comm_id, .. } | Action::Recv { comm_id, .. }, _) => {
                    schedule.communicator(comm_id)
                }
                (_, Some(coll)) => coll.group(),
                _ => continue,
            };
            let communicator = group.communicator();
            let exists = communicator.is_world()
                || made.contains(communicator)
                || match communicator.origin() {
                    GroupOrigin::Split(_) => split_into.contains(communicator.members()),
                    _ => group == communicator && matches!(coll, Some(CollectiveOp::Create(_))),
                };
            if !exists {
                let members = communicator.members();
                return Err(format!(
                    "rank {rank} uses the group {members} before it is made"
                ));
            }
            made.insert(communicator);
            if let Some((instance, CollectiveOp::Split { color, .. })) =
                schedule.instance_at(at).zip(coll)
            {
                split_into.extend(color.and_then(|it| parts[instance.index()].get(&it)));
            }
        }
    }
    Ok(())
}

/// The members of each colour, if the instance is a split.
fn parts(schedule: &Schedule, instance: &CollectiveInstance) -> FxHashMap<i32, Members> {
    let all = schedule.split_arguments(instance);
    let members = |part: &[(_, _, Rank)]| part.iter().map(|it| i64::from(it.2.0)).collect();
    all.chunk_by(|a, b| a.0 == b.0)
        .filter_map(|part| Some((part[0].0?, members(part))))
        .collect()
}
