//! Moves messages. Those of one connection leave one after another, as one flow.

use quadrille_topo::Topology;

use super::agenda::Happening;
use super::lanes::Lane;
use super::sharing::Sharing;
use super::trail::Mark;
use super::{ARRIVED, DONE, Engine, POSTED};
use crate::expansion::Part;
use crate::template::Instruction;
use crate::wiring::Wiring;
use crate::{Cause, Mode};

/// Where ranks are out of step, every message that starts or ends changes the rates of hundreds.
/// Once the solver has given out this many rates, and this many more for each message, it gathers changes.
const EXACT_RATES_MAX: (u64, u64) = (1 << 19, 8);
/// A change then waits for at most this share of the time that its message takes.
const PATIENCE: f64 = 0.02;

pub(super) struct Network<'a> {
    wiring: &'a Wiring,
    sharing: Sharing<'a>,
    queues: Vec<Queue>,
    /// Those on their way, and free places.
    messages: Vec<Message>,
    free: Vec<u32>,
    /// When the rates must be made fair again at the latest.
    share_by: f64,
    /// Whether that may be later than they stop being fair.
    pub is_coarse: bool,
    pub sent: u64,
}

#[derive(Clone, Copy, Default)]
struct Queue {
    /// The message that is leaving, and the last that waits.
    ends: Option<(u32, u32)>,
    /// 0 while it has no share of the links.
    rate: f64,
    /// When the first message will have left, at that rate.
    drained: f64,
    /// The time of the one entry in the agenda that counts, which is never later.
    alarm: f64,
    bytes: f64,
}

#[derive(Clone, Copy)]
struct Message {
    send: u32,
    receive: u32,
    connection: u32,
    behind: Option<u32>,
    mark: Mark,
    bytes: f64,
    began: f64,
}

impl<'a> Network<'a> {
    pub fn new(topology: &Topology, wiring: &'a Wiring) -> Self {
        Self {
            wiring,
            sharing: Sharing::new(topology, wiring),
            queues: vec![Queue::default(); wiring.paths.len()],
            messages: Vec::new(),
            free: Vec::new(),
            share_by: f64::INFINITY,
            is_coarse: false,
            sent: 0,
        }
    }

    pub fn link_bytes(&self, topology: &Topology) -> Vec<f64> {
        self.wiring
            .loads(topology, self.queues.iter().map(|queue| queue.bytes))
    }

    fn store(&mut self, message: Message) -> u32 {
        self.sent += 1;
        let Some(id) = self.free.pop() else {
            self.messages.push(message);
            return self.messages.len() as u32 - 1;
        };
        self.messages[id as usize] = message;
        id
    }
}

impl Engine<'_> {
    /// A fused kernel sends at once, into its peer's buffer. The executor's rounds need both ends.
    pub(super) fn post(&mut self, lane: &Lane, part: &Part<'_>, instruction: u32) {
        let (slot, is_eager) = (
            lane.base + instruction,
            self.timer.options.mode == Mode::Fused,
        );
        self.slots[slot as usize] |= POSTED;
        let state = |engine: &Self, instruction| engine.slots[(lane.base + instruction) as usize];
        match part.template.instructions[instruction as usize] {
            Instruction::Send { shape, receive, .. } if !part.travels(shape) => {
                self.complete(slot, lane.mark, self.now);
                self.deliver(lane.base + receive, lane.mark, self.now);
            }
            Instruction::Send { receive, .. } if is_eager || state(self, receive) & POSTED != 0 => {
                self.send(lane, part, instruction)
            }
            Instruction::Receive { shape, send, .. } => {
                if !is_eager && state(self, send) & (POSTED | DONE) == POSTED {
                    self.send(lane, part, send);
                }
                if !part.travels(shape) || state(self, instruction) & ARRIVED != 0 {
                    self.complete(slot, lane.mark, self.now);
                }
            }
            _ => {}
        }
    }

    /// `lane` is that of whichever end lets the message go.
    fn send(&mut self, lane: &Lane, part: &Part<'_>, instruction: u32) {
        let Instruction::Send {
            connection,
            shape,
            receive,
        } = part.template.instructions[instruction as usize]
        else {
            return;
        };
        let (connection, bytes) = (
            part.first_connection + connection,
            part.bytes[shape as usize],
        );
        let network = &mut self.network;
        let id = network.store(Message {
            send: lane.base + instruction,
            receive: lane.base + receive,
            connection,
            behind: None,
            mark: lane.mark,
            bytes,
            began: self.now,
        });
        let (queue, path) = (
            &mut network.queues[connection as usize],
            &network.wiring.paths[connection as usize],
        );
        queue.bytes += bytes;
        match &mut queue.ends {
            Some((_, last)) => {
                network.messages[std::mem::replace(last, id) as usize].behind = Some(id)
            }
            None if bytes == 0.0 => self.leave(id),
            None => {
                let (rate, is_fair) = match path.contested_hops().is_empty() {
                    true => (path.solo, true),
                    false => network.sharing.add(connection, network.is_coarse),
                };
                (queue.ends, queue.rate) = (Some((id, id)), rate);
                if rate > 0.0 {
                    self.begin(connection, bytes);
                }
                if !is_fair {
                    self.share_soon(bytes / self.network.sharing.even_share(connection));
                }
            }
        }
    }

    /// A connection's first message starts to leave, at the rate that the connection has.
    fn begin(&mut self, connection: u32, bytes: f64) {
        let queue = &mut self.network.queues[connection as usize];
        queue.drained = self.now + bytes / queue.rate;
        queue.alarm = queue.drained;
        self.agenda.add(queue.alarm, Happening::Drain(connection));
    }

    pub(super) fn drain(&mut self, connection: u32, alarm: f64) {
        let (horizon, network) = (self.horizon(), &mut self.network);
        let queue = &mut network.queues[connection as usize];
        let Some((id, last)) = queue
            .ends
            .filter(|_| queue.alarm == alarm && queue.rate > 0.0)
        else {
            return;
        };
        if queue.drained > horizon {
            queue.alarm = queue.drained;
            return self.agenda.add(queue.alarm, Happening::Drain(connection));
        }
        let message = &mut network.messages[id as usize];
        message.mark = self
            .trail
            .extend(message.mark, message.send, Cause::Transfer, self.now);
        let Message {
            behind,
            mark,
            began,
            ..
        } = *message;
        queue.ends = behind.map(|next| (next, last));
        if let Some(next) = behind {
            let next = &mut network.messages[next as usize];
            (next.mark, next.began) = (mark, self.now);
            let bytes = next.bytes;
            self.begin(connection, bytes);
        } else if network.sharing.remove(connection) {
            self.share_soon(self.now - began);
        }
        self.leave(id);
    }

    /// The last byte of a message has left.
    fn leave(&mut self, id: u32) {
        let Message {
            send,
            connection,
            mark,
            bytes,
            began,
            ..
        } = self.network.messages[id as usize];
        let path = &self.network.wiring.paths[connection as usize];
        // A small message carries a flag beside each word, which doubles its time; a large one ends with a fence.
        let arrival = self.now + path.latency + self.costs.fence.min(bytes / path.solo);
        self.agenda.add(arrival, Happening::Arrive(id));
        self.note_message(send, bytes, began..arrival);
        self.complete(send, mark, began);
    }

    pub(super) fn arrive(&mut self, id: u32) {
        let Message {
            send,
            receive,
            mark,
            began,
            ..
        } = self.network.messages[id as usize];
        self.network.free.push(id);
        let mark = self.trail.extend(mark, send, Cause::Latency, self.now);
        self.deliver(receive, mark, began);
    }

    fn deliver(&mut self, receive: u32, mark: Mark, began: f64) {
        self.slots[receive as usize] |= ARRIVED;
        if self.slots[receive as usize] & POSTED != 0 {
            self.complete(receive, mark, began);
        }
    }

    /// A message that takes `duration` has made the rates unfair.
    fn share_soon(&mut self, duration: f64) {
        let network = &mut self.network;
        let due = match network.is_coarse {
            true => self.now + PATIENCE * duration,
            false => self.now,
        };
        if due < network.share_by {
            network.share_by = due;
            self.agenda.add(due, Happening::Share);
        }
    }

    pub(super) fn share_links(&mut self) {
        let (now, horizon, network) = (self.now, self.horizon(), &mut self.network);
        if network.share_by > horizon {
            return;
        }
        network.share_by = f64::INFINITY;
        let (at_first, for_each) = EXACT_RATES_MAX;
        network.is_coarse |= network.sharing.rates_given() > at_first + for_each * network.sent;
        network.sharing.settle(|connection, rate| {
            let queue = &mut network.queues[connection as usize];
            let left = match queue.ends {
                Some((first, _)) if queue.rate == 0.0 => {
                    queue.alarm = f64::INFINITY;
                    network.messages[first as usize].bytes
                }
                _ => (queue.drained - now) * queue.rate,
            };
            (queue.rate, queue.drained) = (rate, now + left / rate);
            // A flow that slowed down keeps its alarm, and sets a later one when that goes off.
            if queue.drained < queue.alarm {
                queue.alarm = queue.drained;
                self.agenda.add(queue.alarm, Happening::Drain(connection));
            }
        });
    }
}
