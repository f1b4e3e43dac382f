//! The event loop of one simulation.
//!
//! Each instruction of each part and segment has a *slot*, which says how far it has come. Lanes
//! step through instructions ([`lanes`]), messages queue on connections ([`messages`]), and the
//! connections that have something to send share the links ([`sharing`]).

mod agenda;
mod lanes;
mod messages;
mod report;
mod sharing;
mod trail;

use std::collections::VecDeque;

use quadrille_schedule::Rank;
use quadrille_topo::Costs;
use rustc_hash::FxHashMap;

use crate::expansion::Part;
use crate::{Error, Timer};
use agenda::{Agenda, Happening};
use lanes::{Caller, Lane, Worker};
use messages::Network;
use report::Note;
use trail::{Mark, Trail};

/// What a simulation keeps.
#[derive(Clone, Copy)]
pub(crate) enum Detail<'a> {
    Time,
    Path,
    Events(&'a dyn Fn(Rank) -> bool),
}

pub(crate) struct Engine<'a> {
    timer: &'a Timer<'a>,
    costs: &'a Costs,
    parts: &'a [Part<'a>],
    detail: Detail<'a>,
    now: f64,
    agenda: Agenda,
    /// Flags, and above them one more than the number of the lane whose wait names the slot.
    slots: Vec<u32>,
    /// The lanes that wait for a [`WATCHED`] slot of another lane.
    watchers: FxHashMap<u32, Vec<u32>>,
    lanes: Vec<Lane>,
    ready: VecDeque<u32>,
    callers: Vec<Caller>,
    workers: Vec<Worker>,
    network: Network<'a>,
    trail: Trail,
    notes: Vec<Note>,
    /// When the latest lane ended, and why then.
    finish: (f64, Mark),
}

const POSTED: u32 = 1;
const ARRIVED: u32 = 2;
const DONE: u32 = 4;
const WATCHED: u32 = 8;
const FLAG_BITS: u32 = 4;
const FLAGS: u32 = (1 << FLAG_BITS) - 1;

/// Happenings this close together, relative to the time, differ only by rounding. Taking them as
/// one keeps symmetric ranks in step, so that links are shared out once for all of them.
const SIMULTANEOUS: f64 = 1e-12;

impl<'a> Engine<'a> {
    pub fn new(
        timer: &'a Timer<'a>,
        parts: &'a [Part<'a>],
        slots: usize,
        detail: Detail<'a>,
    ) -> Self {
        let topology = timer.topology;
        let worker = |rank| Worker::new(topology.slowdown(Rank(rank)));
        Self {
            timer,
            costs: topology.costs(),
            parts,
            detail,
            now: 0.0,
            agenda: Agenda::default(),
            slots: vec![0; slots],
            watchers: FxHashMap::default(),
            lanes: Vec::new(),
            ready: VecDeque::new(),
            callers: Vec::new(),
            workers: (0..topology.ranks()).map(worker).collect(),
            network: Network::new(topology, &timer.wiring),
            trail: Trail::new(!matches!(detail, Detail::Time), slots),
            notes: Vec::new(),
            finish: (0.0, Mark::START),
        }
    }

    pub fn run(&mut self) -> Result<(), Error> {
        for segment in 0..self.timer.options.segments {
            for rank in 0..self.timer.topology.ranks() {
                self.start_lanes(0, Rank(rank), segment, None, Mark::START);
            }
        }
        loop {
            self.take_simultaneous();
            self.share_links();
            match self.agenda.next_time() {
                Some(time) => self.now = time,
                None => return self.require_finished(),
            }
        }
    }

    pub fn seconds(&self) -> f64 {
        self.finish.0
    }

    fn horizon(&self) -> f64 {
        self.now * (1.0 + SIMULTANEOUS)
    }

    fn take_simultaneous(&mut self) {
        let horizon = self.horizon();
        loop {
            while let Some(lane) = self.ready.pop_front() {
                self.advance(lane);
            }
            match self.agenda.take_until(horizon) {
                Some((_, Happening::Wake(lane))) => self.advance(lane),
                Some((time, Happening::Drain(connection))) => self.drain(connection, time),
                Some((_, Happening::Arrive(message))) => self.arrive(message),
                Some((_, Happening::Share)) => {}
                None => return,
            }
        }
    }

    /// Marks a slot as done because of `mark`, and wakes those who waited for it. `began` is when
    /// data began to move for it.
    fn complete(&mut self, slot: u32, mark: Mark, began: f64) {
        let state = self.slots[slot as usize];
        self.slots[slot as usize] = state & FLAGS | DONE;
        if let Some(lane) = (state >> FLAG_BITS).checked_sub(1) {
            self.release(lane, mark, began);
        }
        if state & WATCHED != 0 {
            for lane in self.watchers.remove(&slot).unwrap_or_default() {
                self.release(lane, mark, began);
            }
        }
    }
}
