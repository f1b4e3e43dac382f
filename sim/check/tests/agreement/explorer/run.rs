//! What one instruction does to the state.

use std::collections::BTreeSet;
use std::rc::Rc;

use quadrille_check::{Kind, Policy};
use smallvec::{SmallVec, smallvec};

use super::calls::Part;
use super::machine::{Footprint, overlap};
use super::rank_outcomes::{Health, Injection};
use super::state::{Message, Payload, State};
use super::values::{Cell, Element, GARBAGE, Rounding, UNDEFINED, Values};
use super::{At, Cells, Instruction, Kinds, Machine};

/// Whether a wait can end, from the best answer to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Ready {
    Now,
    /// Only if the transport buffers more than it promises to.
    IfBuffered,
    No,
}

/// Steps states of one machine, and notes the faults on the way.
pub(super) struct Run<'a> {
    pub machine: &'a Machine,
    pub values: Values,
    pub found: Kinds,
    pub injection: Option<Injection>,
    /// Requests that carry garbage from the start.
    pub tainted: BTreeSet<At>,
}

impl<'a> Run<'a> {
    pub fn start(machine: &'a Machine, injection: Option<Injection>) -> (Self, State) {
        let mut values = Values::new(machine.commutative);
        let mut memory = vec![UNDEFINED; machine.places.len()];
        for (rank, input) in machine.inputs.iter().enumerate() {
            for (index, cell) in memory[input.clone()].iter_mut().enumerate() {
                *cell = values.input(Element { rank, index });
            }
        }
        let state = State {
            next: smallvec![0; machine.lanes.len()],
            health: smallvec![Health::Well; machine.contract.ranks],
            misled: Vec::new(),
            memory: memory.into(),
            open: SmallVec::new(),
            mail: Vec::new(),
            shares: Vec::new(),
        };
        let run = Self {
            machine,
            values,
            found: machine.malformed.clone(),
            injection,
            tainted: BTreeSet::new(),
        };
        (run, state)
    }

    pub fn upcoming(&self, state: &State, lane: usize) -> Option<&'a Instruction> {
        self.machine.lanes[lane].code.get(state.next[lane])
    }

    pub fn ready(&self, state: &State, lane: usize) -> Ready {
        match self.upcoming(state, lane) {
            _ if state.health[self.machine.lanes[lane].rank].has_stopped() => Ready::No,
            _ if self.is_about_to_fail(state, lane) => Ready::Now,
            None | Some(Instruction::Never) => Ready::No,
            Some(Instruction::After(needs)) if !state.has_performed(needs) => Ready::No,
            Some(&Instruction::Room { queue, depth }) => {
                let messages = state.mail[state.span(queue)].iter();
                match messages.filter(|it| it.send.is_some()).count() < depth {
                    true => Ready::Now,
                    false => Ready::IfBuffered,
                }
            }
            Some(Instruction::Wait(requests)) => {
                let mut worst = Ready::Now;
                for request in requests.clone().map(|index| At { lane, index }) {
                    if !self.has_failed(state, request) {
                        worst = worst.max(self.has_ended(state, request));
                    } else if !self.follows(Policy::Mark) {
                        break;
                    }
                }
                worst
            }
            Some(_) => Ready::Now,
        }
    }

    pub fn has_ended(&self, state: &State, request: At) -> Ready {
        let (ended, otherwise) = match self.machine.instruction(request) {
            Instruction::Send {
                queue, buffered, ..
            } => {
                let waiting = state
                    .message(*queue, request)
                    .is_some_and(|message| message.receive.is_none() && message.has_data());
                (*buffered || !waiting, Ready::IfBuffered)
            }
            Instruction::Recv { queue, .. } => (
                state
                    .message(*queue, request)
                    .is_some_and(Message::has_data),
                Ready::No,
            ),
            Instruction::Collective(part) => (state.has_performed(&part.needs), Ready::No),
            _ => (true, Ready::No),
        };
        if ended { Ready::Now } else { otherwise }
    }

    /// Performs a lane's next instruction, which must be ready.
    pub fn step(&mut self, state: &mut State, lane: usize) {
        let at = state.at(lane);
        let (rank, struck) = (self.machine.lanes[lane].rank, self.is_struck(at));
        let is_wait = matches!(self.machine.instruction(at), Instruction::Wait(_));
        // A rank that survives a fault at a wait has yet to wait.
        if self.is_about_to_fail(state, lane) && (!self.survives_strike(state, lane) || is_wait) {
            return;
        }
        self.look_for_races(state, at);
        let marked = state.health[rank] == Health::Marked;
        match self.machine.instruction(at) {
            Instruction::Send { queue, data, .. } => {
                let data = (!struck).then(|| self.carry(state, at, data));
                state
                    .first_message(*queue, |message| message.send.is_none())
                    .send = Some((at, Payload { data, marked }));
                state.open(at);
            }
            Instruction::Recv { queue, .. } => {
                state
                    .first_message(*queue, |message| message.receive.is_none())
                    .receive = Some(at);
                state.open(at);
            }
            Instruction::Collective(part) => {
                let data = (!struck && part.output_rule.is_some())
                    .then(|| self.carry(state, at, &part.input));
                let place = state.shares.partition_point(|share| share.0 < at);
                state.shares.insert(place, (at, Payload { data, marked }));
                state.open(at);
            }
            Instruction::Wait(requests) => {
                for request in requests.clone().map(|index| At { lane, index }) {
                    if !self.has_failed(state, request) {
                        self.complete(state, request);
                    } else if !self.survives_failure(state, request) {
                        return;
                    }
                    state.open.retain(|open| *open != request);
                }
            }
            local if struck => state.spoil(&local.footprint().writes),
            Instruction::Expect { data, contributors } => {
                let cells = self.read(state, data);
                if !cells
                    .iter()
                    .all(|&cell| self.values.is_sum_over(cell, contributors))
                {
                    let place = state.misled.partition_point(|&other| other < rank);
                    state.misled.insert(place, rank);
                }
            }
            Instruction::Copy { from, into } if from != into => {
                let data = self.read(state, from);
                self.write(state, into, &data);
            }
            Instruction::Reduce { left, right, into } => {
                let (left, right) = (self.read(state, left), self.read(state, right));
                let data = self.reduce(&left, &right);
                self.write(state, into, &data);
            }
            Instruction::Divide { data, by } => {
                let mut cells = self.read(state, data);
                cells
                    .iter_mut()
                    .for_each(|cell| *cell = self.values.divide(*cell, *by));
                self.write(state, data, &cells);
            }
            _ => {}
        }
        state.next[lane] += 1;
    }

    fn complete(&mut self, state: &mut State, request: At) {
        let marked = match self.machine.instruction(request) {
            Instruction::Recv { queue, into, with } => {
                let place = state
                    .span(*queue)
                    .find(|&place| state.mail[place].receive == Some(request));
                let message = place.map(|place| state.mail.remove(place));
                let payload = message.and_then(|message| message.send).map(|send| send.1);
                let Some((data, marked)) = payload.and_then(|it| Some((it.data?, it.marked)))
                else {
                    return;
                };
                let mut data = data.to_vec();
                if let Some((with, side)) = with {
                    let local = self.read(state, with);
                    let (left, right) = side.arrange(&data, &local);
                    data = self.reduce(left, right);
                }
                self.write(state, into, &data);
                if self.is_struck(request) {
                    state.spoil(into);
                }
                marked
            }
            Instruction::Collective(part) => self.apply_output_rule(state, part),
            _ => false,
        };
        if marked {
            state.health[self.machine.lanes[request.lane].rank] = Health::Marked;
        }
    }

    /// Writes the output of a call that is not inlined. True if a mark comes with it.
    fn apply_output_rule(&mut self, state: &mut State, part: &Part) -> bool {
        let shares = state.shares.clone();
        let share = |post: &At| Some(&shares.iter().find(|share| share.0 == *post)?.1);
        let is_marked = |post: &At| share(post).is_some_and(|share| share.marked);
        let Some(output_rule) = &part.output_rule else {
            return part.needs.iter().any(is_marked);
        };
        let mut data = Vec::new();
        for (offset, operands) in output_rule.operands.iter().enumerate() {
            let rounding = Rounding {
                index: output_rule.rounding.index + offset,
                ..output_rule.rounding
            };
            let cells = operands.iter().map(|from| {
                let input = share(&part.needs[from.rank]).and_then(|share| share.data.as_ref());
                input.map_or(GARBAGE, |input| input[from.index])
            });
            let sum = cells.reduce(|left, right| self.values.reduce_in_call(left, right, rounding));
            let mut cell = sum.unwrap_or(UNDEFINED);
            if output_rule.averages {
                cell = self.values.divide(cell, operands.len());
            }
            data.push(cell);
        }
        Rc::make_mut(&mut state.memory)[part.workspace.clone()].fill(UNDEFINED);
        self.write(state, &part.output, &data);
        output_rule
            .senders
            .iter()
            .any(|&member| is_marked(&part.needs[member]))
    }

    fn look_for_races(&mut self, state: &State, at: At) {
        let machine = self.machine;
        let instruction = machine.instruction(at);
        let own = instruction.footprint();
        let askew = |read: &Cells| overlap(read, &own.writes) && *read != own.writes;
        let with_itself =
            !matches!(instruction, Instruction::Collective(_)) && own.reads.iter().any(askew);
        let mut requests = state.open.iter().filter(|open| open.lane == at.lane);
        let with_request =
            requests.any(|&open| machine.instruction(open).footprint().conflicts_with(&own));
        let moving = self.touched_next(state, at.lane);
        let with_lane = machine.lanes[at.lane].team.clone().any(|other| {
            other != at.lane
                && self.touched_next(state, other).conflicts_with(&moving)
                && self.ready(state, other) != Ready::No
        });
        if with_itself || with_request || with_lane {
            self.found.insert(Kind::Race);
        }
        if machine.frozen.iter().any(|it| overlap(it, &own.writes)) {
            self.found.insert(Kind::WritesInput);
        }
    }

    /// What a lane's next step touches, as other lanes see it: a receive writes once its message is there.
    pub fn touched_next(&self, state: &State, lane: usize) -> Footprint {
        match self.upcoming(state, lane) {
            Some(Instruction::Wait(requests)) => {
                match &self.machine.lanes[lane].code[requests.start] {
                    receive @ Instruction::Recv { .. } => receive.footprint(),
                    _ => Footprint::default(),
                }
            }
            Some(receive @ Instruction::Recv { .. }) => Footprint {
                writes: 0..0,
                ..receive.footprint()
            },
            other => other.map(Instruction::footprint).unwrap_or_default(),
        }
    }

    fn carry(&mut self, state: &State, request: At, cells: &Cells) -> Rc<[Cell]> {
        match self.tainted.contains(&request) {
            true => vec![GARBAGE; cells.len()].into(),
            false => self.read(state, cells).into(),
        }
    }

    fn read(&mut self, state: &State, cells: &Cells) -> Vec<Cell> {
        let data = &state.memory[cells.clone()];
        if data.contains(&UNDEFINED) {
            self.found.insert(Kind::UninitializedRead);
        }
        data.iter().map(|&cell| cell.max(GARBAGE)).collect()
    }

    fn write(&mut self, state: &mut State, cells: &Cells, data: &[Cell]) {
        if cells.len() == data.len() {
            Rc::make_mut(&mut state.memory)[cells.clone()].copy_from_slice(data);
        } else {
            self.found.insert(Kind::SizeMismatch);
            state.spoil(cells);
        }
    }

    fn reduce(&mut self, left: &[Cell], right: &[Cell]) -> Vec<Cell> {
        if left.len() != right.len() {
            self.found.insert(Kind::SizeMismatch);
        }
        left.iter()
            .zip(right)
            .map(|(&left, &right)| self.values.reduce(left, right))
            .collect()
    }
}
