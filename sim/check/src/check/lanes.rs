//! Races between the lanes of one rank, by happens-before.
//!
//! Events are ordered by their place in a lane, by dependencies, and by messages, also through other
//! ranks. Waiting for room in a queue orders nothing, since it varies with the size of the call.

use std::rc::Rc;

use quadrille_schedule::{Action, OpRef, Program, Rank, Schedule};
use rustc_hash::FxHashMap;

use super::races::{MemoryAccess, accesses, overlapping_pairs, too_many_pairs};
use crate::address_map::AddressMap;
use crate::finding::Findings;
use crate::interpreter::{Buffering, Observer, interpret};
use crate::scan::{has_lanes, on_each_rank, ops_of};
use crate::words::{self, usage};
use crate::{Finding, Kind};

pub(super) fn check(map: &AddressMap<'_>, findings: &mut Findings<'_>) -> Result<(), String> {
    let schedule = map.schedule;
    if !has_lanes(schedule) {
        return Ok(());
    }
    let mut order = EventOrder {
        all: Vec::new(),
        by_rank: vec![Vec::new(); schedule.programs().len()],
    };
    interpret(schedule, Buffering::Unlimited, &mut order);
    let races = on_each_rank(schedule, |rank, program| {
        // Most files order their accesses within the rank, which is far cheaper to see.
        let local = first_race(map, rank, program, &order.by_rank[rank.index()]);
        Vec::from_iter(local.and_then(|_| first_race(map, rank, program, &order.all)))
    });
    for race in races {
        let [a, b] = race?;
        findings.add("lane race", &[a, b], [a.rank], || {
            let (first, second) = (words::operation(schedule, a), words::operation(schedule, b));
            let message = format!("nothing orders rank {}'s {first} and its {second}, which touch the same memory", a.rank);
            Finding::new(Kind::Race, message)
                .label(schedule, a, usage(schedule, a))
                .label(schedule, b, format!("{}, in another thread block", usage(schedule, b)))
                .help("make one step depend on the other with `depid` and `deps`, and set `hasdep` on the awaited one")
        });
    }
    Ok(())
}

/// Operations in an order in which they can happen. A request stands for its wait too.
struct EventOrder {
    all: Vec<OpRef>,
    by_rank: Vec<Vec<OpRef>>,
}

impl Observer for EventOrder {
    fn perform(&mut self, at: OpRef, _: Action) {
        self.all.push(at);
        self.by_rank[at.rank.index()].push(at);
    }

    fn complete(&mut self, request: OpRef, action: Action) {
        self.perform(OpRef::new(request.rank, request.index + 1), action);
    }
}

/// For each lane of the watched rank, the operations below this index are known to have happened.
type Clock = Rc<[u32]>;

fn first_race(
    map: &AddressMap<'_>,
    rank: Rank,
    program: &Program,
    order: &[OpRef],
) -> Option<Result<[OpRef; 2], String>> {
    let clocks = clocks(map.schedule, rank, order);
    let mut list = Vec::new();
    ops_of(rank, program).for_each(|(at, action)| accesses(map, at, action, &mut list));
    // A receive reads its operand before the message comes, and writes once its wait has seen it come.
    let is_recv = |op: u32| matches!(program.ops()[op as usize].action, Action::Recv { .. });
    let moment = |access: &MemoryAccess| access.op + u32::from(access.writes && is_recv(access.op));
    let precedes = |a: &MemoryAccess, b: &MemoryAccess| {
        clocks[moment(b) as usize][program.lane_of(a.op)] > moment(a)
    };
    let mut first: Option<[u32; 2]> = None;
    let searched = overlapping_pairs(&mut list, |a, b| {
        if program.lane_of(a.op) != program.lane_of(b.op) && !precedes(a, b) && !precedes(b, a) {
            let pair = [a.op.min(b.op), a.op.max(b.op)];
            first = Some(first.map_or(pair, |first| first.min(pair)));
        }
    });
    let found = first.map(|pair| Ok(pair.map(|index| OpRef { rank, index })));
    found.or_else(|| (!searched).then(|| Err(too_many_pairs(rank))))
}

/// What each operation of `watched` knows of its other lanes, through the events in `order`.
fn clocks(schedule: &Schedule, watched: Rank, order: &[OpRef]) -> Vec<Clock> {
    let program = schedule.program(watched);
    let zero: Clock = vec![0; program.lane_count()].into();
    let mut lanes: FxHashMap<(Rank, usize), Clock> = FxHashMap::default();
    let mut known: FxHashMap<OpRef, Clock> = FxHashMap::default();
    for &at in order {
        let lane = schedule.program(at.rank).lane_of(at.index);
        let cause = match schedule.op(at).action {
            Action::After(index) => index.map(|index| OpRef { index, ..at }),
            Action::Wait { first, .. } => Some(OpRef { index: first, ..at })
                .filter(|&request| matches!(schedule.op(request).action, Action::Recv { .. }))
                .and_then(|receive| schedule.other_end(receive)),
            _ => None,
        };
        let clock = lanes.entry((at.rank, lane)).or_insert_with(|| zero.clone());
        if let Some(cause) = cause {
            if let Some(other) = known
                .get(&cause)
                .filter(|other| other.iter().zip(&**clock).any(|(new, old)| new > old))
            {
                *clock = clock
                    .iter()
                    .zip(&**other)
                    .map(|(&a, &b)| a.max(b))
                    .collect();
            }
            if cause.rank == watched && clock[program.lane_of(cause.index)] <= cause.index {
                Rc::make_mut(clock)[program.lane_of(cause.index)] = cause.index + 1;
            }
        }
        if !Rc::ptr_eq(clock, &zero) {
            known.insert(at, clock.clone());
        }
    }
    let clock = |(at, _)| known.get(&at).unwrap_or(&zero).clone();
    ops_of(watched, program).map(clock).collect()
}
