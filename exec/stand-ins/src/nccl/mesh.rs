//! The sockets between the ranks of one communicator.

use std::io::{ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

/// A link to each rank. There is none to this rank, or where an exchange was given up.
#[derive(Default)]
pub struct Mesh(Vec<Option<UnixStream>>);

/// Why an exchange did not finish.
#[derive(Clone, Copy, PartialEq)]
pub enum Stopped {
    Aborted,
    PeerGone,
}

/// What goes to one peer, and how many bytes come back.
pub struct PeerIo {
    pub peer: usize,
    pub send: Vec<u8>,
    pub take: usize,
}

impl Mesh {
    /// Each rank calls those below it. The names are abstract, so a kill leaves nothing behind.
    pub fn connect(
        name: u64,
        rank: usize,
        size: usize,
        aborted: &AtomicBool,
    ) -> Result<Self, Stopped> {
        let address = |rank| {
            SocketAddr::from_abstract_name(format!("nccl-stand-in-{name:x}-{rank}")).expect("short")
        };
        let listener = UnixListener::bind_addr(&address(rank)).expect("one process has this rank");
        listener.set_nonblocking(true).expect("a socket");
        let mut links: Vec<_> = (0..size).map(|_| None).collect();
        for (peer, slot) in links.iter_mut().enumerate().take(rank) {
            let mut link = retry(aborted, || UnixStream::connect_addr(&address(peer)).ok())?;
            link.write_all(&[rank as u8])
                .map_err(|_| Stopped::PeerGone)?;
            *slot = Some(link);
        }
        for _ in rank + 1..size {
            let (mut link, _) = retry(aborted, || listener.accept().ok())?;
            link.set_nonblocking(true).expect("a socket");
            let mut peer = [0];
            retry(aborted, || link.read_exact(&mut peer).ok())?;
            links[usize::from(peer[0])] = Some(link);
        }
        for link in links.iter().flatten() {
            link.set_nonblocking(true).expect("a socket");
        }
        Ok(Self(links))
    }

    /// Sends and receives with all peers at once. Like a real kernel, it notices an abort only while it waits.
    pub fn exchange(
        &mut self,
        ios: &[PeerIo],
        aborted: &AtomicBool,
    ) -> Result<Vec<Vec<u8>>, Stopped> {
        let outcome = self.try_exchange(ios, aborted);
        if outcome.is_err() {
            ios.iter().for_each(|io| self.0[io.peer] = None);
        }
        outcome
    }

    fn try_exchange(&self, ios: &[PeerIo], aborted: &AtomicBool) -> Result<Vec<Vec<u8>>, Stopped> {
        let mut taken: Vec<_> = ios.iter().map(|io| vec![0; io.take]).collect();
        let mut progress = vec![(0, 0); ios.len()];
        loop {
            let mut waits = Vec::new();
            for ((io, taken), (given, got)) in ios.iter().zip(&mut taken).zip(&mut progress) {
                let mut link = self.0[io.peer].as_ref().ok_or(Stopped::PeerGone)?;
                let mut events = 0;
                if !advance(given, io.send.len(), |at| link.write(&io.send[at..]))? {
                    events |= libc::POLLOUT;
                }
                if !advance(got, io.take, |at| link.read(&mut taken[at..]))? {
                    events |= libc::POLLIN;
                }
                let fd = link.as_raw_fd();
                waits.extend((events != 0).then_some(libc::pollfd {
                    fd,
                    events,
                    revents: 0,
                }));
            }
            if waits.is_empty() {
                return Ok(taken);
            }
            // SAFETY: the pointer and the length describe `waits`.
            let ready = unsafe { libc::poll(waits.as_mut_ptr(), waits.len() as _, 10) };
            if ready == 0 && aborted.load(Ordering::SeqCst) {
                return Err(Stopped::Aborted);
            }
        }
    }
}

/// Moves bytes until the socket would block, and says whether all `len` have gone.
fn advance(
    done: &mut usize,
    len: usize,
    mut transfer: impl FnMut(usize) -> std::io::Result<usize>,
) -> Result<bool, Stopped> {
    while *done < len {
        match transfer(*done) {
            Ok(moved @ 1..) => *done += moved,
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(false),
            _ => return Err(Stopped::PeerGone),
        }
    }
    Ok(true)
}

pub fn retry<T>(
    aborted: &AtomicBool,
    mut attempt: impl FnMut() -> Option<T>,
) -> Result<T, Stopped> {
    while !aborted.load(Ordering::SeqCst) {
        match attempt() {
            Some(value) => return Ok(value),
            None => thread::sleep(Duration::from_millis(1)),
        }
    }
    Err(Stopped::Aborted)
}
