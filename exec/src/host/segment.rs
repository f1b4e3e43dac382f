//! The memory that the ranks of one communicator share on one node.
//!
//! It holds a line of flags per rank, and then a queue for each ordered pair. Pages that are never
//! touched cost nothing, and the file has no name, so it goes with its last process.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering, fence};
use std::time::Duration;

use memmap2::MmapRaw;

use super::message::MessageHeader;
use crate::sync::Registry;
use crate::sys;

const PAGE: usize = 4096;
pub(super) const SLOTS: usize = 127;
pub(super) const INLINE_BYTES: usize = 96;
const BULK_BYTES_MAX: usize = 512 << 10;
pub(super) const CONTROL_BYTES: usize = size_of::<Control>();

/// This process's mappings, by inode. Ranks that are threads share one, since a mapping for each
/// would take address space as the cube of their number.
static MAPPINGS: Registry<u64, MmapRaw> = Registry::new();

/// One rank's view of the segment.
pub(super) struct Segment {
    map: Arc<MmapRaw>,
    ranks: usize,
    /// This rank's number on the node.
    me: usize,
}

#[repr(C, align(128))]
pub(super) struct Flags {
    sleeping: AtomicU32,
    /// Set once the rank's call has failed, after which its buffers may hold anything.
    withdrawn: AtomicU32,
}

/// The start of a queue.
#[repr(C)]
pub(super) struct Control {
    pub consumed: Consumed,
    pub slots: [QueueSlot; SLOTS],
}

/// How far the receiver has got.
#[repr(C, align(128))]
pub(super) struct Consumed {
    pub slots: AtomicU64,
    pub bytes: AtomicU64,
    /// How it would like the next large message.
    pub prefers_direct: AtomicBool,
}

#[repr(C, align(128))]
pub(super) struct QueueSlot {
    /// One more than the slot's position, once it is filled.
    pub stamp: AtomicU64,
    pub header: UnsafeCell<MessageHeader>,
    /// The data if it fits. Else the message's address if its rest is to be read directly, or 0.
    pub inline: UnsafeCell<[u8; INLINE_BYTES]>,
}

impl Segment {
    pub fn create(ranks: usize) -> io::Result<File> {
        let bytes = queue_offset(ranks, ranks * ranks) as u64;
        sys::check_file_size(bytes)?;
        let file = sys::anonymous_file()?;
        file.set_len(bytes)?;
        Ok(file)
    }

    pub fn map(file: &File, ranks: usize, me: usize) -> io::Result<Self> {
        let map = MAPPINGS.get_or(file.metadata()?.ino(), || MmapRaw::map_raw(file))?;
        if map.len() != queue_offset(ranks, ranks * ranks) || me >= ranks {
            return Err(io::Error::other("it has the wrong size"));
        }
        Ok(Self { map, ranks, me })
    }

    /// The room for data in each queue.
    pub fn bulk_bytes(&self) -> usize {
        bulk_bytes(self.ranks)
    }

    /// The addresses of the queues to and from a peer.
    pub fn queues(&self, peer: usize) -> [usize; 2] {
        assert!(peer < self.ranks);
        [self.me * self.ranks + peer, peer * self.ranks + self.me]
            .map(|index| self.map.as_mut_ptr() as usize + queue_offset(self.ranks, index))
    }

    #[inline]
    pub fn flags(&self, rank: usize) -> &Flags {
        assert!(rank < self.ranks);
        // SAFETY: the mapping starts with that many flags, which are atomic and valid when zero.
        unsafe { &*self.map.as_ptr().cast::<Flags>().add(rank) }
    }

    /// Tells peers not to trust what they read from this process from now on.
    pub fn withdraw(&self) {
        self.flags(self.me).withdrawn.store(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
    }

    /// Asks to be woken. Look at the queues once more between this and sleeping.
    pub fn prepare_to_sleep(&self) -> Sleeper<'_> {
        let sleeping = &self.flags(self.me).sleeping;
        sleeping.store(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        Sleeper(sleeping)
    }
}

impl Flags {
    /// Wakes the rank if it sleeps. A fence here would stall every message; without one a wake-up
    /// is very rarely missed, which costs one short sleep.
    #[inline]
    pub fn wake(&self) {
        if self.sleeping.load(Ordering::Relaxed) == 1 {
            self.sleeping.store(0, Ordering::Release);
            sys::wake(&self.sleeping);
        }
    }

    /// Whether what was just read from the rank's own memory may be garbage.
    pub fn has_withdrawn(&self) -> bool {
        fence(Ordering::SeqCst);
        self.withdrawn.load(Ordering::SeqCst) == 1
    }
}

pub(super) struct Sleeper<'a>(&'a AtomicU32);

impl Sleeper<'_> {
    pub fn sleep(self, timeout: Duration) {
        sys::sleep_on(self.0, 1, timeout);
    }
}

impl Drop for Sleeper<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

/// Less on a crowded node, so that an alltoall touches a few megabytes per rank.
fn bulk_bytes(ranks: usize) -> usize {
    (8 * BULK_BYTES_MAX / ranks.next_power_of_two()).clamp(4 * PAGE, BULK_BYTES_MAX)
}

fn queue_offset(ranks: usize, index: usize) -> usize {
    let queue_bytes = CONTROL_BYTES.next_multiple_of(PAGE) + bulk_bytes(ranks);
    (ranks * size_of::<Flags>()).next_multiple_of(PAGE) + index * queue_bytes
}
