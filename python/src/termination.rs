//! Gives the survivors of a failed job time to say who caused it.
//!
//! When a rank dies, launchers such as torchrun send SIGTERM to the others within a tenth of a second,
//! which is before they have agreed whom to blame. So the signal takes effect late if a rank has
//! gone. A handler written in Python would not do: it cannot run while a collective hangs.
#![allow(unsafe_code)]

use std::io::{self, PipeReader, Read};
use std::os::fd::IntoRawFd;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{process, ptr, thread};

use quadrille_exec::Job;

use crate::sync::lock;

/// How long the control thread may take to see a link that closed before the signal.
const LOOK_AFTER: Duration = Duration::from_millis(60);
/// When a whole job is signalled, no rank ends before all have looked, so none is taken for a cause.
const PAUSE: Duration = Duration::from_millis(200);
/// How long a survivor has to raise its exception and exit.
const GRACE: Duration = Duration::from_secs(5);

static JOBS: Mutex<Vec<Job>> = Mutex::new(Vec::new());
/// The process that has the thread, which a forked child is not.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The descriptor that wakes that thread.
static ALARM: AtomicI32 = AtomicI32::new(-1);

/// Leaves alone a program that handles or ignores the signal itself.
pub fn defer_for(job: Job) -> io::Result<()> {
    let mut jobs = lock(&JOBS);
    if OWNER.load(SeqCst) != process::id() {
        let (alarm, writer) = io::pipe()?;
        let builder = thread::Builder::new().name("quadrille-term".into());
        builder.spawn(move || end_after(alarm))?;
        ALARM.store(writer.into_raw_fd(), SeqCst);
        OWNER.store(process::id(), SeqCst);
        jobs.clear();
    }
    jobs.push(job);
    // SAFETY: zeros are a valid action, and the handler makes only calls that a handler may.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(libc::SIGTERM, ptr::null(), &mut action);
        if action.sa_sigaction == libc::SIG_DFL {
            action.sa_sigaction = on_signal as extern "C" fn(_) as usize;
            action.sa_flags = libc::SA_RESTART;
            libc::sigaddset(&mut action.sa_mask, libc::SIGCHLD);
            libc::sigaction(libc::SIGTERM, &action, ptr::null_mut());
        }
    }
    Ok(())
}

extern "C" fn on_signal(_: libc::c_int) {
    if OWNER.load(SeqCst) != process::id() {
        return terminate();
    }
    // SAFETY: the byte is readable, and the pipe is never closed.
    unsafe {
        // The launcher kills a data loader's workers too, and its complaint would hide the cause.
        libc::signal(libc::SIGCHLD, libc::SIG_DFL);
        libc::write(ALARM.load(SeqCst), c"!".as_ptr().cast(), 1);
    }
}

fn end_after(mut alarm: PipeReader) {
    if alarm.read_exact(&mut [0]).is_ok() {
        thread::sleep(LOOK_AFTER);
        let troubled = lock(&JOBS).iter().any(Job::is_troubled);
        thread::sleep(if troubled { GRACE } else { PAUSE });
        terminate();
    }
}

fn terminate() {
    // SAFETY: these calls take no memory, and a signal handler may make them.
    unsafe {
        libc::signal(libc::SIGTERM, libc::SIG_DFL);
        libc::kill(libc::getpid(), libc::SIGTERM);
    }
}
