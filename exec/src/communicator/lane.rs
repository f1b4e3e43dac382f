//! A communicator's transport, and the rule that any error in it fails the whole job.

use std::sync::Mutex;

use super::compare::compare;
use super::planner::Prepared;
use crate::Error;
use crate::buffers::RawBuffers;
use crate::control::{Group, Mark, Watch, lock};
use crate::transport::{Transport, Work};

/// Shared by a communicator and the thread that serves its requests.
pub(super) struct Lane {
    // Declared before the group, so that it shuts down while the other ranks are still listening.
    guarded: Mutex<Guarded>,
    pub group: Group,
    pub device: Option<usize>,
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
    pub fn new(group: Group, transport: Box<dyn Transport>) -> Self {
        Self {
            device: transport.device(),
            guarded: Mutex::new(Guarded {
                transport,
                launched: 0,
                aborted: false,
            }),
            group,
        }
    }

    // A small call spends much of its time copying these structures unless all is inlined.
    #[inline(always)]
    pub fn begin(&self, prepared: &Prepared, buffers: RawBuffers) -> Result<Begun, Error> {
        let lens = [prepared.record.input_len, prepared.record.output_len];
        if buffers.stream.is_some() != self.device.is_some() && lens != [0, 0] {
            let (backend, kind) = (self.group.backend(), self.device.map_or("host", |_| "GPU"));
            return Err(Error::invalid(format!(
                "the `{backend}` back end needs {kind} memory"
            )));
        }
        Ok(Begun {
            addresses: buffers.locate(lens, prepared.overlap)?,
            mark: self.group.begin(prepared.record),
            buffers,
        })
    }

    /// Does the work on the host, or puts it on the stream. Returns what to [`settle`](Self::settle).
    #[inline(always)]
    pub fn launch(&self, prepared: &Prepared, call: &Begun) -> Result<u64, Error> {
        let work = Work {
            id: prepared.id,
            program: &prepared.program,
            data_type: call.buffers.data_type,
            op: prepared.op,
            input: call.addresses[0],
            output: call.addresses[1],
            stream: call.buffers.stream.unwrap_or(0),
            ranks: self.group.size(),
        };
        self.with_transport(|guarded| {
            let mut watch = Watch::new(&self.group, call.mark);
            if self.group.options().compare_calls {
                compare(&self.group, prepared, &mut watch)?;
            }
            guarded.transport.execute(&work, &mut watch)?;
            guarded.launched += 1;
            Ok(guarded.launched)
        })
    }

    /// Waits until a launch has finished.
    #[inline]
    pub fn settle(&self, launch: u64, mark: &Mark) -> Result<(), Error> {
        if self.device.is_some() {
            self.await_device(launch, mark)?;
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

    /// Fails the job and stops the transport. Returns the job's first failure.
    #[cold]
    pub fn fail(&self, error: Error) -> Error {
        // The job comes first, since a call that holds the transport lets go only when it hears.
        let error = self.group.fail(error);
        self.stop(&mut lock(&self.guarded));
        error
    }

    #[inline(always)]
    fn with_transport<T>(
        &self,
        act: impl FnOnce(&mut Guarded) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let mut guarded = lock(&self.guarded);
        let result = match self.group.failure() {
            Some(error) => Err(error.clone()),
            None => act(&mut guarded),
        };
        result.map_err(|error| {
            let error = self.group.fail(error);
            self.stop(&mut guarded);
            error
        })
    }

    #[cold]
    fn stop(&self, guarded: &mut Guarded) {
        if !std::mem::replace(&mut guarded.aborted, true) {
            // Kernels queued behind an aborted one still run, and send garbage that can complete
            // a peer's call. So the peers must know of the failure first.
            if self.device.is_some() {
                self.group.await_acknowledgements();
            }
            guarded.transport.abort();
        }
    }

    fn await_device(&self, launch: u64, mark: &Mark) -> Result<(), Error> {
        let mut watch = Watch::new(&self.group, *mark);
        let finished = |guarded: &mut Guarded| {
            let unfinished = guarded.transport.unfinished()? as u64;
            Ok(launch + unfinished <= guarded.launched)
        };
        while !self.with_transport(finished)? {
            watch.pause(None).map_err(|error| self.fail(error))?;
        }
        match self.group.failure_after_catching_up() {
            Some(error) => Err(self.fail(error)),
            None => Ok(()),
        }
    }
}

impl Drop for Lane {
    fn drop(&mut self) {
        if self.group.failure().is_some() {
            self.stop(&mut lock(&self.guarded));
        }
    }
}
