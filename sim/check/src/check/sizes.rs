//! Slices that must be equally long.

use quadrille_schedule::{
    Action, CollectiveInstance, Extent, Lengths, OpRef, Rank, Schedule, Slice, SliceId,
};
use rayon::prelude::*;

use crate::address_map::AddressMap;
use crate::finding::Findings;
use crate::scan::{on_each_rank, once_per_place, ops_of};
use crate::{Finding, Kind, words};

/// A slice and the operation that names it.
type SliceUse = (OpRef, Slice);

pub(super) fn check(map: &AddressMap<'_>, findings: &mut Findings<'_>) {
    let schedule = map.schedule;
    let matching = schedule.matching();
    let all_alike = matches!(schedule.case().lengths, Lengths::Equal { .. });
    let compare = |(at_a, a): (OpRef, SliceId), (at_b, b): (OpRef, SliceId)| {
        if a == b && all_alike {
            return None;
        }
        let (a, b) = (schedule.slice(a), schedule.slice(b));
        (!map.same_length((at_a.rank, a), (at_b.rank, b))).then_some([(at_a, a), (at_b, b)])
    };
    let mut mismatches = on_each_rank(schedule, |rank, program| {
        // Fetched in a loop of their own, so that the cache misses overlap.
        let destination = |(at, action)| match action {
            Action::Send { peer, .. } => Some(matching.partner(at).and_then(|index| {
                let receive = OpRef { rank: peer, index };
                match schedule.op(receive).action {
                    Action::Recv { into, .. } => Some((receive, into)),
                    _ => None,
                }
            })),
            _ => None,
        };
        let mut destinations = Vec::with_capacity(program.ops().len());
        destinations.extend(ops_of(rank, program).filter_map(destination));
        let mut destinations = destinations.into_iter();
        let mismatches = ops_of(rank, program).filter_map(|(at, action)| match action {
            Action::Send { data, .. } => compare((at, data), destinations.next()??),
            Action::Recv {
                into,
                with,
                incoming: Some(_),
                ..
            } => compare((at, with), (at, into)),
            Action::Copy { from, into } => compare((at, from), (at, into)),
            Action::Reduce { left, right, into } => {
                compare((at, left), (at, right)).or_else(|| compare((at, left), (at, into)))
            }
            _ => None,
        });
        once_per_place(schedule, mismatches, |[(at, _), _]| *at)
    });
    mismatches.par_extend(
        schedule
            .instances()
            .par_iter()
            .filter_map(|instance| call_mismatch(map, instance)),
    );
    for [a, b] in mismatches {
        findings.add("size", &[a.0, b.0], [a.0.rank, b.0.rank], || {
            describe(schedule, a, b)
        });
    }
}

fn call_mismatch(map: &AddressMap<'_>, instance: &CollectiveInstance) -> Option<[SliceUse; 2]> {
    let calls = map.schedule.calls(instance)?;
    let (collective, root, size) = (calls[0].collective, calls[0].root, instance.group.size());
    let at = |member: u32| instance.participants[member as usize].1;
    let input = |member: u32| (at(member), calls[member as usize].input);
    let output = |member: u32| (at(member), calls[member as usize].output);
    let part =
        |(at, whole): SliceUse, index: u32| (at, whole.chunk(size, index).unwrap_or(Slice::EMPTY));
    let differ = |a: SliceUse, b: SliceUse| {
        (!map.same_length((a.0.rank, a.1), (b.0.rank, b.1))).then_some([a, b])
    };
    // Equal shapes are cut alike, but with real counts two equally long slices need not be.
    let differ_in_parts = |a: SliceUse, b: SliceUse| match map.schedule.case().lengths {
        Lengths::Exact(_) => (0..size).find_map(|index| differ(part(a, index), part(b, index))),
        _ => differ(a, b),
    };
    (0..size).find_map(|member| {
        let (has_input, has_output) = collective.extents(member == root);
        let when = |extent: Extent, mismatch: &dyn Fn() -> Option<[SliceUse; 2]>| {
            (extent != Extent::Absent).then(mismatch).flatten()
        };
        match collective.extents(true) {
            (Extent::All, Extent::All) => {
                (0..size).find_map(|to| differ(part(input(member), to), part(output(to), member)))
            }
            (Extent::One, Extent::All) => differ(input(member), part(output(root), member))
                .or_else(|| {
                    when(has_output, &|| {
                        differ_in_parts(output(root), output(member))
                    })
                }),
            (Extent::All, Extent::One) => differ(part(input(root), member), output(member))
                .or_else(|| when(has_input, &|| differ_in_parts(input(root), input(member)))),
            _ => when(has_input, &|| differ(input(root), input(member)))
                .or_else(|| when(has_output, &|| differ(input(root), output(member)))),
        }
    })
}

fn describe(schedule: &Schedule, (at_a, a): SliceUse, (at_b, b): SliceUse) -> Finding {
    let (rank_a, rank_b) = (at_a.rank, at_b.rank);
    let name_a = words::slice(schedule, rank_a, a);
    let name_b = words::slice(schedule, rank_b, b);
    let operation = words::operation(schedule, at_a);
    let mismatch = |message| Finding::new(Kind::SizeMismatch, message);
    let finding = if at_a == at_b {
        mismatch(format!(
            "rank {rank_a}'s {operation} pairs {name_a} with {name_b}, which differs in length"
        ))
        .label(schedule, at_a, "these slices must be equally long")
    } else if matches!(schedule.op(at_a).action, Action::Send { .. }) {
        mismatch(format!(
            "rank {rank_a} sends {name_a}, but rank {rank_b} receives it into {name_b}"
        ))
        .label(schedule, at_a, format!("rank {rank_a} sends {name_a}"))
        .label(schedule, at_b, format!("rank {rank_b} expects {name_b}"))
    } else {
        mismatch(format!(
            "ranks {rank_a} and {rank_b} give {operation} slices of different lengths"
        ))
        .label(schedule, at_a, format!("rank {rank_a} passes {name_a}"))
        .label(schedule, at_b, format!("rank {rank_b} passes {name_b}"))
    };
    let help = match schedule.spec().is_imported() {
        true => "a send and its receive need the same `cnt`",
        false => {
            "chunks differ in length when the count does not divide, so data must stay in its own chunk or go to scratch made like it"
        }
    };
    finding
        .note(witness(schedule, (rank_a, a), (rank_b, b)))
        .help(help)
}

/// Small counts for which the two lengths differ.
fn witness(schedule: &Schedule, a: (Rank, Slice), b: (Rank, Slice)) -> String {
    let shapes = [a, b].map(|(rank, slice)| schedule.shape(rank, slice));
    let differ = |counts: &dyn Fn(u64) -> Option<u64>| {
        let (len_a, len_b) = (shapes[0].elements(&counts)?, shapes[1].elements(&counts)?);
        (len_a != len_b).then(|| format!("their lengths are {len_a} and {len_b}"))
    };
    let case = schedule.case();
    let ends = [a.1.start(), a.1.end(), b.1.start(), b.1.end()];
    let finest = ends
        .iter()
        .fold(1, |most, at| at.fraction.denominator().max(most));
    let mut small = (1..=4096).chain([u64::from(finest) - 1, finest.into()]);
    let found = match &case.lengths {
        Lengths::Exact(counts) => differ(&|index| counts.get(index)),
        Lengths::Equal { granule } => small.find_map(|len| {
            let (count, lengths) = (len * u64::from(*granule), differ(&|_| Some(len))?);
            Some(format!("with a count of {count}, {lengths}"))
        }),
        Lengths::Independent => small.find_map(|len| {
            let lengths = differ(&|index| Some(len + index))?;
            let counts = format!("{len}, {}, {} and so on", len + 1, len + 2);
            Some(format!("with the counts {counts}, {lengths}"))
        }),
    };
    found.unwrap_or_else(|| {
        "they are made of different parts, or of the same parts in another order".to_owned()
    })
}
