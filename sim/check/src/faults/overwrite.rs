//! Writes to a rank's input, after which a call cannot be repeated.

use std::ops::Range;

use itertools::Itertools;
use quadrille_schedule::{Action, Buffer, Callee, Link, OpRef, Rank, Schedule, Slice};

use crate::address_map::AddressMap;
use crate::scan::all_ops;

pub(super) fn overwrites_input(schedule: &Schedule) -> Result<bool, String> {
    Ok(overwrites(&AddressMap::new(schedule)?).next().is_some())
}

/// The operations that write where their rank's input is.
pub(super) fn overwrites(map: &AddressMap<'_>) -> impl Iterator<Item = OpRef> {
    let schedule = map.schedule;
    let inputs: Vec<_> = (0..schedule.case().ranks())
        .map(|rank| map.whole(Rank(rank), Buffer::INPUT))
        .collect();
    let sparing = schedule.callees().iter().map(spares_input).collect_vec();
    all_ops(schedule).map(|(at, _)| at).filter(move |&at| {
        let input = &inputs[at.rank.index()];
        let kept = map.span(at.rank, kept(schedule, &sparing, at));
        let hits = |written: Range<u64>| {
            let common = written.start.max(input.start)..written.end.min(input.end);
            !common.is_empty() && (common.start < kept.start || kept.end < common.end)
        };
        let is_idle = matches!(schedule.op(at).action, Action::Copy { from, into }
            if map.span_of(at.rank, from) == map.span_of(at.rank, into));
        let written = schedule.accesses(at).1;
        !is_idle && (written.iter()).any(|&slice| hits(map.span(at.rank, slice)))
    })
}

/// The memory that a call leaves as it is, even if it is part of its output.
fn kept(schedule: &Schedule, sparing: &[bool], at: OpRef) -> Slice {
    let link = schedule.instance_at(at).map(|id| schedule.link(id));
    match (link, schedule.call(at)) {
        (Some(&Link::Callee(callee)), Some(call)) if sparing[callee as usize] => call.input,
        _ => Slice::EMPTY,
    }
}

fn spares_input(callee: &Callee) -> bool {
    callee
        .schedules()
        .all(|it| overwrites_input(it) == Ok(false))
}
