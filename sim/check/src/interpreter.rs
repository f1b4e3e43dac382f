//! Runs every lane until none can move.
//!
//! With no wildcards, one operation never disables another. So every interleaving ends in the same
//! state, and this one run decides deadlock for all of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use quadrille_schedule::{Action, InstanceId, Matching, OpRef, Rank, Schedule};

use crate::ready_queue::ReadyQueue;

/// When a send ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Buffering {
    /// Once its receive is posted.
    Rendezvous,
    /// At once, but [`Action::AwaitRoom`] keeps queues within their depth.
    Bounded,
    /// At once.
    Unlimited,
}

/// Is told of each event, in an order in which it could really happen.
pub(crate) trait Observer {
    /// A lane performs or posts an operation.
    fn perform(&mut self, _at: OpRef, _action: Action) {}
    /// A lane's wait for `request` ends.
    fn complete(&mut self, _request: OpRef, _action: Action) {}
    /// The last member has posted its part in a collective instance.
    fn all_arrived(&mut self, _instance: InstanceId) {}
}

impl Observer for () {}

/// A lane that cannot go on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocked {
    /// The operation that it stands at.
    pub stands_at: OpRef,
    /// The request that it waits for, or else the same operation.
    pub awaits: OpRef,
    pub need: Need,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Need {
    /// That this operation has been performed.
    Op(OpRef),
    /// That all members have come.
    CollectiveInstance(InstanceId),
    /// Something that no rank ever does.
    Impossible,
}

/// Returns the lanes that never finish, in order.
pub(crate) fn interpret(
    schedule: &Schedule,
    buffering: Buffering,
    observer: &mut impl Observer,
) -> Vec<Blocked> {
    let mut interpreter = Interpreter::new(schedule, buffering);
    while let Some(lane) = interpreter.ready.take() {
        interpreter.advance(lane, observer);
    }
    (0..interpreter.lanes.len())
        .filter_map(|lane| interpreter.blocker(lane))
        .collect()
}

struct Interpreter<'a> {
    schedule: &'a Schedule,
    matching: &'a Matching,
    buffering: Buffering,
    lanes: Vec<LaneState>,
    /// Each rank's first lane; empty if all ranks have one lane.
    first_lanes: Vec<u32>,
    ready: ReadyQueue,
    instances: Vec<PendingCollective>,
}

struct LaneState {
    rank: Rank,
    next: u32,
    end: u32,
    /// How many requests of the current wait are known to have ended.
    settled: u32,
    waiters: Waiters,
}

/// The lanes that wait for one lane's operations, as (operation, lane).
#[derive(Default)]
struct Waiters {
    /// Most lanes have one waiter at a time, and need no heap.
    one: Option<(u32, u32)>,
    others: BinaryHeap<Reverse<(u32, u32)>>,
}

impl Waiters {
    fn add(&mut self, op: u32, lane: u32) {
        match self.one {
            None => self.one = Some((op, lane)),
            Some(_) => self.others.push(Reverse((op, lane))),
        }
    }

    fn wake_before(&mut self, next: u32, ready: &mut ReadyQueue) {
        if let Some((_, lane)) = self.one.take_if(|(op, _)| *op < next) {
            ready.add(lane);
        }
        while let Some(&Reverse((_, lane))) =
            self.others.peek().filter(|Reverse((op, _))| *op < next)
        {
            self.others.pop();
            ready.add(lane);
        }
    }
}

struct PendingCollective {
    missing: u32,
    waiters: Vec<u32>,
}

impl<'a> Interpreter<'a> {
    fn new(schedule: &'a Schedule, buffering: Buffering) -> Self {
        let (mut lanes, mut first_lanes) =
            (Vec::with_capacity(schedule.programs().len()), Vec::new());
        for (program, rank) in schedule.programs().iter().zip((0..).map(Rank)) {
            first_lanes.push(lanes.len() as u32);
            let ranges = (0..program.lane_count()).map(|lane| program.lane(lane));
            lanes.extend(ranges.map(|ops| LaneState {
                rank,
                next: ops.start,
                end: ops.end,
                settled: 0,
                waiters: Waiters::default(),
            }));
        }
        if first_lanes.len() == lanes.len() {
            first_lanes = Vec::new();
        }
        let pending = |instance: &quadrille_schedule::CollectiveInstance| PendingCollective {
            missing: instance.group.size(),
            waiters: Vec::new(),
        };
        Self {
            schedule,
            matching: schedule.matching(),
            buffering,
            ready: ReadyQueue::of_all(lanes.len()),
            lanes,
            first_lanes,
            instances: schedule.instances().iter().map(pending).collect(),
        }
    }

    fn advance(&mut self, lane: usize, observer: &mut impl Observer) {
        let rank = self.lanes[lane].rank;
        let ops = self.schedule.program(rank).ops();
        while self.lanes[lane].next < self.lanes[lane].end {
            let at = OpRef::new(rank, self.lanes[lane].next);
            let action = ops[at.index as usize].action;
            if !action.is_request()
                && let Some(blocked) = self.blocker(lane)
            {
                self.block(lane as u32, blocked.need);
                break;
            }
            match action {
                Action::Wait { first, count } => {
                    self.lanes[lane].settled = 0;
                    (first..first + count).for_each(|index| {
                        observer.complete(OpRef { rank, index }, ops[index as usize].action)
                    });
                }
                _ => observer.perform(at, action),
            }
            if let Action::Collective(coll) = action {
                self.arrive(self.schedule.instance_of(rank, coll).0, observer);
            }
            self.lanes[lane].next += 1;
        }
        let LaneState { next, waiters, .. } = &mut self.lanes[lane];
        waiters.wake_before(*next, &mut self.ready);
    }

    fn arrive(&mut self, instance: InstanceId, observer: &mut impl Observer) {
        let pending = &mut self.instances[instance.index()];
        pending.missing -= 1;
        if pending.missing == 0 {
            pending
                .waiters
                .drain(..)
                .for_each(|lane| self.ready.add(lane));
            observer.all_arrived(instance);
        }
    }

    fn block(&mut self, lane: u32, need: Need) {
        match need {
            Need::Op(at) => {
                let owner = self.lane_of(at);
                self.lanes[owner].waiters.add(at.index, lane);
            }
            Need::CollectiveInstance(instance) => {
                self.instances[instance.index()].waiters.push(lane)
            }
            Need::Impossible => {}
        }
    }

    /// What keeps a lane from its next operation.
    fn blocker(&mut self, lane: usize) -> Option<Blocked> {
        let state = &self.lanes[lane];
        let (rank, settled) = (state.rank, state.settled);
        let stands_at = (state.next < state.end).then_some(OpRef::new(rank, state.next))?;
        let Action::Wait { first, count } = self.schedule.op(stands_at).action else {
            return self.blocked(stands_at, stands_at);
        };
        (first + settled..first + count).find_map(|index| {
            self.lanes[lane].settled = index - first;
            self.blocked(stands_at, OpRef { rank, index })
        })
    }

    #[inline]
    fn blocked(&self, stands_at: OpRef, awaits: OpRef) -> Option<Blocked> {
        Some(Blocked {
            stands_at,
            awaits,
            need: self.unmet_need(awaits)?,
        })
    }

    #[inline]
    fn unmet_need(&self, at: OpRef) -> Option<Need> {
        let on = |rank, index: Option<u32>| {
            index.map_or(Need::Impossible, |index| Need::Op(OpRef { rank, index }))
        };
        let need = match self.schedule.op(at).action {
            Action::Send { peer, .. } if self.buffering == Buffering::Rendezvous => {
                on(peer, self.matching.partner(at))
            }
            Action::Recv { peer, .. } => on(peer, self.matching.partner(at)),
            Action::AwaitRoom { peer, .. }
                if self.buffering == Buffering::Bounded && !self.matching.has_room(at) =>
            {
                // The slot is free once the wait that follows the receive has ended.
                on(peer, self.matching.partner(at).map(|receive| receive + 1))
            }
            Action::After(index) => on(at.rank, index),
            Action::Collective(coll) => {
                Need::CollectiveInstance(self.schedule.instance_of(at.rank, coll).0)
            }
            Action::Reject => Need::Impossible,
            _ => return None,
        };
        let met = match need {
            Need::Op(other) => self.lanes[self.lane_of(other)].next > other.index,
            Need::CollectiveInstance(instance) => self.instances[instance.index()].missing == 0,
            Need::Impossible => false,
        };
        (!met).then_some(need)
    }

    fn lane_of(&self, at: OpRef) -> usize {
        match self.first_lanes.get(at.rank.index()) {
            Some(&first) => first as usize + self.schedule.program(at.rank).lane_of(at.index),
            None => at.rank.index(),
        }
    }
}
