//! Messages through shared memory, with one writer and one reader to a queue.
//!
//! A queue is a ring of slots and a ring of bulk bytes. A small message rides in its slot, in the
//! cache line that the receiver polls. A larger one goes through the bulk ring in fragments, so that
//! both ranks copy at once. For the largest, the receiver may read the sender's memory directly.
//! Both ends work out the way from the length, so a slot says only which message it belongs to.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::message::{Fault, Header, Message, Progress, Terms};
use super::segment::Segment;
use crate::sys;

const SLOTS: usize = 127;
const INLINE_BYTES: usize = 96;
const LINE_BYTES: usize = 64;
pub(super) const BULK_BYTES_MAX: usize = 512 << 10;
pub(super) const CONTROL_BYTES: usize = size_of::<Control>();

fn tune(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().unwrap())
}

#[repr(C)]
struct Control {
    consumed: Consumed,
    slots: [Slot; SLOTS],
}

/// How far the receiver has got, as a [`Position`].
#[repr(C, align(128))]
struct Consumed {
    slots: AtomicU64,
    bytes: AtomicU64,
}

#[repr(C, align(128))]
struct Slot {
    /// One more than the slot's position, once it is filled.
    stamp: AtomicU64,
    header: UnsafeCell<Header>,
    /// The data, or for a direct read its address.
    inline: UnsafeCell<[u8; INLINE_BYTES]>,
}

/// The slots and bulk bytes that have ever gone by.
#[derive(Clone, Copy, Default)]
struct Position {
    slots: u64,
    bytes: u64,
}

/// This rank's ends of the two queues that it shares with one peer.
pub(super) struct QueuePair {
    segment: Arc<Segment>,
    /// The peer's number on the node.
    peer: usize,
    /// The peer's process, if ranks may read each other's memory.
    pid: Option<u32>,
    outgoing: usize,
    incoming: usize,
    bulk_bytes: usize,
    fragment_bytes: usize,
    direct_bytes: usize,
    direct_chunk: usize,
    written: Position,
    /// What the peer had consumed when last looked at; looking costs a cache miss.
    acknowledged: Position,
    read: Position,
    /// Where directly read data waits to be reduced in place.
    bounce: Vec<u8>,
}

impl QueuePair {
    pub fn new(segment: Arc<Segment>, peer: usize, pid: Option<u32>) -> Self {
        let [outgoing, incoming] = segment.queues(peer);
        Self {
            bulk_bytes: tune("QB", segment.bulk_bytes()),
            fragment_bytes: tune("QF", 32 << 10).min(segment.bulk_bytes() / 4),
            direct_bytes: tune("QD", 256 << 10),
            direct_chunk: tune("QC", 256 << 10),
            segment,
            peer,
            pid,
            outgoing,
            incoming,
            written: Position::default(),
            acknowledged: Position::default(),
            read: Position::default(),
            bounce: Vec::new(),
        }
    }

    /// # Safety
    /// The message's memory must be valid until it is done, or until this rank has withdrawn.
    #[inline]
    pub unsafe fn send(&mut self, message: &mut Message, terms: &Terms) -> Progress {
        let direct = self.direct(message).is_some();
        if direct && message.opened {
            self.look_back();
            let taken = self.acknowledged.slots == self.written.slots;
            return if taken {
                Progress::Done
            } else {
                Progress::Blocked
            };
        }
        let mut next = self.written;
        let bulk = (!direct)
            .then(|| self.fragment(message, &mut next))
            .flatten();
        next.slots += 1;
        if !self.has_room(next) {
            self.look_back();
            if !self.has_room(next) {
                return Progress::Blocked;
            }
        }
        let slot = &control(self.outgoing).slots[self.written.slots as usize % SLOTS];
        let inline = slot.inline.get().cast::<u8>();
        let (into, bytes) = match bulk {
            Some((offset, bytes)) => ((self.outgoing + offset) as *mut u8, bytes),
            None => (inline, if direct { 0 } else { message.data.bytes }),
        };
        // SAFETY: the receiver has finished with the slot and the bulk bytes, and looks at neither
        // before it sees the stamp.
        unsafe {
            if direct {
                inline.cast::<usize>().write(message.data.address);
            } else if bytes > 0 {
                into.copy_from_nonoverlapping(message.cursor(), bytes);
            }
            slot.header.get().write(message.header(terms));
        }
        slot.stamp.store(next.slots, Ordering::Release);
        self.segment.flags(self.peer).wake();
        self.written = next;
        message.opened = true;
        message.advance(bytes)
    }

    /// # Safety
    /// The message's memory must be valid.
    #[inline]
    pub unsafe fn receive(
        &mut self,
        message: &mut Message,
        terms: &Terms,
    ) -> Result<Progress, Fault> {
        let control = control(self.incoming);
        let slot = &control.slots[self.read.slots as usize % SLOTS];
        if slot.stamp.load(Ordering::Acquire) != self.read.slots + 1 {
            return Ok(Progress::Blocked);
        }
        let inline = slot.inline.get().cast::<u8>();
        let mut next = self.read;
        // SAFETY: the stamp shows that the sender has filled the slot and its bulk bytes, and it
        // leaves them alone until they are consumed. The header shows that the lengths agree.
        let progress = unsafe {
            message.open(slot.header.get().read(), terms)?;
            if let Some(pid) = self.direct(message) {
                match self.read_directly(pid, inline.cast::<usize>().read(), message, terms)? {
                    Progress::Done => Progress::Done,
                    partly => return Ok(partly),
                }
            } else if let Some((offset, bytes)) = self.fragment(message, &mut next) {
                message.absorb((self.incoming + offset) as *const u8, bytes, terms)
            } else {
                message.absorb(inline, message.data.bytes, terms)
            }
        };
        next.slots += 1;
        self.read = next;
        control.consumed.bytes.store(next.bytes, Ordering::Release);
        control.consumed.slots.store(next.slots, Ordering::Release);
        self.segment.flags(self.peer).wake();
        Ok(progress)
    }

    /// # Safety
    /// The message's memory must be valid.
    unsafe fn read_directly(
        &mut self,
        pid: u32,
        address: usize,
        message: &mut Message,
        terms: &Terms,
    ) -> Result<Progress, Fault> {
        let bytes = message.remaining().min(self.direct_chunk);
        let landing = match message.operand == Some(message.data.address) {
            true => {
                self.bounce.resize(self.direct_chunk, 0);
                self.bounce.as_mut_ptr()
            }
            false => message.cursor(),
        };
        // SAFETY: `landing` has room for `bytes`, and is equal to or disjoint from the destination.
        unsafe {
            let read = sys::read_process(pid, address + message.moved, landing, bytes);
            if read.is_err() || self.segment.flags(self.peer).has_withdrawn() {
                return Err(Fault::Broken);
            }
            Ok(match message.operand {
                Some(_) => message.absorb(landing, bytes, terms),
                None => message.advance(bytes),
            })
        }
    }

    /// The process to read from, if the message goes that way.
    #[inline]
    fn direct(&self, message: &Message) -> Option<u32> {
        self.pid.filter(|_| message.data.bytes >= self.direct_bytes)
    }

    /// The offset in the queue and the length of the message's next fragment, unless it fits a slot.
    #[inline]
    fn fragment(&self, message: &Message, position: &mut Position) -> Option<(usize, usize)> {
        if message.data.bytes <= INLINE_BYTES {
            return None;
        }
        let start = position.bytes as usize & (self.bulk_bytes - 1);
        let bytes = (message.remaining())
            .min(self.fragment_bytes)
            .min(self.bulk_bytes - start);
        position.bytes += bytes.next_multiple_of(LINE_BYTES) as u64;
        Some((CONTROL_BYTES + start, bytes))
    }

    #[inline]
    fn has_room(&self, end: Position) -> bool {
        end.slots - self.acknowledged.slots <= SLOTS as u64
            && end.bytes - self.acknowledged.bytes <= self.bulk_bytes as u64
    }

    fn look_back(&mut self) {
        let consumed = &control(self.outgoing).consumed;
        self.acknowledged = Position {
            slots: consumed.slots.load(Ordering::Acquire),
            bytes: consumed.bytes.load(Ordering::Acquire),
        };
    }
}

/// The head of one of a pair's queues, which must not be used once the pair is dropped.
#[inline]
fn control<'a>(queue: usize) -> &'a Control {
    // SAFETY: the pair keeps the segment mapped, and all of `Control` may be shared and is valid when zero.
    unsafe { &*(queue as *const Control) }
}
