//! Messages, matched first in, first out as their ends are posted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use quadrille_schedule::{ContextId, OpRef, Rank};

use super::crew::Signal;
use super::frame::Frame;
use super::memory::Region;
use super::symptoms;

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

impl Frame {
    pub fn send(self: &Arc<Self>, route: Route, send: End) {
        self.post(route, |queue| queue.sends.push_back(send));
    }

    pub fn receive(self: &Arc<Self>, route: Route, receive: End) {
        self.post(route, |queue| queue.receives.push_back(receive));
    }

    /// Whichever end comes second moves the data.
    fn post(self: &Arc<Self>, route: Route, push: impl FnOnce(&mut Queue)) {
        let mut queues = self.queues.0.lock().unwrap();
        let queue = queues.entry(route).or_default();
        push(queue);
        if queue.sends.is_empty() || queue.receives.is_empty() {
            return;
        }
        let ends = queue.sends.pop_front().zip(queue.receives.pop_front());
        drop(queues);
        let (send, receive) = ends.expect("both were just seen");
        match receive.data.store(&send.data, receive.with.as_ref()) {
            Ok(()) => [send, receive]
                .iter()
                .for_each(|end| self.crew.raise(&end.delivered)),
            Err(len) if len != send.data.len() => {
                let lens = [len, receive.data.len()];
                (self.crew).report(symptoms::unequal_operands(&self.place(receive.at), lens));
            }
            Err(_) => {
                let ends = [send, receive].map(|end| (self.place(end.at), end.data.len()));
                self.crew.report(symptoms::unequal_ends(&ends));
            }
        }
    }
}

impl Queues {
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
