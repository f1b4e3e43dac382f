//! The threads of a run. They wait only here, so it is known when none can move, and a slow machine
//! is never taken for a hang.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;
use std::{mem, thread};

use quadrille_check::Finding;

use crate::{Error, ErrorKind, Result};

/// A lane makes no deep calls, and there can be thousands of lanes.
const STACK_BYTES: usize = 256 << 10;

/// `P` says where a thread is waiting.
#[derive(Default)]
pub(super) struct Threads<P> {
    state: Mutex<ThreadsState<P>>,
    settled: Condvar,
}

#[derive(Default)]
struct ThreadsState<P> {
    running: usize,
    /// Each signal that is awaited, and where its threads are waiting.
    waiters: HashMap<usize, (Signal, Vec<P>)>,
    stopped: bool,
    faults: Vec<Finding>,
    error: Option<Error>,
}

/// Something that happens once.
#[derive(Clone, Default)]
pub(super) struct Signal(Arc<(AtomicBool, Condvar)>);

/// A thread goes no further.
pub(super) struct Halted;

impl Signal {
    pub fn is_raised(&self) -> bool {
        self.0.0.load(Ordering::Acquire)
    }

    fn key(&self) -> usize {
        Arc::as_ptr(&self.0).addr()
    }
}

impl<P: Send + 'static> Threads<P> {
    pub fn spawn(self: &Arc<Self>, work: impl FnOnce() -> Result<(), Halted> + Send + 'static) {
        self.state.lock().unwrap().running += 1;
        let threads = self.clone();
        let thread = move || {
            if catch_unwind(AssertUnwindSafe(work)).is_err() {
                threads.fail(error!(Aborted, "a rank's thread panicked"));
            }
            threads.count_idle(&mut threads.state.lock().unwrap());
        };
        if let Err(error) = thread::Builder::new().stack_size(STACK_BYTES).spawn(thread) {
            let message = format!("cannot start a thread for every rank and call: {error}");
            self.fail(Error::new(ErrorKind::NotSupported, message));
            self.count_idle(&mut self.state.lock().unwrap());
        }
    }

    pub fn wait(&self, signal: &Signal, place: P) -> Result<(), Halted> {
        let mut state = self.state.lock().unwrap();
        if !signal.is_raised() {
            let entry = state.waiters.entry(signal.key());
            let (_, places) = entry.or_insert_with(|| (signal.clone(), Vec::new()));
            places.push(place);
            self.count_idle(&mut state);
            let asleep = |state: &mut ThreadsState<P>| !signal.is_raised() && !state.stopped;
            state = signal.0.1.wait_while(state, asleep).unwrap();
        }
        if state.stopped { Err(Halted) } else { Ok(()) }
    }

    pub fn raise(&self, signal: &Signal) {
        let mut state = self.state.lock().unwrap();
        signal.0.0.store(true, Ordering::Release);
        if let Some((_, places)) = state.waiters.remove(&signal.key()) {
            state.running += places.len();
            signal.0.1.notify_all();
        }
    }

    /// Records a fault of the schedule.
    pub fn report(&self, fault: Finding) -> Halted {
        self.state.lock().unwrap().faults.push(fault);
        Halted
    }

    /// Records why the run itself cannot be made.
    pub fn fail(&self, error: Error) -> Halted {
        self.state.lock().unwrap().error.get_or_insert(error);
        Halted
    }

    /// Returns when every thread has ended or waits.
    pub fn settle(&self) {
        let state = self.state.lock().unwrap();
        drop(self.settled.wait_while(state, |state| state.running > 0));
    }

    /// Ends the run, and returns its faults and where threads were left waiting.
    pub fn finish(&self, deadline: Duration) -> Result<(Vec<Finding>, Vec<P>)> {
        self.settle();
        let mut state = self.state.lock().unwrap();
        if state.faults.is_empty() && state.error.is_none() {
            let waiting =
                |state: &mut ThreadsState<P>| state.running > 0 || !state.waiters.is_empty();
            (state, _) = (self.settled.wait_timeout_while(state, deadline, waiting)).unwrap();
        }
        state.stopped = true;
        let mut waits = Vec::new();
        for (signal, places) in mem::take(&mut state.waiters).into_values() {
            state.running += places.len();
            signal.0.1.notify_all();
            waits.extend(places);
        }
        match state.error.take() {
            Some(error) => Err(error),
            None => Ok((mem::take(&mut state.faults), waits)),
        }
    }

    fn count_idle(&self, state: &mut ThreadsState<P>) {
        state.running -= 1;
        if state.running == 0 {
            self.settled.notify_all();
        }
    }
}
