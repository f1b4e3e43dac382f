//! A communicator's transport, and the rule that any error in it fails the whole job.

use std::sync::{Arc, Mutex};

use super::compare::{claim, compare};
use super::planner::Prepared;
use crate::buffers::RawBuffers;
use crate::control::{Group, Mark, Watch};
use crate::gpu::Gate;
use crate::host::HostTransport;
use crate::sync::lock;
use crate::transport::{Transport, Work};
use crate::{Backend, Error, ErrorKind, gpu};

/// Shared by a communicator and the thread that serves its requests.
pub(super) struct Lane {
    // Declared before the group, so that it shuts down while the other ranks are still listening.
    guarded: Mutex<Guarded>,
    pub group: Group,
    pub device: Option<usize>,
    gate: Option<Arc<Gate>>,
}

struct Guarded {
    transport: Box<dyn Transport>,
    launched: u64,
    aborted: bool,
}

/// A call that has been counted and recorded, with the addresses of its buffers.
#[derive(Clone, Copy)]
pub(super) struct Begun {
    pub mark: Mark,
    buffers: RawBuffers,
    addresses: [usize; 2],
}

impl Lane {
    pub fn new(group: Group, transport: Box<dyn Transport>) -> Result<Self, Error> {
        let mut lane = Self {
            device: transport.device(),
            guarded: Mutex::new(Guarded {
                transport,
                launched: 0,
                aborted: false,
            }),
            group,
            gate: None,
        };
        let gate = lane.device.map(Gate::new).transpose();
        lane.gate = gate.map_err(|error| lane.fail(error))?.map(Arc::new);
        lane.group.set_gate(lane.gate.clone());
        Ok(lane)
    }

    // A small call spends much of its time copying these structures unless all is inlined.
    #[inline(always)]
    pub fn begin(&self, prepared: &Prepared, buffers: RawBuffers) -> Result<Begun, Error> {
        let lens = [prepared.record.input_len, prepared.record.output_len];
        if buffers.stream.is_some() != self.device.is_some() && lens != [0, 0] {
            let (backend, kind) = (self.group.backend(), self.device.map_or("host", |_| "GPU"));
            return Err(invalid!("the `{backend}` back end needs {kind} memory"));
        }
        Ok(Begun {
            addresses: buffers.locate(lens, prepared.overlap)?,
            mark: self.group.begin(prepared.record),
            buffers,
        })
    }

    /// Does the work on the host, or puts it on the stream. Returns what to [`settle`](Self::settle).
    #[inline(always)]
    pub fn launch(&self, prepared: &Prepared, call: &Begun, is_posted: bool) -> Result<u64, Error> {
        let gate = self.gate.as_deref().filter(|_| is_posted);
        let work = Work {
            id: prepared.id,
            program: &prepared.program,
            data_type: call.buffers.data_type,
            op: prepared.op,
            input: call.addresses[0],
            output: call.addresses[1],
            stream: call.buffers.stream.unwrap_or(0),
            ranks: self.group.size(),
            gate: gate.map(|gate| (gate, call.mark.call)),
        };
        self.with_transport(|guarded| {
            let mut watch = Watch::new(&self.group, call.mark);
            if self.group.options().compare_calls && call.mark.collective > 0 {
                compare(&self.group, prepared, &mut watch)?;
            }
            if self.device.is_some() {
                gate.inspect(|_| self.group.hold(call.mark.call));
                self.group.claim(&call.mark, claim(&self.group, prepared));
            }
            guarded.transport.execute(&work, &mut watch)?;
            guarded.launched += 1;
            Ok(guarded.launched)
        })
    }

    /// Waits until a launch has finished.
    #[inline]
    pub fn settle(&self, prepared: &Prepared, launch: u64, mark: &Mark) -> Result<(), Error> {
        if self.device.is_some() {
            self.await_device(prepared, launch, mark)?;
        }
        self.group.finish(mark);
        Ok(())
    }

    pub fn split(
        &self,
        child: Option<(i32, &Group)>,
        watch: &mut Watch,
    ) -> Result<Option<Box<dyn Transport>>, Error> {
        self.with_transport(|guarded| guarded.transport.split(child, watch))
    }

    /// Fails the job and stops the transport, for a caller that returns the error to the program.
    /// Returns the job's first failure.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        // The job comes first, since a call that holds the transport lets go only when it hears.
        let error = self.group.fail(error);
        self.group.show_failure();
        self.stop(|| false);
        error
    }

    /// Fails the job for a posted GPU call that did not get onto its stream, and holds that stream.
    #[cold]
    pub fn refuse(&self, error: Error, stream: Option<usize>) -> Error {
        let (error, [_, calls]) = (self.group.fail(error), self.group.begun());
        if let (Some(gate), Some(stream)) = (&self.gate, stream) {
            self.group.hold(u64::MAX);
            if gate.hold_refused(stream, calls).is_err() {
                self.group.exit_unless_seen(&error);
            }
        }
        error
    }

    /// Stops the transport after a failure. On a GPU, that must wait until the program knows.
    /// `is_awaited` tells whether it is waiting for a status that will say so.
    #[cold]
    pub fn stop(&self, is_awaited: impl Fn() -> bool) {
        if self.device.is_some() {
            self.group.await_release(is_awaited);
        }
        let mut guarded = lock(&self.guarded);
        if !std::mem::replace(&mut guarded.aborted, true) {
            guarded.transport.abort();
        }
    }

    #[inline(always)]
    fn with_transport<T>(
        &self,
        act: impl FnOnce(&mut Guarded) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut guarded = lock(&self.guarded);
        match self.group.failure() {
            Some(error) => Err(error.clone()),
            None => act(&mut guarded).map_err(|error| self.group.fail(error)),
        }
    }

    fn await_device(&self, prepared: &Prepared, launch: u64, mark: &Mark) -> Result<(), Error> {
        let mut watch = Watch::new(&self.group, *mark);
        if !self.group.await_comparison(mark, &mut watch)? {
            watch.check(None)?;
            compare(&self.group, prepared, &mut watch)?;
            let message = "disagreed with the other ranks on an earlier call";
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let finished = |guarded: &mut Guarded| {
            let unfinished = guarded.transport.unfinished()? as u64;
            Ok(launch + unfinished <= guarded.launched)
        };
        while !self.with_transport(finished)? {
            watch.pause(None)?;
        }
        self.group.failure_after_catching_up().map_or(Ok(()), Err)
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.group.failure().is_some() {
            self.stop(|| false);
        }
        self.group.set_gate(None);
    }
}

/// Makes the transport of a communicator that has no parent. Every member calls this.
pub(super) fn open_transport(
    group: &Group,
    watch: &mut Watch,
) -> Result<Box<dyn Transport>, Error> {
    match group.backend() {
        Backend::Nccl => gpu::open_nccl(group, watch),
        Backend::Cuda => gpu::open_cuda(group, watch),
        Backend::Threads | Backend::Shm | Backend::Tcp => HostTransport::open(group, watch),
    }
}
