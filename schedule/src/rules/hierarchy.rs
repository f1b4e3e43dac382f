//! Recognises a hierarchical algorithm on a group that has no hierarchy.

use crate::{Join, Schedule};

/// Whether it divides its group by the layout and calls collectives on the parts, but every such
/// part is one rank or all of them.
pub(crate) fn lacks_levels(schedule: &Schedule) -> bool {
    let ranks = schedule.case().ranks();
    let mut parts = (schedule.meetings().iter())
        .filter(|meeting| matches!(schedule.join(meeting.attendees[0].1), Some(Join::Call(_))))
        .filter(|meeting| !meeting.group.is_world())
        .map(|meeting| meeting.group.size());
    schedule.spec().reads.layout
        && parts.clone().all(|size| size == 1 || size == ranks)
        && parts.any(|size| size == 1)
}
