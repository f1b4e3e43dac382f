//! What is due to happen, in order of time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;

#[derive(Clone, Copy)]
pub(super) enum Happening {
    /// The last byte of this connection's first message may have left.
    Drain(u32),
    /// This message arrives.
    Arrive(u32),
    /// This lane goes on.
    Wake(u32),
    /// The links may have to be shared out anew.
    Share,
}

/// Each entry is one number, for speed: the bits of times that are not negative sort as the times do.
#[derive(Default)]
pub(super) struct Agenda(BinaryHeap<Reverse<u128>>);

impl Agenda {
    pub fn add(&mut self, time: f64, happening: Happening) {
        let (kind, index) = match happening {
            Happening::Drain(index) => (0_u128, index),
            Happening::Arrive(index) => (1, index),
            Happening::Wake(index) => (2, index),
            Happening::Share => (3, 0),
        };
        let entry = u128::from(time.to_bits()) << 64 | kind << 32 | u128::from(index);
        self.0.push(Reverse(entry));
    }

    pub fn next_time(&self) -> Option<f64> {
        self.0.peek().map(|&Reverse(entry)| time_of(entry))
    }

    pub fn take_until(&mut self, horizon: f64) -> Option<(f64, Happening)> {
        let first = self.0.peek_mut()?;
        if time_of(first.0) > horizon {
            return None;
        }
        let Reverse(entry) = PeekMut::pop(first);
        let happening = match (entry >> 32) as u32 {
            0 => Happening::Drain(entry as u32),
            1 => Happening::Arrive(entry as u32),
            2 => Happening::Wake(entry as u32),
            _ => Happening::Share,
        };
        Some((time_of(entry), happening))
    }
}

fn time_of(entry: u128) -> f64 {
    f64::from_bits((entry >> 64) as u64)
}
