//! The threads that run a user's file.
//!
//! The allocator may stop one for good, so none is the caller's, and none borrows from the caller.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;
use std::{process, thread};

use quadrille_schedule::BuildError;
use rayon::{ThreadPool, ThreadPoolBuilder};

/// Starlark compiles and freezes by recursion. Only the pages that it touches are ever real.
const COMPILER_STACK_BYTES: usize = 256 << 20;
/// That of a main thread.
const STACK_BYTES: usize = 8 << 20;
/// How soon a caller notices that the thread it waits for has been stopped.
const INTERVAL: Duration = Duration::from_millis(20);

static STOPPED_THREADS: AtomicUsize = AtomicUsize::new(0);

/// Where a thread that is being stopped leaves its error.
#[derive(Default)]
pub(crate) struct StopSlot(OnceLock<BuildError>);

impl StopSlot {
    pub fn set(&self, error: BuildError) {
        _ = self.0.set(error);
        STOPPED_THREADS.fetch_add(1, SeqCst);
    }

    pub fn check(&self) -> Result<(), BuildError> {
        self.0.get().cloned().map_or(Ok(()), Err)
    }
}

/// Runs `work` where the stack is enough for any file that the limits admit.
pub(crate) fn compile<T: Send + 'static>(
    work: impl FnOnce(&StopSlot) -> Result<T, BuildError> + Send + 'static,
) -> Result<T, BuildError> {
    let stop_slot = Arc::new(StopSlot::default());
    let theirs = stop_slot.clone();
    let (job, answer) = answering(move || work(&theirs));
    let compiler = thread::Builder::new().stack_size(COMPILER_STACK_BYTES);
    compiler.spawn(job).map_err(cannot_start)?;
    loop {
        stop_slot.check()?;
        if let Some(result) = poll(&answer) {
            return result;
        }
    }
}

/// Runs `work`, and all that it does in parallel, unless `stop_slot` is or becomes set.
pub(crate) fn evaluate<T: Send + 'static>(
    stop_slot: &StopSlot,
    work: impl Fn() -> Result<T, BuildError> + Send + Sync + 'static,
) -> Result<T, BuildError> {
    let work = Arc::new(work);
    // Another file's stopped thread may hold a part of this work, which then starts again.
    loop {
        let (pool, work) = (Pool::current()?, work.clone());
        stop_slot.check()?;
        let (job, answer) = answering(move || work());
        pool.threads.spawn(job);
        while pool.is_intact() {
            if let Some(result) = poll(&answer) {
                return stop_slot.check().and(result);
            }
        }
    }
}

struct Pool {
    threads: ThreadPool,
    stopped_before: usize,
    process: u32,
}

impl Pool {
    fn current() -> Result<Arc<Self>, BuildError> {
        static POOL: Mutex<Option<Arc<Pool>>> = Mutex::new(None);
        let process = process::id();
        let mut current = POOL.lock().unwrap_or_else(PoisonError::into_inner);
        // The child of a fork has none of the threads, and must not touch their locks.
        std::mem::forget(current.take_if(|pool| pool.process != process));
        if let Some(pool) = current.as_ref().filter(|pool| pool.is_intact()) {
            return Ok(pool.clone());
        }
        let threads = ThreadPoolBuilder::new().stack_size(STACK_BYTES).build();
        let pool = Self {
            threads: threads.map_err(cannot_start)?,
            stopped_before: STOPPED_THREADS.load(SeqCst),
            process,
        };
        Ok(current.insert(Arc::new(pool)).clone())
    }

    fn is_intact(&self) -> bool {
        self.stopped_before == STOPPED_THREADS.load(SeqCst)
    }
}

/// A job that does `work`, and where its result will arrive.
fn answering<T: Send>(
    work: impl FnOnce() -> T + Send,
) -> (impl FnOnce() + Send, Receiver<thread::Result<T>>) {
    let (sender, answer) = mpsc::sync_channel(1);
    let job = move || _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
    (job, answer)
}

fn poll<T>(answer: &Receiver<thread::Result<T>>) -> Option<T> {
    let result = answer.recv_timeout(INTERVAL).ok()?;
    Some(result.unwrap_or_else(|panic| resume_unwind(panic)))
}

fn cannot_start(error: impl std::fmt::Display) -> BuildError {
    BuildError::invalid(format!("cannot start a thread: {error}"))
}
