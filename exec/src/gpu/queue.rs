//! The calls of one communicator that are on the GPU.

use std::collections::VecDeque;

use super::device::Bound;
use super::memory::Busy;
use super::stream::{Event, Stream};
use crate::Error;
use crate::transport::Work;

/// Calls run on their callers' streams, but one after another, since they share scratch memory.
#[derive(Default)]
pub struct Queue {
    /// The end of each unfinished call, oldest first.
    ends: VecDeque<Event>,
    spare: Vec<Event>,
    /// The stream of a call that is being issued, or that failed half way.
    open: Option<Stream>,
    busy: Option<Busy>,
}

impl Queue {
    pub fn begin(&mut self, gpu: &Bound, stream: Stream) -> Result<(), Error> {
        self.open = Some(stream);
        self.busy.get_or_insert_with(Busy::new);
        self.ends
            .back()
            .map_or(Ok(()), |end| stream.wait_for(gpu, end))
    }

    /// Ends a call. One that was posted counts as finished only when it has passed its gate.
    pub fn end_call(&mut self, gpu: &Bound, stream: Stream, work: &Work) -> Result<(), Error> {
        if let Some((gate, call)) = work.gate {
            gate.hold(gpu, stream, call)?;
        }
        self.end(gpu, stream)
    }

    pub fn end(&mut self, gpu: &Bound, stream: Stream) -> Result<(), Error> {
        if self.spare.is_empty() {
            self.unfinished(gpu)?;
        }
        let end = self.spare.pop().map_or_else(|| Event::new(gpu), Ok)?;
        end.record(gpu, stream)?;
        self.ends.push_back(end);
        self.open = None;
        Ok(())
    }

    pub fn unfinished(&mut self, gpu: &Bound) -> Result<usize, Error> {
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
    pub fn is_dry(&mut self, gpu: &Bound) -> Result<bool, Error> {
        Ok(self.unfinished(gpu)? == 0
            && self.open.map_or(Ok(true), |stream| stream.is_idle(gpu))?)
    }
}
