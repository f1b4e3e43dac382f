//! Calls, splits and creations of groups: the last member to come compares them all.

use std::sync::Arc;

use quadrille_check::{Finding, Kind};
use quadrille_schedule::{
    Callee, CollectiveInstance, CollectiveOp, Counts, Extent, Link, Rank, ScheduledCall, Slice,
};

use super::findings;
use super::frame::{CallFrame, RunningOp};
use super::threads::Signal;
use crate::Result;

/// A sub-collective whose members have all come: its frame, their requests, and its divisor.
type Ready = (Arc<CallFrame>, Vec<Signal>, Option<u32>);

/// Returns the sub-collective that the caller must start, if this was its last member.
pub(super) fn arrive(
    frame: &Arc<CallFrame>,
    rank: Rank,
    join: u32,
    request: Signal,
) -> Option<Ready> {
    let (id, member) = frame.schedule.instance_of(rank, join);
    let meeting = &frame.schedule.instances()[id.index()];
    let mut arrivals = frame.arrivals.lock().unwrap();
    let present = arrivals.entry(id).or_default();
    present.insert(member, request);
    if present.len() < meeting.group.size() as usize {
        return None;
    }
    let requests = arrivals.remove(&id).unwrap_or_default().into_values();
    drop(arrivals);
    let places: Vec<_> = (meeting.participants.iter().map(|&(_, at)| frame.place(at))).collect();
    if let Some(fault) = disagreement(&places) {
        frame.threads.report(fault);
        return None;
    }
    let Some(calls) = frame.schedule.calls(meeting) else {
        requests.for_each(|request| frame.threads.raise(&request));
        return None;
    };
    let fault = match (unequal_parts(&places, &calls), frame.schedule.callee(id)) {
        (Some(fault), _) => fault,
        (None, Some(callee)) => {
            let inner = callee_frame(frame, meeting, &calls, callee);
            let inner = inner.map_err(|error| frame.threads.fail(error)).ok()?;
            // A sub-collective serves sums too, so only its caller says whether to divide.
            let divisor =
                (calls[0].average && frame.runtime.is_some()).then_some(meeting.group.size());
            return Some((Arc::new(inner), requests.collect(), divisor));
        }
        (None, None) => match frame.schedule.link(id) {
            Link::Refused(why) => findings::refused(&places, why),
            _ => findings::refused(&places, "its sizes overflow"),
        },
    };
    frame.threads.report(fault);
    None
}

fn disagreement(places: &[RunningOp]) -> Option<Finding> {
    let schedule = &places[0].frame.schedule;
    let compare = |kind, what, view: &dyn Fn(&CollectiveOp, u32) -> Option<String>| {
        let view =
            |(place, member): (&RunningOp, u32)| view(schedule.collective_op(place.at)?, member);
        let views: Vec<_> = places.iter().zip(0..).map(view).collect();
        let first = views.iter().flatten().next();
        let differ = views.iter().flatten().any(|view| Some(view) != first);
        differ.then(|| findings::disagreement(kind, what, places, views))
    };
    let compare_calls = |kind, what, view: &dyn Fn(&ScheduledCall, u32) -> Option<String>| {
        compare(kind, what, &|join, member| match join {
            CollectiveOp::Call(call) => view(call, member),
            _ => None,
        })
    };
    let mut joins = places.iter().filter_map(|it| schedule.collective_op(it.at));
    let kind = match joins.any(|join| matches!(join, CollectiveOp::Split { .. })) {
        true => Kind::SplitMismatch,
        false => Kind::OpMismatch,
    };
    let root = |call: &ScheduledCall, _| Some(format!("root {}", call.root));
    let algorithm = |call: &ScheduledCall, _| {
        let choice = call.algorithm.as_ref();
        Some(choice.map_or("any algorithm".into(), |choice| format!("`{choice}`")))
    };
    let operator =
        |call: &ScheduledCall, _| Some(if call.average { "average" } else { "sum" }.into());
    let placement =
        |call: &ScheduledCall, member| Some(schedule.placement_of(call, member)?.to_string());
    compare(kind, "calls", &|join, _| Some(findings::name(join).into()))
        .or_else(|| compare_calls(Kind::RootMismatch, "roots", &root))
        .or_else(|| compare_calls(Kind::OpMismatch, "algorithms", &algorithm))
        .or_else(|| compare_calls(Kind::OpMismatch, "operators", &operator))
        .or_else(|| compare_calls(Kind::OpMismatch, "placements", &placement))
}

/// A part of one member's output that is not as long as a part of an input that goes into it.
fn unequal_parts(places: &[RunningOp], calls: &[&ScheduledCall]) -> Option<Finding> {
    let (collective, root, size) = (calls[0].collective, calls[0].root, calls.len() as u32);
    let parts = |member: usize, whole: Slice, extent| -> Vec<usize> {
        let RunningOp { frame, at } = &places[member];
        let count = match extent {
            Extent::Absent => 0,
            Extent::One => 1,
            Extent::All => size,
        };
        let part = |index| whole.chunk(count, index).unwrap_or(Slice::EMPTY);
        ((0..count).map(|index| frame.region(at.rank, part(index)).len())).collect()
    };
    let is_root = |member| member == root as usize;
    let input = |member| {
        parts(
            member,
            calls[member].input,
            collective.input(is_root(member)),
        )
    };
    let inputs = Vec::from_iter((0..calls.len()).map(input));
    for (member, call) in calls.iter().enumerate() {
        let outputs = parts(member, call.output, collective.output(is_root(member)));
        for (len, part) in outputs.into_iter().zip(0..) {
            let (sources, from) = collective.sources(size, Rank(root), Rank(member as u32), part);
            let mut given = sources.map(|source| (source, inputs[source as usize][from as usize]));
            if let Some((source, other)) = given.find(|&(_, other)| other != len) {
                let (sender, receiver) = (places[source as usize].clone(), places[member].clone());
                return Some(findings::unequal_ends(&[(sender, other), (receiver, len)]));
            }
        }
    }
    None
}

fn callee_frame(
    frame: &CallFrame,
    meeting: &CollectiveInstance,
    calls: &[&ScheduledCall],
    callee: &Callee,
) -> Result<CallFrame> {
    let count = |index| {
        let slice = frame.schedule.count_slice(meeting, index);
        slice.map_or(0, |(rank, slice)| frame.region(rank, slice).len() as u64)
    };
    let counts = match callee.case().count_total() {
        1 => Counts::Uniform(count(0)),
        total => Counts::PerRank((0..total).map(count).collect()),
    };
    let bytes =
        (callee.case()).selection_bytes(&|index| counts.get(index), size_of::<f32>() as u64);
    let alternatives = &callee.alternatives;
    let chosen = alternatives.partition_point(|it| it.bytes_min <= bytes.unwrap_or(u64::MAX)) - 1;
    let members = meeting.group.members().iter();
    let operands: Vec<_> = (members.clone().zip(calls))
        .map(|(rank, call)| [call.input, call.output].map(|slice| frame.region(rank, slice)))
        .collect();
    let world_ranks = Vec::from_iter(members.map(|rank| frame.world_ranks[rank.index()]));
    let schedule = &alternatives[chosen].schedule;
    CallFrame::new(&frame.threads, schedule, counts, world_ranks, &operands)
}
