//! Recognises a hierarchical algorithm on a group that has no hierarchy.

use itertools::Itertools;

use crate::{Join, Meeting, Schedule};

/// Whether it divides its group by the layout, but every part is one rank or all of them.
pub(crate) fn lacks_levels(schedule: &Schedule) -> bool {
    if !schedule.spec().reads.layout {
        return false;
    }
    let ranks = schedule.case().ranks() as usize;
    let meetings = schedule.meetings().iter();
    let sizes = meetings
        .flat_map(|meeting| part_sizes(schedule, meeting))
        .collect_vec();
    sizes.contains(&1) && sizes.iter().all(|&size| size == 1 || size == ranks)
}

/// The sizes of the groups that a split makes, or that of the subgroup which a collective is called on.
fn part_sizes(schedule: &Schedule, meeting: &Meeting) -> Vec<usize> {
    let mut joins = meeting
        .attendees
        .iter()
        .filter_map(|&(_, at)| schedule.join(at))
        .peekable();
    if let Some(Join::Call(call)) = joins.peek() {
        return Vec::from_iter((!call.group.is_world()).then(|| call.group.size() as usize));
    }
    let color = |join: &Join| match join {
        Join::Split { color, .. } => *color,
        _ => None,
    };
    joins.filter_map(color).counts().into_values().collect()
}
