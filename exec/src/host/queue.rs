//! Messages through shared memory, with one writer and one reader to a queue.
//!
//! A queue is a ring of slots and a ring of bulk bytes. A small message is stored in its slot, in the
//! cache line that the receiver polls. A larger one goes through the bulk ring in fragments, so that
//! both ranks copy at once. For the largest, the receiver may read the sender's memory directly.
#![allow(unsafe_code)]

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use super::direct::{DIRECT_BYTES_MIN, DirectReader, TRIAL_PERIOD};
use super::message::{CallParams, HostMessage, IoStatus, LinkError};
use super::segment::{CONTROL_BYTES, Control, INLINE_BYTES, SLOTS, Segment};

/// Short fragments get the receiver going early, and long ones cost less to hand over.
const FRAGMENT_BYTES_MIN: usize = 16 << 10;
const FRAGMENT_BYTES_MAX: usize = 64 << 10;
const LINE_BYTES: usize = 64;
const _: () = assert!(FRAGMENT_BYTES_MIN < DIRECT_BYTES_MIN);

/// The slots and bulk bytes that have ever gone by.
#[derive(Clone, Copy, Default)]
struct QueueOffset {
    slots: u64,
    bytes: u64,
}

/// This rank's ends of the two queues that it shares with one peer.
pub(super) struct QueuePair {
    segment: Arc<Segment>,
    /// The peer's number on the node.
    peer: usize,
    outgoing: usize,
    incoming: usize,
    bulk_bytes: usize,
    written: QueueOffset,
    /// What the peer had consumed when last looked at; looking costs a cache miss.
    acknowledged: QueueOffset,
    read: QueueOffset,
    /// What the peer has been told of `read`; telling costs a cache miss too.
    published: QueueOffset,
    /// Present if the ranks may read each other's memory.
    reader: Option<DirectReader>,
    large_messages_sent: u32,
    /// Whether the peer is reading the current message directly.
    is_being_read: bool,
}

impl QueuePair {
    pub fn new(segment: Arc<Segment>, peer: usize, pid: Option<u32>) -> Self {
        let [outgoing, incoming] = segment.queues(peer);
        Self {
            bulk_bytes: segment.bulk_bytes(),
            segment,
            peer,
            outgoing,
            incoming,
            written: QueueOffset::default(),
            acknowledged: QueueOffset::default(),
            read: QueueOffset::default(),
            published: QueueOffset::default(),
            reader: pid.map(DirectReader::new),
            large_messages_sent: 0,
            is_being_read: false,
        }
    }

    /// # Safety
    /// The message's memory must be valid until it is done, or until this rank has withdrawn.
    #[inline]
    pub unsafe fn send(&mut self, message: &mut HostMessage, params: &CallParams) -> IoStatus {
        if self.is_being_read {
            self.poll_consumed();
            self.is_being_read = self.acknowledged.slots != self.written.slots;
            return if self.is_being_read {
                IoStatus::Blocked
            } else {
                IoStatus::Done
            };
        }
        let control = control(self.outgoing);
        let large = self.is_start_of_large(message);
        let direct = large
            && (self.large_messages_sent.is_multiple_of(TRIAL_PERIOD)
                || control.consumed.prefers_direct.load(Ordering::Relaxed));
        let mut next = self.written;
        let bulk = self.fragment(message, direct, &mut next);
        if !self.has_room(next) {
            self.poll_consumed();
            if !self.has_room(next) {
                return IoStatus::Blocked;
            }
        }
        let slot = &control.slots[self.written.slots as usize % SLOTS];
        let inline = slot.inline.get().cast::<u8>();
        let (into, bytes) = match bulk {
            Some((offset, bytes)) => ((self.outgoing + offset) as *mut u8, bytes),
            None => (inline, message.data.bytes),
        };
        // SAFETY: the receiver has finished with the slot and the bulk bytes, and looks at neither
        // before it sees the stamp.
        unsafe {
            if bytes > 0 {
                into.copy_from_nonoverlapping(message.cursor(), bytes);
            }
            if bulk.is_some() {
                inline
                    .cast::<usize>()
                    .write(if direct { message.data.address } else { 0 });
            }
            slot.header.get().write(message.header(params));
        }
        slot.stamp.store(next.slots, Ordering::Release);
        self.segment.flags(self.peer).wake();
        self.written = next;
        self.is_being_read = direct;
        self.large_messages_sent = self.large_messages_sent.wrapping_add(large.into());
        message.advance(bytes)
    }

    /// # Safety
    /// The message's memory must be valid.
    #[inline]
    pub unsafe fn receive(
        &mut self,
        message: &mut HostMessage,
        params: &CallParams,
    ) -> Result<IoStatus, LinkError> {
        let control = control(self.incoming);
        let slot = &control.slots[self.read.slots as usize % SLOTS];
        if slot.stamp.load(Ordering::Acquire) != self.read.slots + 1 {
            return Ok(IoStatus::Blocked);
        }
        let inline = slot.inline.get().cast::<u8>();
        // SAFETY: the stamp shows that the sender has filled the slot and its bulk bytes, and it
        // leaves them alone until they are consumed. The header shows that the lengths agree.
        let (progress, next) = unsafe {
            message.open(slot.header.get().read(), params)?;
            let remote = match message.data.bytes {
                ..=INLINE_BYTES => 0,
                _ => inline.cast::<usize>().read(),
            };
            let mut next = self.read;
            let progress = match self.fragment(message, remote != 0, &mut next) {
                None => message.absorb(inline, message.data.bytes, params),
                Some(_) if remote != 0 && message.moved > 0 => {
                    self.read_directly(remote, message, params)?
                }
                Some((offset, bytes)) => {
                    let began = self.is_start_of_large(message).then(Instant::now);
                    let progress = message.absorb((self.incoming + offset) as _, bytes, params);
                    if let (Some(began), Some(reader)) = (began, &mut self.reader) {
                        reader.queued.note(began, bytes);
                    }
                    progress
                }
            };
            if remote != 0 && progress != IoStatus::Done {
                return Ok(progress);
            }
            (progress, next)
        };
        self.read = next;
        // No fragment takes more than a quarter, so holding back another quarter blocks nobody.
        if message.data.bytes >= DIRECT_BYTES_MIN
            || next.slots - self.published.slots >= SLOTS as u64 / 4
            || next.bytes - self.published.bytes >= self.bulk_bytes as u64 / 4
        {
            self.publish();
        }
        Ok(progress)
    }

    fn publish(&mut self) {
        let consumed = &control(self.incoming).consumed;
        let quicker = self.reader.as_ref().is_some_and(DirectReader::is_quicker);
        consumed.prefers_direct.store(quicker, Ordering::Relaxed);
        consumed.bytes.store(self.read.bytes, Ordering::Release);
        consumed.slots.store(self.read.slots, Ordering::Release);
        self.published = self.read;
        self.segment.flags(self.peer).wake();
    }

    /// # Safety
    /// The message's memory must be valid.
    unsafe fn read_directly(
        &mut self,
        address: usize,
        message: &mut HostMessage,
        params: &CallParams,
    ) -> Result<IoStatus, LinkError> {
        let reader = self.reader.as_mut().ok_or(LinkError::Broken)?;
        // SAFETY: the caller's promise.
        match unsafe { reader.read(address, message, params) } {
            Ok(progress) if !self.segment.flags(self.peer).has_withdrawn() => Ok(progress),
            _ => Err(LinkError::Broken),
        }
    }

    #[inline]
    fn is_start_of_large(&self, message: &HostMessage) -> bool {
        message.data.bytes >= DIRECT_BYTES_MIN && message.moved == 0 && self.reader.is_some()
    }

    /// Moves `position` past the message's next slot. Returns the offset in the queue and the
    /// length of that slot's bulk bytes, if it has any.
    #[inline]
    fn fragment(
        &self,
        message: &HostMessage,
        direct: bool,
        position: &mut QueueOffset,
    ) -> Option<(usize, usize)> {
        position.slots += 1;
        if message.data.bytes <= INLINE_BYTES {
            return None;
        }
        let start = position.bytes as usize & (self.bulk_bytes - 1);
        // A direct message starts in the queue too, which keeps the timing of both ways fresh.
        // Its slot is looked at until the last read, so its length must not depend on what remains.
        let wanted = match direct {
            true => FRAGMENT_BYTES_MIN,
            false => (message.data.bytes.next_power_of_two() / 8)
                .clamp(FRAGMENT_BYTES_MIN, FRAGMENT_BYTES_MAX)
                .min(message.remaining()),
        };
        let bytes = wanted.min(self.bulk_bytes / 4).min(self.bulk_bytes - start);
        position.bytes += bytes.next_multiple_of(LINE_BYTES) as u64;
        Some((CONTROL_BYTES + start, bytes))
    }

    #[inline]
    fn has_room(&self, end: QueueOffset) -> bool {
        end.slots - self.acknowledged.slots <= SLOTS as u64
            && end.bytes - self.acknowledged.bytes <= self.bulk_bytes as u64
    }

    fn poll_consumed(&mut self) {
        let consumed = &control(self.outgoing).consumed;
        self.acknowledged = QueueOffset {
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
