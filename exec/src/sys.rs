//! The Linux calls that the standard library lacks.
#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd};
use std::ptr;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

/// Waits for any of a set of sockets. Keeps its memory from one use to the next.
#[derive(Default)]
pub(crate) struct Poller(Vec<libc::pollfd>);

impl Poller {
    pub fn with_capacity(sockets: usize) -> Self {
        Self(Vec::with_capacity(sockets))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, socket: &impl AsRawFd, writing: bool) {
        self.0.push(libc::pollfd {
            fd: socket.as_raw_fd(),
            events: if writing { libc::POLLOUT } else { libc::POLLIN },
            revents: 0,
        });
    }

    /// May return early with nothing ready.
    pub fn wait(&mut self, timeout: Duration) {
        let (first, count) = (self.0.as_mut_ptr(), self.0.len() as libc::nfds_t);
        // SAFETY: the pointer and count describe the vector, and the timeout outlives the call.
        unsafe { libc::ppoll(first, count, &timespec(timeout), ptr::null()) };
    }

    /// In the order in which the sockets were added.
    pub fn ready(&self) -> impl Iterator<Item = bool> {
        self.0.iter().map(|socket| socket.revents != 0)
    }
}

/// Sleeps while `word` holds `expected`, until [`wake`] or the timeout. Works across processes.
pub(crate) fn sleep_on(word: &AtomicU32, expected: u32, timeout: Duration) {
    let (word, timeout) = (word.as_ptr(), timespec(timeout));
    // SAFETY: the word and the timeout outlive the call.
    unsafe { libc::syscall(libc::SYS_futex, word, libc::FUTEX_WAIT, expected, &timeout) };
}

pub(crate) fn wake(word: &AtomicU32) {
    // SAFETY: the word outlives the call.
    unsafe { libc::syscall(libc::SYS_futex, word.as_ptr(), libc::FUTEX_WAKE, 1) };
}

/// A file in memory that has no name, so that nothing is left when its last user dies.
pub(crate) fn anonymous_file() -> io::Result<File> {
    // SAFETY: the name is a C string.
    let descriptor = unsafe { libc::memfd_create(c"quadrille".as_ptr(), libc::MFD_CLOEXEC) };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, and nothing else owns it.
    Ok(unsafe { File::from_raw_fd(descriptor) })
}

/// Copies from the memory of process `pid`. A bad remote address is an error, not a fault.
///
/// # Safety
/// `into` must be writable for `bytes`.
pub(crate) unsafe fn read_process(
    pid: u32,
    from: usize,
    into: *mut u8,
    bytes: usize,
) -> io::Result<()> {
    let vector = |start: usize| libc::iovec {
        iov_base: start as *mut _,
        iov_len: bytes,
    };
    let (local, remote) = (vector(into as usize), vector(from));
    // SAFETY: the kernel writes only to `into`.
    match unsafe { libc::process_vm_readv(pid as libc::pid_t, &local, 1, &remote, 1, 0) } {
        ..0 => Err(io::Error::last_os_error()),
        read if read as usize == bytes => Ok(()),
        _ => Err(io::ErrorKind::UnexpectedEof.into()),
    }
}

/// The process that made the socket pair of which `descriptor` is an end.
pub(crate) fn socket_maker(descriptor: i32) -> Option<u32> {
    let mut maker = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (into, mut len) = (
        (&raw mut maker).cast(),
        size_of::<libc::ucred>() as libc::socklen_t,
    );
    // SAFETY: `maker` is writable for `len` bytes, and a bad descriptor is only an error.
    unsafe {
        libc::getsockopt(
            descriptor,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            into,
            &mut len,
        )
    };
    (maker.pid > 0).then_some(maker.pid as u32)
}

/// The wall clock to a few milliseconds, at a fifth of the cost of the exact one.
#[inline]
pub(crate) fn coarse_time_ns() -> u64 {
    let mut now = timespec(Duration::ZERO);
    // SAFETY: `now` is writable.
    unsafe { libc::clock_gettime(libc::CLOCK_REALTIME_COARSE, &mut now) };
    now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64
}

fn timespec(duration: Duration) -> libc::timespec {
    libc::timespec {
        tv_sec: duration.as_secs() as _,
        tv_nsec: duration.subsec_nanos() as _,
    }
}
