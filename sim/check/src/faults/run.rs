//! How far each rank gets after one fault.

use quadrille_schedule::{Action, Collective, Extent, InstanceId, OpRef, Rank};
use rustc_hash::FxHashMap;

use super::retry::is_root;
use super::timeline::{Timeline, TimelineEvent};
use super::{FaultMode, InjectedFault, Policy, RankOutcome};

pub(super) struct FaultRun<'a> {
    pub timeline: &'a Timeline<'a>,
    pub policy: Policy,
    pub fault: InjectedFault,
    pub outcomes: Vec<RankOutcome>,
    pub stops: Vec<Option<RankStop>>,
    /// For a corrupt rank, the request that was abandoned or the operation that overwrote an input.
    pub causes: FxHashMap<Rank, OpRef>,
    /// Each rank's operations carry a mark from this index on.
    marked_from: Vec<u32>,
    collectives: FxHashMap<InstanceId, CollectiveState>,
}

/// Where a rank stays.
#[derive(Clone, Copy)]
pub(super) struct RankStop {
    /// The operation that fails, or the request that never ends.
    pub at: OpRef,
    /// The rank has begun the operations before this index.
    begun: u32,
    /// The first event of the timeline that it misses.
    place: u32,
}

/// What comes of waiting for a request.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RequestResult {
    Clean,
    Marked,
    Never,
    Failed,
}

struct CollectiveState {
    /// The worst that any member's part does to the instance.
    result: RequestResult,
    marked_members: Vec<u32>,
}

impl<'a> FaultRun<'a> {
    pub fn new(timeline: &'a Timeline<'a>, policy: Policy, fault: InjectedFault) -> Self {
        let ranks = timeline.schedule.programs().len();
        let mut run = Self {
            timeline,
            policy,
            fault,
            outcomes: vec![RankOutcome::Success; ranks],
            stops: vec![None; ranks],
            causes: FxHashMap::default(),
            marked_from: vec![u32::MAX; ranks],
            collectives: FxHashMap::default(),
        };
        run.replay();
        run
    }

    fn replay(&mut self) {
        let at = self.fault.at;
        let first = RankStop {
            at,
            begun: at.index,
            place: self.timeline.beginning(at),
        };
        match self.fault.mode {
            FaultMode::Crash => self.stop(first, RankOutcome::Dead),
            FaultMode::Error => self.see_error(first),
        }
        let later = &self.timeline.events[first.place as usize..];
        for (&event, place) in later.iter().zip(first.place..) {
            if let TimelineEvent::End { request: at, begun } = event
                && self.stops[at.rank.index()].is_none()
            {
                let here = RankStop { at, begun, place };
                match self.result(at) {
                    RequestResult::Clean => {}
                    RequestResult::Marked | RequestResult::Failed => self.see_error(here),
                    RequestResult::Never => self.stop(here, RankOutcome::Hang),
                }
            }
        }
    }

    fn stop(&mut self, stop: RankStop, outcome: RankOutcome) {
        self.stops[stop.at.rank.index()] = Some(stop);
        self.outcomes[stop.at.rank.index()] = outcome;
    }

    fn see_error(&mut self, here: RankStop) {
        if self.policy != Policy::Mark {
            return self.stop(here, RankOutcome::Error);
        }
        let rank = here.at.rank.index();
        self.marked_from[rank] = self.marked_from[rank].min(here.begun);
        self.outcomes[rank] = RankOutcome::Error;
    }

    fn result(&mut self, request: OpRef) -> RequestResult {
        let schedule = self.timeline.schedule;
        let theirs = || match schedule.other_end(request) {
            Some(at) => self.effect(at),
            None => RequestResult::Never,
        };
        match schedule.op(request).action {
            Action::Send { .. }
                if schedule.spec().allows.needs_buffering || self.is_lost(request) =>
            {
                RequestResult::Clean
            }
            Action::Send { .. } => match theirs() {
                RequestResult::Marked => RequestResult::Clean,
                result => result,
            },
            Action::Collective(coll) => {
                let (instance, member) = schedule.instance_of(request.rank, coll);
                self.collective_result(request, instance, member)
            }
            _ => theirs(),
        }
    }

    /// What an operation does to the requests that need it.
    fn effect(&self, at: OpRef) -> RequestResult {
        let rank = at.rank.index();
        match self.is_begun(at) {
            false if self.outcomes[rank] == RankOutcome::Dead => RequestResult::Failed,
            false => RequestResult::Never,
            true if self.is_lost(at) => RequestResult::Never,
            true if at.index >= self.marked_from[rank] => RequestResult::Marked,
            true => RequestResult::Clean,
        }
    }

    fn collective_result(
        &mut self,
        request: OpRef,
        instance: InstanceId,
        member: u32,
    ) -> RequestResult {
        let schedule = self.timeline.schedule;
        if !self.collectives.contains_key(&instance) {
            let participants = &schedule.instances()[instance.index()].participants;
            let effects = participants
                .iter()
                .map(|&(member, at)| (member, self.effect(at)));
            let marked = effects
                .clone()
                .filter(|&(_, effect)| effect == RequestResult::Marked);
            let state = CollectiveState {
                result: effects.fold(RequestResult::Clean, |worst, (_, effect)| worst.max(effect)),
                marked_members: marked.map(|(member, _)| member).collect(),
            };
            self.collectives.insert(instance, state);
        }
        let state = &self.collectives[&instance];
        match schedule.call(request) {
            Some(call)
                if state.result == RequestResult::Marked
                    && call.collective != Collective::Barrier =>
            {
                let (size, root) = (call.group.size(), Rank(call.root));
                let sources = |part| call.collective.sources(size, root, Rank(member), part).0;
                let heard = match call.collective.output(member == call.root) {
                    Extent::Absent => 0..0,
                    Extent::One => sources(0),
                    Extent::All => sources(0).start..sources(size - 1).end,
                };
                match (state.marked_members.iter()).any(|member| heard.contains(member)) {
                    true => RequestResult::Marked,
                    false => RequestResult::Clean,
                }
            }
            _ => state.result,
        }
    }

    pub fn is_begun(&self, at: OpRef) -> bool {
        self.stops[at.rank.index()].is_none_or(|stop| at.index < stop.begun)
    }

    /// Whether it is the send that fails, on a rank that goes on.
    pub fn is_lost(&self, at: OpRef) -> bool {
        at == self.fault.at
            && (self.policy, self.fault.mode) == (Policy::Mark, FaultMode::Error)
            && matches!(self.timeline.schedule.op(at).action, Action::Send { .. })
    }

    /// Whether its rank returns an error between posting it and seeing it end.
    pub fn is_abandoned(&self, request: OpRef) -> bool {
        let rank = request.rank.index();
        self.outcomes[rank] == RankOutcome::Error
            && self.stops[rank].is_some_and(|stop| {
                request.index < stop.begun && self.timeline.end(request) >= stop.place
            })
    }

    pub fn abort(&mut self) {
        let hanging = self
            .outcomes
            .iter_mut()
            .filter(|outcome| **outcome == RankOutcome::Hang);
        hanging.for_each(|outcome| *outcome = RankOutcome::Error);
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
        let own = self.outcomes[failed.index()];
        self.outcomes.fill(match overwrite {
            _ if is_root(schedule.case(), failed) => RankOutcome::Error,
            Some(_) => RankOutcome::Corrupt,
            None => RankOutcome::Success,
        });
        self.outcomes[failed.index()] = own;
    }
}
