//! Reads a large message straight from the sender's memory, when that is the quicker way.
//!
//! Between cores that share a cache, two copies through a queue beat one copy by the kernel, which
//! must pin every page. Between distant cores they take several times as long. Ranks can be moved
//! at any time, so the receiver times both ways as it goes.
#![allow(unsafe_code)]

use std::io;
use std::time::Instant;

use super::message::{CallParams, HostMessage, IoStatus};
use crate::sys;

/// Below this, the system call costs more than it can save.
pub(super) const DIRECT_BYTES_MIN: usize = 32 << 10;
/// A shorter copy says more about latency than about bandwidth.
const SAMPLE_BYTES_MIN: usize = 4 << 10;
/// One large message in this many goes directly in any case, to keep that timing fresh.
pub(super) const TRIAL_PERIOD: u32 = 64;
/// Small enough to be still in the cache when it is reduced.
const CHUNK_BYTES: usize = 256 << 10;

/// The receiving end, for one peer.
pub(super) struct DirectReader {
    pid: u32,
    /// Where data waits to be reduced in place.
    bounce: Vec<u8>,
    pub queued: CopyTime,
    direct: CopyTime,
}

impl DirectReader {
    pub fn new(pid: u32) -> Self {
        Self {
            pid,
            bounce: Vec::with_capacity(CHUNK_BYTES),
            queued: CopyTime(f32::INFINITY),
            direct: CopyTime(f32::INFINITY),
        }
    }

    /// The queue costs the sender a copy too, but that overlaps, and lets the sender go on.
    pub fn is_quicker(&self) -> bool {
        self.direct.0 < self.queued.0
    }

    /// Reads the next chunk of a message that starts at `address` in the peer.
    ///
    /// # Safety
    /// The message's memory must be valid.
    pub unsafe fn read(
        &mut self,
        address: usize,
        message: &mut HostMessage,
        params: &CallParams,
    ) -> io::Result<IoStatus> {
        let (began, bytes) = (Instant::now(), message.remaining().min(CHUNK_BYTES));
        let target = match message.operand == Some(message.data.address) {
            true => self.bounce.as_mut_ptr(),
            false => message.cursor(),
        };
        // SAFETY: `target` has room for `bytes`, and is equal to or disjoint from the destination.
        let progress = unsafe {
            sys::read_process(self.pid, address + message.moved, target, bytes)?;
            match message.operand {
                Some(_) => message.absorb(target, bytes, params),
                None => message.advance(bytes),
            }
        };
        self.direct.note(began, bytes);
        Ok(progress)
    }
}

/// Nanoseconds per byte, of late.
pub(super) struct CopyTime(f32);

impl CopyTime {
    /// Rises only by steps, since one slow copy may just have been interrupted.
    pub fn note(&mut self, began: Instant, bytes: usize) {
        if bytes >= SAMPLE_BYTES_MIN {
            let time = began.elapsed().as_nanos().max(1) as f32 / bytes as f32;
            self.0 = time.min(1.5 * self.0);
        }
    }
}
