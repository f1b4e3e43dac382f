//! Recognises a hierarchical algorithm on a group that has no hierarchy.

use itertools::Itertools;

use crate::{CollectiveInstance, Schedule};

/// Whether it divides its group by the layout, but every part is one rank or all of them.
pub(crate) fn lacks_levels(schedule: &Schedule) -> bool {
    if !schedule.spec().reads.layout {
        return false;
    }
    let ranks = schedule.case().ranks() as usize;
    let instances = schedule.instances().iter();
    let sizes = instances
        .flat_map(|instance| part_sizes(schedule, instance))
        .collect_vec();
    sizes.contains(&1) && sizes.iter().all(|&size| size == 1 || size == ranks)
}

/// The sizes of the groups that a split makes, or that of the subgroup which a collective is called on.
fn part_sizes(schedule: &Schedule, instance: &CollectiveInstance) -> Vec<usize> {
    if let Some(call) = schedule.call(instance.participants[0].1) {
        return Vec::from_iter((!call.group.is_world()).then(|| call.group.size() as usize));
    }
    let colors = schedule
        .split_arguments(instance)
        .into_iter()
        .filter_map(|(color, ..)| color);
    colors.counts().into_values().collect()
}
