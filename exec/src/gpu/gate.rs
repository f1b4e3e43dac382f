//! A number in the host's memory that streams wait for. Changing it takes no call to CUDA.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CUdeviceptr, CUstreamWaitValue_flags};

use super::device::{CurrentGpu, GpuContext, Owned};
use super::driver::Driver;
use super::memory::FreedWhenIdle;
use super::stream::Stream;
use crate::Result;

pub struct StreamGate {
    word: FreedWhenIdle<Owned<*mut c_void>>,
    /// Where the GPU sees it.
    address: CUdeviceptr,
}

impl StreamGate {
    /// Can wait for the whole GPU.
    pub fn new(device: usize) -> Result<Self> {
        let gpu = GpuContext::open(device)?.bind()?;
        let (mut word, mut address) = (ptr::null_mut(), 0);
        // SAFETY: the pointer is to a local.
        unsafe { gpu.cuMemHostAlloc(&mut word, size_of::<u32>(), CU_MEMHOSTALLOC_DEVICEMAP) }?;
        let owned = FreedWhenIdle::new(gpu.own(word, Driver::cuMemFreeHost));
        // SAFETY: the word was allocated to be mapped, and the other pointer is to a local.
        unsafe { gpu.cuMemHostGetDevicePointer_v2(&mut address, word, 0) }?;
        Ok(Self {
            word: owned,
            address,
        })
    }

    /// Lets the calls up to this number pass, and no later one.
    pub fn open_up_to(&self, call: u64) {
        // SAFETY: the word is alive and aligned, and the GPU only reads it.
        unsafe { AtomicU32::from_ptr(self.word.get().cast()) }.store(call as u32, Ordering::SeqCst);
    }

    /// Holds the stream's later work back until `call` may pass.
    pub(super) fn hold(&self, gpu: &CurrentGpu, stream: Stream, call: u64) -> Result<()> {
        let at_least = CUstreamWaitValue_flags::CU_STREAM_WAIT_VALUE_GEQ as u32;
        // SAFETY: the stream is alive, and freeing the word waits for the GPU.
        Ok(unsafe {
            gpu.cuStreamWaitValue32_v2(stream.raw(), self.address, call as u32, at_least)
        }?)
    }

    /// The same for a call that did not get onto its stream. A capture runs nothing, and is left alone.
    pub fn hold_refused(&self, stream: usize, call: u64) -> Result<()> {
        let (gpu, stream) = (self.word.device.bind()?, Stream(stream));
        match stream.is_capturing(&gpu)? {
            true => Ok(()),
            false => self.hold(&gpu, stream, call),
        }
    }
}
