//! How far each rank gets after one fault.

use quadrille_schedule::{Action, Collective, Extent, Join, MeetingId, OpRef, Rank};
use rustc_hash::FxHashMap;

use super::retry::is_root;
use super::timeline::{Event, Timeline};
use super::{Failure, Fate, Fault, Policy};

pub(super) struct Run<'a> {
    pub timeline: &'a Timeline<'a>,
    pub policy: Policy,
    pub fault: Fault,
    pub fates: Vec<Fate>,
    pub stops: Vec<Option<Stop>>,
    /// For a corrupt rank, the request that was abandoned or the operation that overwrote an input.
    pub causes: FxHashMap<Rank, OpRef>,
    /// Each rank's operations carry a mark from this index on.
    marked_from: Vec<u32>,
    attendance: FxHashMap<MeetingId, Attendance>,
}

/// Where a rank stays.
#[derive(Clone, Copy)]
pub(super) struct Stop {
    /// The operation that fails, or the request that never ends.
    pub at: OpRef,
    /// The rank has begun the operations before this index.
    begun: u32,
    /// The first event of the timeline that it misses.
    place: u32,
}

/// What comes of waiting for a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Ending {
    Clean,
    Marked,
    Never,
    Failed,
}

struct Attendance {
    /// The worst that any member's part does to the meeting.
    ending: Ending,
    marked_members: Vec<u32>,
}

impl<'a> Run<'a> {
    pub fn new(timeline: &'a Timeline<'a>, policy: Policy, fault: Fault) -> Self {
        let ranks = timeline.schedule.programs().len();
        let mut run = Self {
            timeline,
            policy,
            fault,
            fates: vec![Fate::Success; ranks],
            stops: vec![None; ranks],
            causes: FxHashMap::default(),
            marked_from: vec![u32::MAX; ranks],
            attendance: FxHashMap::default(),
        };
        run.replay();
        run
    }

    fn replay(&mut self) {
        let at = self.fault.at;
        let first = Stop {
            at,
            begun: at.index,
            place: self.timeline.beginning(at),
        };
        match self.fault.mode {
            Failure::Crash => self.stop(first, Fate::Dead),
            Failure::Error => self.see_error(first),
        }
        let later = &self.timeline.events[first.place as usize..];
        for (&event, place) in later.iter().zip(first.place..) {
            if let Event::End { request: at, begun } = event
                && self.stops[at.rank.index()].is_none()
            {
                let here = Stop { at, begun, place };
                match self.ending(at) {
                    Ending::Clean => {}
                    Ending::Marked | Ending::Failed => self.see_error(here),
                    Ending::Never => self.stop(here, Fate::Hang),
                }
            }
        }
    }

    fn stop(&mut self, stop: Stop, fate: Fate) {
        self.stops[stop.at.rank.index()] = Some(stop);
        self.fates[stop.at.rank.index()] = fate;
    }

    fn see_error(&mut self, here: Stop) {
        if self.policy != Policy::Mark {
            return self.stop(here, Fate::Error);
        }
        let rank = here.at.rank.index();
        self.marked_from[rank] = self.marked_from[rank].min(here.begun);
        self.fates[rank] = Fate::Error;
    }

    fn ending(&mut self, request: OpRef) -> Ending {
        let schedule = self.timeline.schedule;
        let theirs = || {
            schedule
                .other_end(request)
                .map_or(Ending::Never, |at| self.offer(at))
        };
        match schedule.op(request).action {
            Action::Send { .. }
                if schedule.spec().allows.needs_buffering || self.is_lost(request) =>
            {
                Ending::Clean
            }
            Action::Send { .. } => match theirs() {
                Ending::Marked => Ending::Clean,
                ending => ending,
            },
            Action::Join(join) => {
                let (meeting, member) = schedule.meeting_of(request.rank, join);
                self.meeting_ending(request, meeting, member)
            }
            _ => theirs(),
        }
    }

    /// What an operation does to the requests that need it.
    fn offer(&self, at: OpRef) -> Ending {
        let rank = at.rank.index();
        match self.is_begun(at) {
            false if self.fates[rank] == Fate::Dead => Ending::Failed,
            false => Ending::Never,
            true if self.is_lost(at) => Ending::Never,
            true if at.index >= self.marked_from[rank] => Ending::Marked,
            true => Ending::Clean,
        }
    }

    fn meeting_ending(&mut self, request: OpRef, meeting: MeetingId, member: u32) -> Ending {
        let schedule = self.timeline.schedule;
        if !self.attendance.contains_key(&meeting) {
            let attendees = &schedule.meetings()[meeting.index()].attendees;
            let offers = attendees.iter().map(|&(seat, at)| (seat, self.offer(at)));
            let marked = offers.clone().filter(|&(_, offer)| offer == Ending::Marked);
            let attendance = Attendance {
                ending: offers.fold(Ending::Clean, |worst, (_, offer)| worst.max(offer)),
                marked_members: marked.map(|(seat, _)| seat).collect(),
            };
            self.attendance.insert(meeting, attendance);
        }
        let attendance = &self.attendance[&meeting];
        match schedule.join(request) {
            Some(Join::Call(call))
                if attendance.ending == Ending::Marked
                    && call.collective != Collective::Barrier =>
            {
                let (size, root) = (call.group.size(), Rank(call.root));
                let sources = |part| call.collective.sources(size, root, Rank(member), part).0;
                let heard = match call.collective.output(member == call.root) {
                    Extent::Absent => 0..0,
                    Extent::One => sources(0),
                    Extent::All => sources(0).start..sources(size - 1).end,
                };
                match (attendance.marked_members.iter()).any(|seat| heard.contains(seat)) {
                    true => Ending::Marked,
                    false => Ending::Clean,
                }
            }
            _ => attendance.ending,
        }
    }

    pub fn is_begun(&self, at: OpRef) -> bool {
        self.stops[at.rank.index()].is_none_or(|stop| at.index < stop.begun)
    }

    /// Whether it is the send that fails, on a rank that goes on.
    pub fn is_lost(&self, at: OpRef) -> bool {
        at == self.fault.at
            && (self.policy, self.fault.mode) == (Policy::Mark, Failure::Error)
            && matches!(self.timeline.schedule.op(at).action, Action::Send { .. })
    }

    /// Whether its rank returns an error between posting it and seeing it end.
    pub fn is_abandoned(&self, request: OpRef) -> bool {
        let rank = request.rank.index();
        self.fates[rank] == Fate::Error
            && self.stops[rank].is_some_and(|stop| {
                request.index < stop.begun && self.timeline.end(request) >= stop.place
            })
    }

    pub fn abort(&mut self) {
        let hanging = self.fates.iter_mut().filter(|fate| **fate == Fate::Hang);
        hanging.for_each(|fate| *fate = Fate::Error);
    }

    pub fn retry(&mut self) {
        let (schedule, failed) = (self.timeline.schedule, self.fault.at.rank);
        let may_happen = |at: &OpRef| {
            at.rank != failed
                && self.is_begun(*at)
                && schedule
                    .other_end(*at)
                    .is_none_or(|send| self.is_begun(send))
        };
        let overwrite = self.timeline.overwrites().iter().copied().find(may_happen);
        self.causes.extend(overwrite.map(|at| (at.rank, at)));
        let own = self.fates[failed.index()];
        self.fates.fill(match overwrite {
            _ if is_root(schedule.case(), failed) => Fate::Error,
            Some(_) => Fate::Corrupt,
            None => Fate::Success,
        });
        self.fates[failed.index()] = own;
    }
}
