//! One rank fails, and the others do what the policy says, in every interleaving.

use std::collections::BTreeSet;

use quadrille_check::{FaultMode, InjectedFault, Policy, RankOutcome};

use super::run::{Ready, Run};
use super::search::search;
use super::state::State;
use super::values::GARBAGE;
use super::{At, Instruction, Machine};

#[derive(Clone, Copy)]
pub(super) struct Injection {
    at: At,
    mode: FaultMode,
    policy: Policy,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Health {
    Well,
    /// It goes on, and will return an error.
    Marked,
    /// It has returned an error.
    Returned,
    Dead,
}

impl Health {
    pub fn has_stopped(self) -> bool {
        matches!(self, Self::Returned | Self::Dead)
    }
}

/// What one fault can lead to.
pub struct FaultEffects {
    /// For each rank, the worst outcome that it has in any interleaving.
    pub worst: Vec<RankOutcome>,
    /// The requests that ranks left behind when they returned an error.
    pub abandoned: BTreeSet<At>,
}

/// Tries every interleaving of a right schedule, which has one lane a rank and calls that go by
/// contract. The `tainted` requests carry garbage. `None` if there are too many states.
pub fn effects(
    machine: &Machine,
    policy: Policy,
    fault: InjectedFault,
    tainted: BTreeSet<At>,
) -> Option<FaultEffects> {
    let at = At {
        lane: fault.at.rank.index(),
        index: fault.at.index as usize + 1,
    };
    let injection = Injection {
        at,
        mode: fault.mode,
        policy,
    };
    let (mut run, start) = Run::start(machine, Some(injection));
    run.tainted = tainted;
    let mut worst = vec![RankOutcome::Success; machine.contract.ranks];
    let mut abandoned = BTreeSet::new();
    search(&mut run, start, Ready::Now, |run, state, best| {
        if best != Ready::Now {
            for (rank, worst) in worst.iter_mut().enumerate() {
                *worst = run.rank_outcome(state, injection, rank).max(*worst);
            }
            let has_returned = |at: &&At| state.health[at.lane] == Health::Returned;
            abandoned.extend(state.open.iter().filter(has_returned));
        }
    })?;
    Some(FaultEffects { worst, abandoned })
}

impl Run<'_> {
    pub(super) fn is_struck(&self, at: At) -> bool {
        self.injection.is_some_and(|injection| injection.at == at)
    }

    pub(super) fn is_about_to_fail(&self, state: &State, lane: usize) -> bool {
        self.is_struck(state.at(lane)) && state.health[lane] == Health::Well
    }

    pub(super) fn follows(&self, policy: Policy) -> bool {
        self.injection.is_some_and(|it| it.policy == policy)
    }

    /// Whether `request` waits for something that a dead rank never posted.
    pub(super) fn has_failed(&self, state: &State, request: At) -> bool {
        let is_dead = |rank: usize| state.health[rank] == Health::Dead;
        let is_alone = |&queue| state.is_alone(queue, request);
        match self.machine.instruction(request) {
            _ if self.injection.is_none() || self.has_ended(state, request) == Ready::Now => false,
            Instruction::Send { queue, .. } => is_dead(queue.to) && is_alone(queue),
            Instruction::Recv { queue, .. } => is_dead(queue.from) && is_alone(queue),
            Instruction::Collective(part) => part
                .needs
                .iter()
                .any(|&post| is_dead(post.lane) && !state.has_performed(&[post])),
            _ => false,
        }
    }

    pub(super) fn survives_strike(&self, state: &mut State, rank: usize) -> bool {
        if self.injection.is_some_and(|it| it.mode == FaultMode::Crash) {
            state.health[rank] = Health::Dead;
            return false;
        }
        self.survives_error(state, rank)
    }

    pub(super) fn survives_failure(&self, state: &mut State, request: At) -> bool {
        state.spoil(&self.machine.instruction(request).footprint().writes);
        self.survives_error(state, request.lane)
    }

    fn survives_error(&self, state: &mut State, rank: usize) -> bool {
        if self.follows(Policy::Mark) {
            state.health[rank] = Health::Marked;
            return true;
        }
        state.health[rank] = Health::Returned;
        if self.follows(Policy::Return) {
            // The caller reuses the buffers that its unfinished requests still read.
            let sends = state
                .mail
                .iter_mut()
                .filter_map(|message| message.send.as_mut());
            for (request, payload) in sends.chain(&mut state.shares) {
                if request.lane == rank
                    && state.open.contains(request)
                    && let Some(data) = &mut payload.data
                {
                    *data = vec![GARBAGE; data.len()].into();
                }
            }
        }
        false
    }

    /// Whether something that a rank has begun may have changed its input.
    fn has_lost_input(&self, state: &State, rank: usize) -> bool {
        let lacks_message = |at: At| match self.machine.instruction(at) {
            Instruction::Recv { queue, .. } => state.is_alone(*queue, at),
            _ => false,
        };
        let mut begun = (0..state.next[rank]).map(|index| At { lane: rank, index });
        begun.any(|at| !lacks_message(at) && self.machine.overwrites_input(at))
    }

    fn rank_outcome(&self, state: &State, injection: Injection, rank: usize) -> RankOutcome {
        let machine = self.machine;
        let mut survivors = (0..machine.contract.ranks).filter(|&other| other != injection.at.lane);
        let mut promised = state.memory[machine.outputs[rank].clone()]
            .iter()
            .zip(machine.contract.promised(rank));
        match (state.health[rank], injection.policy) {
            (Health::Dead, _) => RankOutcome::Dead,
            (Health::Returned, _) if rank == injection.at.lane => RankOutcome::Error,
            (_, Policy::Shrink)
                if machine.contract.collective.has_root()
                    && machine.contract.root == injection.at.lane =>
            {
                RankOutcome::Error
            }
            (_, Policy::Shrink) if survivors.any(|other| self.has_lost_input(state, other)) => {
                RankOutcome::Corrupt
            }
            (_, Policy::Shrink) => RankOutcome::Success,
            (Health::Returned, _) => RankOutcome::Error,
            (_, Policy::Abort) if self.upcoming(state, rank).is_some() => RankOutcome::Error,
            _ if self.upcoming(state, rank).is_some() => RankOutcome::Hang,
            (Health::Marked, _) => RankOutcome::Error,
            _ if state.misled.contains(&rank) => RankOutcome::Corrupt,
            _ if promised.any(|(&cell, operands)| cell <= GARBAGE && !operands.is_empty()) => {
                RankOutcome::Corrupt
            }
            _ => RankOutcome::Success,
        }
    }
}

impl Machine {
    /// Whether an instruction writes where its rank's input is.
    pub(super) fn overwrites_input(&self, at: At) -> bool {
        let kept = match self.instruction(at) {
            Instruction::Collective(part) if part.spares_input => part.input.clone(),
            _ => 0..0,
        };
        let input = &self.inputs[self.lanes[at.lane].rank];
        let mut written = self.instruction(at).footprint().writes;
        written.any(|cell| input.contains(&cell) && !kept.contains(&cell))
    }
}
