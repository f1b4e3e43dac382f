//! Messages, matched first in, first out as their ends are posted.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Mutex;

use quadrille_schedule::{CommId, OpRef, Rank};

use super::memory::SharedSlice;
use super::threads::Signal;

/// A context, a sender and a receiver.
pub(super) type QueueKey = (CommId, Rank, Rank);

#[derive(Default)]
pub(super) struct Queues(Mutex<BTreeMap<QueueKey, UnmatchedEnds>>);

/// Ends that wait for their other end.
#[derive(Default)]
struct UnmatchedEnds {
    sends: VecDeque<PostedEnd>,
    receives: VecDeque<PostedEnd>,
}

pub(super) struct PostedEnd {
    pub at: OpRef,
    pub data: SharedSlice,
    /// What a receive adds to the message.
    pub with: Option<SharedSlice>,
    pub delivered: Signal,
}

impl Queues {
    /// Posts one end. If the other is there, returns the send and the receive.
    pub fn post(
        &self,
        key: QueueKey,
        sends: bool,
        end: PostedEnd,
    ) -> Option<(PostedEnd, PostedEnd)> {
        let mut queues = self.0.lock().unwrap();
        let queue = queues.entry(key).or_default();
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
    pub fn room(&self, key: QueueKey, depth: u32) -> Option<Signal> {
        let queues = self.0.lock().unwrap();
        let sends = &queues.get(&key)?.sends;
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
