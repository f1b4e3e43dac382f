//! Moves messages. Those of one connection leave one after another, as one flow.

use super::event_queue::SimEvent;
use super::log::DependencyId;
use super::state::{ARRIVED, DONE, Engine, POSTED, SimLane, SimMessage};
use crate::expansion::CallPart;
use crate::flat::Instruction;
use crate::{Cause, RunMode};

/// Where ranks are out of step, every message that starts or ends changes the rates of hundreds.
/// Once the solver has given out this many rates, and this many more for each message, it gathers changes.
const EXACT_RATES_MAX: (u64, u64) = (1 << 19, 8);
/// A change then waits for at most this share of the time that its message takes.
const DELAY_SHARE_MAX: f64 = 0.02;

impl Engine<'_> {
    /// A fused kernel sends at once, into its peer's buffer. The executor's rounds need both ends.
    pub(super) fn post(&mut self, lane: &SimLane, part: &CallPart<'_>, instruction: u32) {
        let slot = lane.base + instruction;
        let is_eager = self.options.mode == RunMode::Fused;
        self.slots[slot as usize] |= POSTED;
        let state = |engine: &Self, instruction| engine.slots[(lane.base + instruction) as usize];
        match part.flat.instructions[instruction as usize] {
            Instruction::Send { shape, receive, .. } if !part.travels(shape) => {
                self.complete(slot, lane.after, self.now);
                self.deliver(lane.base + receive, lane.after, self.now);
            }
            Instruction::Send { receive, .. } if is_eager || state(self, receive) & POSTED != 0 => {
                self.send(lane, part, instruction)
            }
            Instruction::Receive { shape, send, .. } => {
                if !is_eager && state(self, send) & (POSTED | DONE) == POSTED {
                    self.send(lane, part, send);
                }
                if !part.travels(shape) || state(self, instruction) & ARRIVED != 0 {
                    self.complete(slot, lane.after, self.now);
                }
            }
            _ => {}
        }
    }

    /// `lane` is that of whichever end lets the message go.
    fn send(&mut self, lane: &SimLane, part: &CallPart<'_>, instruction: u32) {
        let Instruction::Send {
            connection,
            shape,
            receive,
        } = part.flat.instructions[instruction as usize]
        else {
            return;
        };
        let connection = part.first_connection + connection;
        let bytes = part.bytes[shape as usize];
        let network = &mut self.network;
        let id = network.store(SimMessage {
            send: lane.base + instruction,
            receive: lane.base + receive,
            connection,
            behind: None,
            after: lane.after,
            bytes,
            began: self.now,
        });
        let queue = &mut network.queues[connection as usize];
        let path = &network.routes.paths[connection as usize];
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
        self.events.add(queue.alarm, SimEvent::Drain(connection));
    }

    pub(super) fn drain(&mut self, connection: u32, alarm: f64) {
        let (horizon, network) = (self.horizon(), &mut self.network);
        let queue = &mut network.queues[connection as usize];
        let is_due = queue.alarm == alarm && queue.rate > 0.0;
        let Some((id, last)) = queue.ends.filter(|_| is_due) else {
            return;
        };
        if queue.drained > horizon {
            queue.alarm = queue.drained;
            return self.events.add(queue.alarm, SimEvent::Drain(connection));
        }
        let message = &mut network.messages[id as usize];
        message.after = self
            .log
            .extend(message.after, message.send, Cause::Transfer, self.now);
        let (behind, after, began) = (message.behind, message.after, message.began);
        queue.ends = behind.map(|next| (next, last));
        if let Some(next) = behind {
            let next = &mut network.messages[next as usize];
            (next.after, next.began) = (after, self.now);
            let bytes = next.bytes;
            self.begin(connection, bytes);
        } else if network.sharing.remove(connection) {
            self.share_soon(self.now - began);
        }
        self.leave(id);
    }

    /// The last byte of a message has left.
    fn leave(&mut self, id: u32) {
        let message = self.network.messages[id as usize];
        let (send, bytes, began) = (message.send, message.bytes, message.began);
        let path = &self.network.routes.paths[message.connection as usize];
        // A small message carries a flag beside each word, which doubles its time; a large one ends with a fence.
        let arrival = self.now + path.latency + self.costs.fence.min(bytes / path.solo);
        self.events.add(arrival, SimEvent::Arrive(id));
        self.note_message(send, bytes, began..arrival);
        self.complete(send, message.after, began);
    }

    pub(super) fn arrive(&mut self, id: u32) {
        let message = self.network.messages[id as usize];
        self.network.free.push(id);
        let after = self
            .log
            .extend(message.after, message.send, Cause::Latency, self.now);
        self.deliver(message.receive, after, message.began);
    }

    fn deliver(&mut self, receive: u32, after: DependencyId, began: f64) {
        self.slots[receive as usize] |= ARRIVED;
        if self.slots[receive as usize] & POSTED != 0 {
            self.complete(receive, after, began);
        }
    }

    /// A message that takes `duration` has made the rates unfair.
    fn share_soon(&mut self, duration: f64) {
        let network = &mut self.network;
        let due = match network.is_coarse {
            true => self.now + DELAY_SHARE_MAX * duration,
            false => self.now,
        };
        if due < network.share_by {
            network.share_by = due;
            self.events.add(due, SimEvent::Share);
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
                self.events.add(queue.alarm, SimEvent::Drain(connection));
            }
        });
    }
}
