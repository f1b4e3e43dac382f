//! Runs every lane until none can move.
//!
//! With no wildcards, one operation never disables another. So every interleaving ends in the same
//! state, and this one run decides deadlock for all of them.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use quadrille_schedule::{Action, Matching, MeetingId, OpRef, Rank, Schedule};

use crate::ready_queue::Agenda;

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
    /// The last member has posted its part in a meeting.
    fn meet(&mut self, _meeting: MeetingId) {}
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
    Meeting(MeetingId),
    /// Something that no rank ever does.
    Impossible,
}

/// Returns the lanes that never finish, in order.
pub(crate) fn walk(
    schedule: &Schedule,
    buffering: Buffering,
    observer: &mut impl Observer,
) -> Vec<Blocked> {
    let mut walk = Walk::new(schedule, buffering);
    while let Some(lane) = walk.agenda.take() {
        walk.advance(lane, observer);
    }
    (0..walk.lanes.len())
        .filter_map(|lane| walk.blocker(lane))
        .collect()
}

struct Walk<'a> {
    schedule: &'a Schedule,
    matching: &'a Matching,
    buffering: Buffering,
    lanes: Vec<Lane>,
    /// Each rank's first lane; empty if all ranks have one lane.
    first_lanes: Vec<u32>,
    agenda: Agenda,
    meetings: Vec<Gathering>,
}

struct Lane {
    rank: Rank,
    next: u32,
    end: u32,
    /// How many requests of the current wait are known to have ended.
    settled: u32,
    sleepers: Sleepers,
}

/// The lanes that wait for one lane's operations, as (operation, lane).
#[derive(Default)]
struct Sleepers {
    /// Most lanes have one sleeper at a time, and need no heap.
    one: Option<(u32, u32)>,
    others: BinaryHeap<Reverse<(u32, u32)>>,
}

impl Sleepers {
    fn add(&mut self, op: u32, lane: u32) {
        match self.one {
            None => self.one = Some((op, lane)),
            Some(_) => self.others.push(Reverse((op, lane))),
        }
    }

    fn wake_before(&mut self, next: u32, agenda: &mut Agenda) {
        if let Some((_, lane)) = self.one.take_if(|(op, _)| *op < next) {
            agenda.add(lane);
        }
        while let Some(&Reverse((_, lane))) =
            self.others.peek().filter(|Reverse((op, _))| *op < next)
        {
            self.others.pop();
            agenda.add(lane);
        }
    }
}

struct Gathering {
    missing: u32,
    sleepers: Vec<u32>,
}

impl<'a> Walk<'a> {
    fn new(schedule: &'a Schedule, buffering: Buffering) -> Self {
        let (mut lanes, mut first_lanes) =
            (Vec::with_capacity(schedule.programs().len()), Vec::new());
        for (program, rank) in schedule.programs().iter().zip((0..).map(Rank)) {
            first_lanes.push(lanes.len() as u32);
            let ranges = (0..program.lane_count()).map(|lane| program.lane(lane));
            lanes.extend(ranges.map(|ops| Lane {
                rank,
                next: ops.start,
                end: ops.end,
                settled: 0,
                sleepers: Sleepers::default(),
            }));
        }
        if first_lanes.len() == lanes.len() {
            first_lanes = Vec::new();
        }
        let gathering = |meeting: &quadrille_schedule::Meeting| Gathering {
            missing: meeting.group.size(),
            sleepers: Vec::new(),
        };
        Self {
            schedule,
            matching: schedule.matching(),
            buffering,
            agenda: Agenda::of_all(lanes.len()),
            lanes,
            first_lanes,
            meetings: schedule.meetings().iter().map(gathering).collect(),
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
                self.sleep(lane as u32, blocked.need);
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
            if let Action::Join(join) = action {
                self.arrive(self.schedule.meeting_of(rank, join).0, observer);
            }
            self.lanes[lane].next += 1;
        }
        let Lane { next, sleepers, .. } = &mut self.lanes[lane];
        sleepers.wake_before(*next, &mut self.agenda);
    }

    fn arrive(&mut self, meeting: MeetingId, observer: &mut impl Observer) {
        let gathering = &mut self.meetings[meeting.index()];
        gathering.missing -= 1;
        if gathering.missing == 0 {
            gathering
                .sleepers
                .drain(..)
                .for_each(|lane| self.agenda.add(lane));
            observer.meet(meeting);
        }
    }

    fn sleep(&mut self, lane: u32, need: Need) {
        match need {
            Need::Op(at) => {
                let owner = self.lane_of(at);
                self.lanes[owner].sleepers.add(at.index, lane);
            }
            Need::Meeting(meeting) => self.meetings[meeting.index()].sleepers.push(lane),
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
            Action::Join(join) => Need::Meeting(self.schedule.meeting_of(at.rank, join).0),
            Action::Reject => Need::Impossible,
            _ => return None,
        };
        let met = match need {
            Need::Op(other) => self.lanes[self.lane_of(other)].next > other.index,
            Need::Meeting(meeting) => self.meetings[meeting.index()].missing == 0,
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
