//! Recognises a hierarchical algorithm on a group that has no hierarchy.

use itertools::Itertools;

use crate::{CollectiveInstance, CollectiveOp, Schedule};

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
    let colls = instance.ops().filter_map(|at| schedule.collective_op(at));
    if let Some(call) = schedule.call(instance.participants[0].1) {
        return Vec::from_iter((!call.group.is_world()).then(|| call.group.size() as usize));
    }
    let color = |coll: &CollectiveOp| match coll {
        CollectiveOp::Split { color, .. } => *color,
        _ => None,
    };
    colls.filter_map(color).counts().into_values().collect()
}
