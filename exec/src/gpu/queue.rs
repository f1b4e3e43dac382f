//! The calls of one communicator that are on the GPU.

use std::collections::VecDeque;

use super::device::CurrentGpu;
use super::memory::Busy;
use super::stream::{CudaEvent, Stream};
use crate::Result;
use crate::transport::WorkItem;

/// Calls run on their callers' streams, but one after another, since they share scratch memory.
#[derive(Default)]
pub struct CallQueue {
    /// The end of each unfinished call, oldest first.
    ends: VecDeque<CudaEvent>,
    spare: Vec<CudaEvent>,
    /// The stream of a call that is being issued, or that failed half way.
    open: Option<Stream>,
    busy: Option<Busy>,
}

impl CallQueue {
    pub fn begin(&mut self, gpu: &CurrentGpu, stream: Stream) -> Result<()> {
        self.open = Some(stream);
        self.busy.get_or_insert_with(Busy::new);
        self.ends
            .back()
            .map_or(Ok(()), |end| stream.wait_for(gpu, end))
    }

    /// Ends a call. One that was posted counts as finished only when it has passed its gate.
    pub fn end_call(&mut self, gpu: &CurrentGpu, stream: Stream, work: &WorkItem) -> Result<()> {
        if let Some((gate, call)) = work.gate {
            gate.hold(gpu, stream, call)?;
        }
        self.end(gpu, stream)
    }

    pub fn end(&mut self, gpu: &CurrentGpu, stream: Stream) -> Result<()> {
        if self.spare.is_empty() {
            self.unfinished(gpu)?;
        }
        let end = self.spare.pop().map_or_else(|| CudaEvent::new(gpu), Ok)?;
        end.record(gpu, stream)?;
        self.ends.push_back(end);
        self.open = None;
        Ok(())
    }

    pub fn unfinished(&mut self, gpu: &CurrentGpu) -> Result<usize> {
        while let Some(end) = self.ends.front()
            && end.is_reached(gpu)?
        {
            self.spare.extend(self.ends.pop_front());
        }
        if self.ends.is_empty() && self.open.is_none() {
            self.busy = None;
        }
        Ok(self.ends.len())
    }

    /// Whether the GPU has let go of the callers' buffers, even those of a call that failed.
    pub fn is_drained(&mut self, gpu: &CurrentGpu) -> Result<bool> {
        Ok(self.unfinished(gpu)? == 0
            && self.open.map_or(Ok(true), |stream| stream.is_idle(gpu))?)
    }
}
