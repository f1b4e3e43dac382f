//! A file's groups, which must be those that its ranks really make.

use rustc_hash::{FxHashMap, FxHashSet};

use super::format::{self, item};
use crate::group::Origin;
use crate::{Action, Group, Join, Meeting, Members, Rank, Schedule};

pub fn load(stored: &[format::Group], ranks: u32) -> Result<Vec<Group>, String> {
    let mut groups: Vec<Group> = Vec::new();
    let mut rolls: Vec<FxHashSet<u32>> = Vec::new();
    for (group, number) in stored.iter().zip(0..) {
        let (origin, list) = match group {
            format::Group::World => (Origin::World, &[][..]),
            format::Group::Split(list) => (Origin::Split(number), &list[..]),
            format::Group::Created(list) => (Origin::Created(number), &list[..]),
            format::Group::Light { within, members } => {
                let outer = item(&groups, *within, "earlier group")?;
                if !outer.is_world() && !members.iter().all(|it| rolls[*within].contains(it)) {
                    return Err(format!("group {number} is not part of group {within}"));
                }
                (Origin::Light(outer.context().clone()), &members[..])
            }
        };
        let members = match origin {
            Origin::World => Members::strided(0, 1, ranks),
            _ => members(list),
        };
        if members.outsider(ranks).or(members.duplicate()).is_some() {
            return Err(format!(
                "group {number} must list ranks below {ranks}, each once"
            ));
        }
        rolls.push(list.iter().copied().collect());
        groups.push(Group::new(origin, members));
    }
    Ok(groups)
}

pub fn members(list: &[u32]) -> Members {
    list.iter().copied().map(i64::from).collect()
}

/// Otherwise the ranks could disagree on which communicator carries a group's messages.
pub fn check_made_before_use(schedule: &Schedule) -> Result<(), String> {
    let meetings = schedule.meetings().iter();
    let parts: Vec<_> = meetings.map(|it| parts(schedule, it)).collect();
    for (program, rank) in schedule.programs().iter().zip((0..).map(Rank)) {
        let (mut made, mut split_into) = (FxHashSet::default(), FxHashSet::default());
        for op in program.ops() {
            let (group, join) = match op.action {
                Action::Send { context, .. } | Action::Recv { context, .. } => {
                    (schedule.context(context), None)
                }
                Action::Join(join) => (program.joins()[join as usize].group(), Some(join)),
                _ => continue,
            };
            let (context, kind) = (
                group.context(),
                join.map(|it| &program.joins()[it as usize]),
            );
            let exists = context.is_world()
                || made.contains(context)
                || match context.origin() {
                    Origin::Split(_) => split_into.contains(context.members()),
                    _ => group == context && matches!(kind, Some(Join::Create(_))),
                };
            if !exists {
                let members = context.members();
                return Err(format!(
                    "rank {rank} uses the group {members} before it is made"
                ));
            }
            made.insert(context);
            if let (
                Some(join),
                Some(Join::Split {
                    color: Some(color), ..
                }),
            ) = (join, kind)
            {
                let (meeting, _) = schedule.meeting_of(rank, join);
                split_into.extend(parts[meeting.index()].get(color));
            }
        }
    }
    Ok(())
}

/// The members of each colour, if the meeting is a split.
fn parts(schedule: &Schedule, meeting: &Meeting) -> FxHashMap<i32, Members> {
    let all = schedule.split_arguments(meeting);
    all.chunk_by(|a, b| a.0 == b.0)
        .filter_map(|part| {
            Some((
                part[0].0?,
                part.iter().map(|it| i64::from(it.2.0)).collect(),
            ))
        })
        .collect()
}
