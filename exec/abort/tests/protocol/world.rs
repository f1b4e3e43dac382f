//! The ranks, their links and time: which moves a state allows, and what they do.
//!
//! The one assumption is that running ranks answer in time. A timer becomes due only once all notes
//! between running ranks have arrived, and a deadline only once no timer is left. What is due then
//! races with everything else.

use quadrille_schedule::Rank;

use crate::member::{Input, Member, Note, Phase};
use crate::scenario::{Fault, Flaw, Scenario, Violation, judge_blame, judge_end};
use crate::tables::{EMPTY, Id, Tables};

const RANKS_MAX: usize = 4;

/// In a larger job, the calls of running ranks miss their deadlines one at a time, in any order.
const INQUIRERS_MAX: usize = 3;

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct State {
    members: [Id; RANKS_MAX],
    /// By receiver and sender. The place of a rank's link to itself holds the token on its way there.
    queues: [[Id; RANKS_MAX]; RANKS_MAX],
    clocks: [Clock; RANKS_MAX],
    /// A bit for each fault of the scenario.
    struck: u8,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
enum Clock {
    #[default]
    Running,
    Frozen,
    /// It has thawed, and trusts no timer before it has read what has come.
    CatchingUp,
}

#[derive(Clone, Copy, Debug)]
pub enum Move {
    /// A rank takes an input, and finds that its deadline has passed, or not.
    Step(usize, Input<Id>, bool),
    /// Timers become due, or with `true` deadlines.
    Tick(bool),
    Strike(usize),
    Thaw(usize),
}

pub struct World<'a> {
    scenario: &'a Scenario,
    tables: Tables,
    end: Id,
    exit: Id,
    token: Id,
}

impl<'a> World<'a> {
    pub fn new(scenario: &'a Scenario) -> (Self, State) {
        let (mut tables, mut state) = (Tables::default(), State::default());
        for rank in 0..scenario.ranks {
            let member = Member::new(Rank(rank as u32), scenario.ranks as u32, scenario.flaw);
            state.members[rank] = tables.members.id(member);
        }
        let [end, exit, token] =
            [Note::End, Note::Exit, Note::Token].map(|note| tables.notes.id(note));
        (
            Self {
                scenario,
                tables,
                end,
                exit,
                token,
            },
            state,
        )
    }

    /// A state in which only faults and recoveries can happen must be a good end.
    pub fn moves(&self, state: &State) -> Result<Vec<Move>, Violation> {
        let mut moves = Vec::new();
        let running = || {
            self.ranks()
                .filter(|&rank| state.clocks[rank] != Clock::Frozen)
        };
        let mut is_busy = false;
        for rank in running() {
            is_busy |= self.add_steps(state, rank, &mut moves);
        }
        let ripening = || {
            (self.ranks().filter(|&rank| self.ages(state, rank)))
                .map(|rank| self.member(state, rank))
        };
        let is_overdue = |rank| self.may_be_late(state, rank);
        if is_busy {
            // Time stands still.
        } else if ripening().any(|member| member.timers.values().any(|due| !due)) {
            moves.push(Move::Tick(false));
        } else if running().any(is_overdue) {
            // A deadline that has passed is noticed before the next one.
        } else if ripening().any(|member| member.deadline == Some(false)) {
            moves.push(Move::Tick(true));
        } else {
            let active = |rank| {
                let member = self.member(state, rank);
                (state.clocks[rank] != Clock::Frozen && !member.is_stalled).then_some(member)
            };
            judge_end(
                &self.struck(state),
                &Vec::from_iter(self.ranks().map(active)),
            )?;
        }
        for (index, &fault) in self.scenario.faults.iter().enumerate() {
            moves.extend(match fault {
                _ if state.struck & 1 << index == 0 => {
                    self.can_strike(state, fault).then_some(Move::Strike(index))
                }
                Fault::Freeze(rank) if state.clocks[rank] == Clock::Frozen => {
                    Some(Move::Thaw(rank))
                }
                Fault::Stall(rank)
                    if self.member(state, rank).is_stalled
                        && state.clocks[rank] != Clock::Frozen =>
                {
                    let resume = |is_late| Move::Step(rank, Input::Stall(false), is_late);
                    let is_due = self.member(state, rank).deadline == Some(true)
                        && state.clocks[rank] == Clock::Running;
                    Some(resume(is_due))
                }
                _ => None,
            });
        }
        Ok(moves)
    }

    /// Returns whether one of them must happen before time passes.
    fn add_steps(&self, state: &State, rank: usize, moves: &mut Vec<Move>) -> bool {
        let (member, may_be_late) = (self.member(state, rank), self.may_be_late(state, rank));
        let mut is_busy = false;
        let mut add = |input, is_urgent| {
            is_busy |= is_urgent;
            moves.push(Move::Step(rank, input, false));
            moves.extend(may_be_late.then_some(Move::Step(rank, input, true)));
        };
        for from in self.ranks() {
            let Some((note, _)) = self.tables.pop(state.queues[rank][from]) else {
                continue;
            };
            let (sender, is_broken) = (Rank(from as u32), self.is_broken(state, from, rank));
            add(
                Input::Note(sender, note),
                is_broken || state.clocks[from] != Clock::Frozen,
            );
            if is_broken && note != self.end {
                add(Input::Note(sender, self.end), true);
            }
        }
        let due = member
            .timers
            .iter()
            .filter(|&(_, &due)| due && state.clocks[rank] == Clock::Running);
        due.for_each(|(&timer, _)| add(Input::Expire(timer), true));
        if member.phase == Phase::BeforeCall && !member.is_stalled {
            add(Input::Poll, true);
        }
        moves.extend(may_be_late.then_some(Move::Step(rank, Input::Poll, true)));
        // An agreement's deadline began before that of any wait in the job that it leads to.
        is_busy || may_be_late && matches!(member.phase, Phase::Agreeing(_))
    }

    fn may_be_late(&self, state: &State, rank: usize) -> bool {
        let member = self.member(state, rank);
        let is_inquiring = |other: usize| {
            state.clocks[other] != Clock::Frozen && self.member(state, other).is_inquiring()
        };
        let must_queue = || {
            self.scenario.ranks > INQUIRERS_MAX
                && !matches!(member.phase, Phase::Agreeing(_))
                && self.ranks().any(is_inquiring)
        };
        member.deadline == Some(true)
            && !member.is_stalled
            && state.clocks[rank] == Clock::Running
            && !must_queue()
    }

    /// A rank that froze while sending has not yet started the timer that follows.
    fn ages(&self, state: &State, rank: usize) -> bool {
        let has_sent = |to: usize| to == rank || state.queues[to][rank] == EMPTY;
        state.clocks[rank] != Clock::Frozen || self.ranks().all(has_sent)
    }

    fn can_strike(&self, state: &State, fault: Fault) -> bool {
        match fault {
            Fault::Error(rank) | Fault::DataCut(rank, _) => {
                let member = self.member(state, rank);
                let is_active = state.clocks[rank] != Clock::Frozen && !member.is_stalled;
                is_active && member.is_healthy() && member.view.round == 0
            }
            Fault::Stall(rank) => {
                let phase = &self.member(state, rank).phase;
                let is_outside =
                    matches!(phase, Phase::BeforeCall | Phase::Idle | Phase::Agreeing(_));
                is_outside && state.clocks[rank] != Clock::Frozen
            }
            Fault::Crash(rank) | Fault::Freeze(rank) => {
                self.member(state, rank).phase != Phase::Gone
            }
            Fault::Cut(..) => true,
        }
    }

    pub fn apply(&mut self, mut state: State, chosen: Move) -> Result<State, Violation> {
        match chosen {
            Move::Step(rank, input, is_late) => {
                if let Input::Note(from, note) = input {
                    let queue = &mut state.queues[rank][from.index()];
                    *queue = if note == self.end {
                        EMPTY
                    } else {
                        self.tables.pop(*queue).unwrap().1
                    };
                }
                self.step(&mut state, rank, input, is_late)?;
            }
            Move::Tick(is_long) => {
                for rank in self.ranks() {
                    if self.ages(&state, rank) {
                        self.step(&mut state, rank, Input::Ripen(is_long), false)?;
                    }
                }
            }
            Move::Strike(index) => self.strike(&mut state, index)?,
            Move::Thaw(rank) if self.scenario.flaw == Some(Flaw::NoCatchingUp) => {
                state.clocks[rank] = Clock::Running
            }
            Move::Thaw(rank) => state.clocks[rank] = Clock::CatchingUp,
        }
        for rank in self.ranks() {
            for queue in &mut state.queues[rank] {
                while let Some((note, rest)) = self.tables.pop(*queue)
                    && self.tables.ignores(state.members[rank], note)
                {
                    *queue = rest;
                }
            }
            let is_read = |from: usize| {
                state.queues[rank][from] == EMPTY || state.clocks[from] == Clock::Frozen
            };
            if state.clocks[rank] == Clock::CatchingUp && self.ranks().all(is_read) {
                state.clocks[rank] = Clock::Running;
            }
        }
        Ok(state)
    }

    fn strike(&mut self, state: &mut State, index: usize) -> Result<(), Violation> {
        let before = *state;
        state.struck |= 1 << index;
        for (from, to) in itertools::iproduct!(self.ranks(), self.ranks()) {
            if self.is_broken(state, from, to) && !self.is_broken(&before, from, to) {
                let is_crash = self.scenario.faults[index] == Fault::Crash(from);
                let last = if is_crash { self.exit } else { self.end };
                state.queues[to][from] = self.tables.push(state.queues[to][from], last);
            }
        }
        let (rank, input) = match self.scenario.faults[index] {
            Fault::Error(rank) => (rank, Input::Error),
            Fault::Stall(rank) => (rank, Input::Stall(true)),
            Fault::DataCut(rank, peer) => (rank, Input::DataLinkDown(Rank(peer as u32))),
            Fault::Crash(rank) => {
                state.clocks[rank] = Clock::Running;
                (rank, Input::Crash)
            }
            Fault::Freeze(rank) => {
                state.clocks[rank] = Clock::Frozen;
                return Ok(());
            }
            Fault::Cut(..) => return Ok(()),
        };
        self.step(state, rank, input, false)
    }

    fn step(
        &mut self,
        state: &mut State,
        rank: usize,
        input: Input<Id>,
        is_late: bool,
    ) -> Result<(), Violation> {
        let step = self.tables.step(state.members[rank], input, is_late);
        state.members[rank] = step.member;
        for &(to, note) in &step.sent {
            let from = if note == self.token { to } else { rank };
            if !self.is_broken(state, from, to) {
                state.queues[to][from] = self.tables.push(state.queues[to][from], note);
            }
        }
        let mut failures = step.failures.iter();
        failures.try_for_each(|(failure, is_first_job)| {
            judge_blame(
                &self.struck(state),
                self.scenario.ranks,
                failure,
                *is_first_job,
            )
        })
    }

    fn is_broken(&self, state: &State, from: usize, to: usize) -> bool {
        let link = Fault::Cut(from.min(to), from.max(to));
        let mut faults = self.scenario.faults.iter().enumerate();
        from != to
            && faults.any(|(index, &fault)| {
                state.struck & 1 << index != 0 && (fault == link || fault == Fault::Crash(from))
            })
    }

    fn struck(&self, state: &State) -> Vec<Fault> {
        let faults = self.scenario.faults.iter().enumerate();
        faults
            .filter_map(|(index, &fault)| (state.struck & 1 << index != 0).then_some(fault))
            .collect()
    }

    fn member(&self, state: &State, rank: usize) -> &Member {
        self.tables.members.get(state.members[rank])
    }

    fn ranks(&self) -> std::ops::Range<usize> {
        0..self.scenario.ranks
    }

    pub fn describe(&self, chosen: Move) -> String {
        match chosen {
            Move::Step(rank, input, is_late) => {
                let late = if is_late { ", past its deadline" } else { "" };
                format!("rank {rank}: {:?}{late}", self.tables.spell(input))
            }
            Move::Strike(index) => format!("{:?}", self.scenario.faults[index]),
            Move::Tick(_) | Move::Thaw(_) => format!("{chosen:?}"),
        }
    }
}
