//! Messages, matched first in, first out as their ends are posted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use quadrille_schedule::{ContextId, OpRef, Rank};

use super::crew::Signal;
use super::memory::Region;

/// A context, a sender and a receiver.
pub(super) type Route = (ContextId, Rank, Rank);

#[derive(Default)]
pub(super) struct Queues(Mutex<BTreeMap<Route, Queue>>);

/// Ends that wait for their other end.
#[derive(Default)]
struct Queue {
    sends: VecDeque<End>,
    receives: VecDeque<End>,
}

pub(super) struct End {
    pub at: OpRef,
    pub data: Region,
    /// What a receive adds to the message.
    pub with: Option<Region>,
    pub delivered: Signal,
}

impl Queues {
    /// Posts one end. If the other is there, returns the send and the receive.
    pub fn post(&self, route: Route, sends: bool, end: End) -> Option<(End, End)> {
        let mut queues = self.0.lock().unwrap();
        let queue = queues.entry(route).or_default();
        match sends {
            true => queue.sends.push_back(end),
            false => queue.receives.push_back(end),
        }
        if queue.sends.is_empty() || queue.receives.is_empty() {
            return None;
        }
        queue.sends.pop_front().zip(queue.receives.pop_front())
    }

    /// If the route holds `depth` messages, the delivery that makes room for another.
    pub fn room(&self, route: Route, depth: u32) -> Option<Signal> {
        let queues = self.0.lock().unwrap();
        let sends = &queues.get(&route)?.sends;
        let oldest = sends.get(sends.len().checked_sub(depth as usize)?)?;
        Some(oldest.delivered.clone())
    }

    /// The first send on each route that nobody has received.
    pub fn undelivered(&self) -> Vec<OpRef> {
        let queues = self.0.lock().unwrap();
        let firsts = queues.values().filter_map(|queue| queue.sends.front());
        firsts.map(|send| send.at).collect()
    }
}
