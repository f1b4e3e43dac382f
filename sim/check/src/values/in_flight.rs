//! What one rank's sends carry until they are received.

use std::collections::VecDeque;

use super::memory::Data;

/// Messages by the index of their send. They are mostly received in that order, but need not be.
#[derive(Clone, Default)]
pub(super) struct InFlight(VecDeque<(u32, Option<Data>)>);

impl InFlight {
    pub fn put(&mut self, send: u32, data: Data) {
        match self.0.back() {
            // Another lane has sent since.
            Some(&(last, _)) if last > send => self.0.insert(self.place(send), (send, Some(data))),
            _ => self.0.push_back((send, Some(data))),
        }
    }

    pub fn take(&mut self, send: u32) -> Option<Data> {
        let place = if self.0.front()?.0 == send {
            0
        } else {
            self.place(send)
        };
        let (_, slot) = self.0.get_mut(place).filter(|(index, _)| *index == send)?;
        let data = slot.take();
        while self.0.front().is_some_and(|(_, data)| data.is_none()) {
            self.0.pop_front();
        }
        data
    }

    fn place(&self, send: u32) -> usize {
        self.0.partition_point(|&(index, _)| index < send)
    }
}
