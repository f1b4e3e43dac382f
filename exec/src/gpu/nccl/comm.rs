//! One non-blocking NCCL communicator, and the ways in which it ends.

#![allow(unsafe_code)]

use std::ffi::{c_char, c_int};
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cudarc::nccl::sys::{ncclComm, ncclComm_t, ncclDataType_t, ncclResult_t, ncclUniqueId};

use super::api::{Functions, Nccl, explain, non_blocking};
use crate::control::CallWaiter;
use crate::gpu::device::GpuContext;
use crate::gpu::library::{ApiResult, Code};
use crate::gpu::stream::Stream;
use crate::span::MemSpan;
use crate::sync::spawn;
use crate::{Error, Result};

const IN_PROGRESS: c_int = ncclResult_t::ncclInProgress as c_int;

/// How long a group is polled without sleeping. A waiter sleeps longer as its call ages, which in a
/// call of many rounds would hold up every later one.
const EAGER: Duration = Duration::from_millis(1);

/// It must end in [`NcclComm::abort`] or [`NcclComm::destroy`].
pub struct NcclComm {
    pub nccl: &'static Functions,
    /// NCCL writes a child's handle from a thread of its own, so the place must not move.
    slot: Arc<AtomicPtr<ncclComm>>,
    /// The parent's slot, until the split that makes this communicator has ended.
    parent_slot: Option<Arc<AtomicPtr<ncclComm>>>,
}

impl NcclComm {
    /// A place for a communicator, so that one whose creation fails can still be aborted.
    pub fn empty(nccl: &'static Nccl) -> Self {
        Self {
            nccl: &nccl.functions,
            slot: Arc::default(),
            parent_slot: None,
        }
    }

    pub fn raw(&self) -> ncclComm_t {
        self.slot.load(Ordering::Acquire)
    }

    /// Joins the communicator with this id, on the current device.
    pub fn init(
        &self,
        id: [u8; 128],
        rank: u32,
        size: usize,
        waiter: &mut CallWaiter,
    ) -> Result<()> {
        let id = ncclUniqueId {
            internal: id.map(|byte| c_char::from_ne_bytes([byte])),
        };
        let (slot, rank, size) = (self.slot.as_ptr(), rank as c_int, size as c_int);
        let (nccl, config) = (self.nccl, &mut non_blocking());
        // SAFETY: the slot outlives the communicator, and NCCL copies the configuration.
        let started = unsafe { nccl.ncclCommInitRankConfig(slot, size, id, rank, config) };
        self.finish("ncclCommInitRankConfig", started, waiter)
    }

    /// Makes `child`, which stays empty without a colour. Nothing may be in flight on `self`.
    pub fn split(
        &self,
        child: &mut Self,
        color: Option<i32>,
        key: i32,
        waiter: &mut CallWaiter,
    ) -> Result<()> {
        child.parent_slot = Some(self.slot.clone());
        let (nccl, color, slot) = (self.nccl, color.unwrap_or(-1), child.slot.as_ptr());
        // SAFETY: the slot lasts until the split has ended or the parent has been aborted.
        let started = unsafe { nccl.ncclCommSplit(self.raw(), color, key, slot, ptr::null_mut()) };
        self.finish("ncclCommSplit", started, waiter)?;
        child.parent_slot = None;
        Ok(())
    }

    /// Issues one group, and returns when its kernel is on the stream.
    pub fn group(&self, waiter: &mut CallWaiter, calls: impl FnOnce() -> ApiResult) -> Result<()> {
        // SAFETY: the group is closed on the thread that opened it, whatever happens inside.
        let ended = unsafe {
            self.nccl.ncclGroupStart()?;
            let called = begun(calls());
            called.and(self.nccl.ncclGroupEnd())
        };
        self.finish("ncclGroupEnd", ended, waiter)
    }

    pub fn send_or_recv(&self, sends: bool, data: MemSpan, peer: u32, stream: Stream) -> ApiResult {
        let (at, count, bytes) = (data.address, data.bytes, ncclDataType_t::ncclUint8);
        let (nccl, peer, comm, stream) =
            (self.nccl, peer as c_int, self.raw(), stream.raw().cast());
        // SAFETY: spans lie in buffers that last until their call ends.
        begun(unsafe {
            match sends {
                true => nccl.ncclSend(at as _, count, bytes, peer, comm, stream),
                false => nccl.ncclRecv(at as _, count, bytes, peer, comm, stream),
            }
        })
    }

    /// Waits for a call that has been started. A split says "success" while it is still in
    /// progress, so the state is polled whatever the call returned.
    fn finish(
        &self,
        call: &'static str,
        started: ApiResult,
        waiter: &mut CallWaiter,
    ) -> Result<()> {
        let (mut state, began) = (begun(started), Instant::now());
        while state.is_ok() {
            match self.state(call) {
                Ok(()) => return Ok(()),
                Err(code) if code.code == IN_PROGRESS && began.elapsed() < EAGER => {
                    waiter.check(None).map(|_| thread::yield_now())?
                }
                Err(code) if code.code == IN_PROGRESS => waiter.pause(None)?,
                failed => state = failed,
            }
        }
        state.map_err(|code| attribute(code, waiter))
    }

    /// The asynchronous error, which is put down to `call`.
    pub fn state(&self, call: &'static str) -> ApiResult {
        let (comm, mut code): (_, c_int) = (self.raw(), 0);
        if !comm.is_null() {
            let state = (&raw mut code).cast();
            // SAFETY: the communicator is alive, and the result is an enum of this size.
            unsafe { self.nccl.ncclCommGetAsyncError(comm, state) }?;
        }
        Code::check(call, code, explain)
    }

    /// Gives a call that was given up a moment to get out of the stream.
    pub fn linger(&self) {
        let (start, limit) = (Instant::now(), Duration::from_millis(500));
        while self.state("").is_err_and(|it| it.code == IN_PROGRESS) && start.elapsed() < limit {
            thread::sleep(Duration::from_micros(100));
        }
    }

    pub fn finalize(&self, waiter: &mut CallWaiter) -> Result<()> {
        if self.raw().is_null() {
            return Ok(());
        }
        // SAFETY: the communicator is alive.
        let started = unsafe { self.nccl.ncclCommFinalize(self.raw()) };
        self.finish("ncclCommFinalize", started, waiter)
    }

    /// Frees finalized communicators. Each can wait for its peers on this host to do the same.
    pub fn destroy(comms: Vec<Self>, device: &Arc<GpuContext>) -> Vec<JoinHandle<()>> {
        Self::end(comms, device, Functions::ncclCommDestroy)
    }

    /// Stops communicators' kernels and frees them. An abort waits for the communicator's own
    /// kernels, which can be queued behind another's, so all are aborted at once.
    pub fn abort(comms: Vec<Self>, device: &Arc<GpuContext>) -> Vec<JoinHandle<()>> {
        Self::end(comms, device, Functions::ncclCommAbort)
    }

    fn end(
        comms: Vec<Self>,
        device: &Arc<GpuContext>,
        end: unsafe fn(&Functions, ncclComm_t) -> ApiResult,
    ) -> Vec<JoinHandle<()>> {
        let is_partial = |comm: &Self| comm.parent_slot.is_some();
        let (partial, complete): (Vec<_>, Vec<_>) = comms.into_iter().partition(is_partial);
        let start = |comm: Self| {
            // A half-made child has a handle only once its parent has ended.
            let is_this = |slot: &Arc<_>| Arc::ptr_eq(slot, &comm.slot);
            let children =
                (partial.iter()).filter(|it| it.parent_slot.as_ref().is_some_and(is_this));
            let mut slots = vec![comm.slot.clone()];
            slots.extend(children.map(|child| child.slot.clone()));
            let (nccl, device) = (comm.nccl, device.clone());
            spawn("quadrille-nccl-end", move || {
                // Without a current context NCCL would make one on GPU 0.
                let _gpu = device.bind();
                for slot in &slots {
                    let handle = slot.swap(ptr::null_mut(), Ordering::AcqRel);
                    if !handle.is_null() {
                        // SAFETY: the handle was taken out of its slot, so this is its last use.
                        let _ = unsafe { end(nccl, handle) };
                    }
                }
            })
        };
        complete.into_iter().flat_map(start).collect()
    }
}

fn begun(status: ApiResult) -> ApiResult {
    match status {
        Err(code) if code.code == IN_PROGRESS => Ok(()),
        other => other,
    }
}

/// Some codes are what a rank sees when the fault is a peer's.
pub fn attribute(code: Code, waiter: &mut CallWaiter) -> Error {
    const SYSTEM: c_int = ncclResult_t::ncclSystemError as c_int;
    const REMOTE: c_int = ncclResult_t::ncclRemoteError as c_int;
    match code.code {
        SYSTEM | REMOTE => waiter.blame_elsewhere(code.into()),
        _ => code.into(),
    }
}
