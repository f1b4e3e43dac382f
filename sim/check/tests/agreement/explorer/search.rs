//! Tries the interleavings of a machine and records how they end.

use std::collections::BTreeSet;

use itertools::Itertools;
use quadrille_check::Kind;
use quadrille_schedule::Collective;
use rand::Rng;
use rand::seq::SliceRandom;
use rustc_hash::FxHashSet;

use super::run::{Ready, Run};
use super::state::State;
use super::{Instruction, Machine};

/// Faults, whether or not the algorithm declares them.
pub type Kinds = BTreeSet<Kind>;

/// A search gives up at this many states.
const STATES_MAX: usize = 8000;

/// Tries every interleaving, with every choice of which sends are buffered, and returns the faults
/// that some have, and the number of states. `None` if there are too many.
pub fn explore(machine: &Machine) -> Option<(Kinds, usize)> {
    let (mut run, start) = Run::start(machine, None);
    let states = search(&mut run, start, Ready::IfBuffered, |run, state, best| {
        run.note_ending(state, best)
    })?;
    Some((run.found, states))
}

/// The faults of one random interleaving, in which the `eager` lane runs whenever it can.
pub fn sample(machine: &Machine, eager: Option<usize>, rng: &mut impl Rng) -> Kinds {
    let (mut run, mut state) = Run::start(machine, None);
    let mut lanes = (0..machine.lanes.len()).collect_vec();
    loop {
        let best = run.best(&state);
        run.note_ending(&state, best);
        if best == Ready::No {
            return run.found;
        }
        lanes.shuffle(rng);
        for &lane in &lanes {
            loop {
                match eager.filter(|&eager| run.ready(&state, eager) == Ready::Now) {
                    Some(eager) => run.step(&mut state, eager),
                    None if run.ready(&state, lane) <= best && rng.random_ratio(7, 8) => {
                        run.step(&mut state, lane)
                    }
                    None => break,
                }
            }
        }
    }
}

/// Whether another rank can finish while `late` has not begun.
pub fn finishes_without(machine: &Machine, late: usize) -> bool {
    let (mut run, mut state) = Run::start(machine, None);
    while let Some(lane) =
        (0..machine.lanes.len()).find(|&lane| lane != late && run.ready(&state, lane) != Ready::No)
    {
        run.step(&mut state, lane);
    }
    (0..machine.contract.ranks).any(|rank| run.upcoming(&state, rank).is_none())
}

/// Visits every state that lanes which are at least `ready` can reach, and returns their number.
pub(super) fn search(
    run: &mut Run<'_>,
    start: State,
    ready: Ready,
    mut visit: impl FnMut(&mut Run<'_>, &State, Ready),
) -> Option<usize> {
    let (mut seen, mut pending) = (FxHashSet::default(), vec![start]);
    while let Some(state) = pending.pop() {
        visit(run, &state, run.best(&state));
        for lane in 0..state.next.len() {
            if run.ready(&state, lane) <= ready {
                let mut successor = state.clone();
                run.step(&mut successor, lane);
                while run.is_private(&successor, lane) {
                    run.step(&mut successor, lane);
                }
                if seen.insert(successor.clone()) {
                    pending.push(successor);
                }
            }
        }
        if seen.len() >= STATES_MAX {
            return None;
        }
    }
    Some(seen.len() + 1)
}

impl Run<'_> {
    /// Whether a lane's next step can be joined to its last, because no other lane could tell.
    fn is_private(&self, state: &State, lane: usize) -> bool {
        self.ready(state, lane) == Ready::Now
            && match self.machine.lanes[lane].team.len() {
                1 => {
                    !matches!(self.upcoming(state, lane), Some(Instruction::Wait(_)))
                        && !self.is_about_to_fail(state, lane)
                }
                _ => self.touched_next(state, lane).is_empty(),
            }
    }

    fn best(&self, state: &State) -> Ready {
        let lanes = (0..state.next.len()).map(|lane| self.ready(state, lane));
        lanes.min().unwrap_or(Ready::No)
    }

    fn note_ending(&mut self, state: &State, best: Ready) {
        let machine = self.machine;
        let unfinished = |lane: &usize| self.upcoming(state, *lane).is_some();
        // A rank's own lane comes before those of its calls, and has the rank's number.
        let ranks = 0..machine.contract.ranks;
        let leaves_early = machine.contract.collective == Collective::Barrier
            && ranks.clone().any(|lane| state.next[lane] == 0)
            && ranks.clone().any(|lane| !unfinished(&lane));
        let ending = match best {
            Ready::Now => None,
            Ready::IfBuffered => Some(Kind::NeedsBuffering),
            Ready::No if (0..state.next.len()).any(|lane| unfinished(&lane)) => {
                Some(Kind::Deadlock)
            }
            Ready::No if !state.mail.is_empty() || !state.open.is_empty() => Some(Kind::Unmatched),
            Ready::No if !state.misled.is_empty() => Some(Kind::WrongResult),
            Ready::No => self.result_fault(state),
        };
        self.found.extend(ending);
        self.found.extend(leaves_early.then_some(Kind::WrongResult));
    }

    fn result_fault(&self, state: &State) -> Option<Kind> {
        let machine = self.machine;
        let output = |rank: usize| &state.memory[machine.outputs[rank].clone()];
        let mut disorder = None;
        for rank in 0..machine.contract.ranks {
            for (&cell, operands) in output(rank).iter().zip(machine.contract.promised(rank)) {
                let divisor = if machine.averages { operands.len() } else { 1 };
                let promised = operands
                    .into_iter()
                    .map(|operand| (operand, divisor))
                    .collect_vec();
                match self.values.leaves(cell, promised.len()) {
                    _ if promised.is_empty() => {}
                    Some(held) if held.elements.iter().sorted().eq(&promised) => {
                        if !machine.commutative
                            && (held.elements != promised || !held.is_order_sure)
                        {
                            disorder = Some(Kind::OperandOrder);
                        }
                    }
                    _ => return Some(Kind::WrongResult),
                }
            }
        }
        let bits_differ = machine.contract.collective == Collective::Allreduce
            && !(0..machine.contract.ranks).map(output).all_equal();
        disorder.or(bits_differ.then_some(Kind::RankDependentOrder))
    }
}
