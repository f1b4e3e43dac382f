//! Connects ranks to each other, and lets in only those that prove the job's token.
//!
//! Nothing here blocks, so an unknown caller that stays silent holds nobody up.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use quadrille_schedule::Rank;
use socket2::{SockAddr, Socket, Type};

use crate::sys::{self, Poller};
use crate::{Error, ErrorKind, Result};

/// Ends with the version of everything that ranks say to each other.
const MAGIC: &[u8; 12] = b"quadrille/02";
/// The magic, a rank and a random challenge.
const HELLO_BYTES: usize = 32;
/// A hello, and then the proof: a keyed hash of both hellos.
const HANDSHAKE_BYTES: usize = HELLO_BYTES + blake3::OUT_LEN;
/// Unproven callers beyond the expected ones, past which the oldest is dropped.
const UNPROVEN_MAX: usize = 64;
const RETRY: Duration = Duration::from_millis(5);

/// Who connects to whom.
pub(crate) struct Connector<'a> {
    pub me: Rank,
    pub key: [u8; 32],
    /// Whether peers, which must then be on Unix sockets, also have to be this user's processes.
    pub checks_user: bool,
    pub dial: BTreeMap<Rank, SockAddr>,
    pub listener: Option<&'a Socket>,
    pub expect: BTreeSet<Rank>,
}

impl Connector<'_> {
    /// Returns a non-blocking socket to each peer. `check` is told of a missing peer at every
    /// turn, and ends the wait by returning an error.
    pub fn connect(self, check: impl FnMut(Rank) -> Result<()>) -> Result<BTreeMap<Rank, Socket>> {
        let mut connected = BTreeMap::new();
        self.connect_into(&mut connected, check).map(|()| connected)
    }

    /// Like [`connect`](Self::connect), but after an error `connected` still has the peers that did come.
    pub fn connect_into(
        mut self,
        connected: &mut BTreeMap<Rank, Socket>,
        mut check: impl FnMut(Rank) -> Result<()>,
    ) -> Result<()> {
        let (mut pending, mut poller) = (VecDeque::new(), Poller::default());
        while let Some(&missing) = self.dial.keys().chain(&self.expect).next() {
            check(missing)?;
            self.begin_handshakes(&mut pending)
                .map_err(|error| Error::io("open a connection", error))?;
            poller.clear();
            let before = connected.len();
            for mut handshake in std::mem::take(&mut pending) {
                let proved = handshake.advance(&self.key, self.checks_user);
                match (proved, handshake.dialled) {
                    (Ok(peer), None) if self.expect.remove(&peer) => {
                        connected.insert(peer, handshake.socket);
                    }
                    (Ok(peer), Some(dialled)) if peer == dialled => {
                        self.dial.remove(&peer);
                        connected.insert(peer, handshake.socket);
                    }
                    (Err(error), _) if error.kind() == io::ErrorKind::WouldBlock => {
                        poller.add(&handshake.socket, handshake.sent < handshake.ours.len());
                        pending.push_back(handshake);
                    }
                    (Err(error), Some(peer)) if error.kind() == io::ErrorKind::InvalidData => {
                        let message = format!(
                            "the process at the address of rank {} is not in this job: \
                             its user, token, job size or version differs",
                            peer.0
                        );
                        return Err(Error::new(ErrorKind::Mismatch, message));
                    }
                    // An unknown caller is dropped, and a peer that is not listening yet is dialled again.
                    _ => {}
                }
            }
            if connected.len() == before {
                self.listener.inspect(|socket| poller.add(*socket, false));
                poller.wait(RETRY);
            }
        }
        Ok(())
    }

    fn begin_handshakes(&self, pending: &mut VecDeque<Handshake>) -> io::Result<()> {
        let dialling: BTreeSet<_> = pending.iter().filter_map(|each| each.dialled).collect();
        for (&peer, address) in self.dial.iter().filter(|to| !dialling.contains(to.0)) {
            let socket = Socket::new(address.domain(), Type::STREAM, None)?;
            socket.set_nonblocking(true)?;
            // Whether it connected shows at the first write.
            let _ = socket.connect(address);
            pending.push_back(Handshake::new(socket, self.me, Some(peer))?);
        }
        let Some(listener) = self.listener else {
            return Ok(());
        };
        for _ in 0..UNPROVEN_MAX {
            let socket = match listener.accept() {
                Ok((socket, _)) => socket,
                Err(error) if error.raw_os_error() == Some(libc::EMFILE) => return Err(error),
                Err(_) => break,
            };
            socket.set_nonblocking(true)?;
            pending.push_back(Handshake::new(socket, self.me, None)?);
            if pending.len() > self.dial.len() + self.expect.len() + UNPROVEN_MAX {
                let oldest = pending.iter().position(|each| each.dialled.is_none());
                oldest.and_then(|index| pending.remove(index));
            }
        }
        Ok(())
    }
}

/// A non-blocking listener.
pub(super) fn listen(address: &SockAddr) -> io::Result<Socket> {
    let socket = Socket::new(address.domain(), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(address)?;
    socket.listen(libc::SOMAXCONN)?;
    socket.set_nonblocking(true)?;
    Ok(socket)
}

/// A listener on a free port, and its address.
pub(crate) fn listen_on(ip: IpAddr) -> Result<(Socket, SocketAddr)> {
    let open = || {
        let listener = listen(&SocketAddr::new(ip, 0).into())?;
        let address = listener.local_addr()?.as_socket();
        Ok((listener, address.expect("it was bound to an IP address")))
    };
    open().map_err(|error| Error::io(format_args!("listen on {ip}"), error))
}

struct Handshake {
    socket: Socket,
    dialled: Option<Rank>,
    ours: Vec<u8>,
    sent: usize,
    theirs: Vec<u8>,
}

impl Handshake {
    fn new(socket: Socket, me: Rank, dialled: Option<Rank>) -> io::Result<Self> {
        let mut challenge = [0; 16];
        getrandom::fill(&mut challenge).map_err(|error| io::Error::other(error.to_string()))?;
        Ok(Self {
            socket,
            dialled,
            ours: [&MAGIC[..], &me.0.to_le_bytes(), &challenge].concat(),
            sent: 0,
            theirs: Vec::new(),
        })
    }

    /// The peer's rank once both ends have given proof. `InvalidData` means that its proof is wrong.
    fn advance(&mut self, key: &[u8; 32], checks_user: bool) -> io::Result<Rank> {
        // The role keeps an intruder from passing one listener's proof on to another.
        let dialler = self.dialled.is_some();
        let proof = |dialler: bool, prover: &[u8], verifier: &[u8]| {
            let hellos = [&prover[..HELLO_BYTES], &verifier[..HELLO_BYTES]];
            blake3::keyed_hash(key, &[&[dialler as u8], hellos[0], hellos[1]].concat())
        };
        self.exchange(HELLO_BYTES)?;
        let user = || sys::socket_peer(self.socket.as_raw_fd()).map(|peer| peer.uid);
        if !self.theirs.starts_with(MAGIC) || checks_user && user() != Some(sys::user()) {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if self.ours.len() == HELLO_BYTES {
            let ours = proof(dialler, &self.ours, &self.theirs);
            self.ours.extend(ours.as_bytes());
        }
        self.exchange(HANDSHAKE_BYTES)?;
        if proof(!dialler, &self.theirs, &self.ours) != self.theirs[HELLO_BYTES..] {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let rank = std::array::from_fn(|index| self.theirs[MAGIC.len() + index]);
        Ok(Rank(u32::from_le_bytes(rank)))
    }

    /// Sends all that is due, and reads until `bytes` have come.
    fn exchange(&mut self, bytes: usize) -> io::Result<()> {
        while self.sent < self.ours.len() {
            let unsent = &self.ours[self.sent..];
            self.sent += self.socket.send_with_flags(unsent, libc::MSG_NOSIGNAL)?;
        }
        let wanted = bytes.saturating_sub(self.theirs.len()) as u64;
        (&self.socket).take(wanted).read_to_end(&mut self.theirs)?;
        if self.theirs.len() < bytes {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        Ok(())
    }
}
