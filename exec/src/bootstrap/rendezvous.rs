//! The first step: every rank connects to rank 0, which tells each about the others.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::{Duration, Instant};

use quadrille_schedule::Rank;
use serde::Serialize;
use serde::de::DeserializeOwned;
use socket2::{SockAddr, Socket};

use super::handshake::{Connector, listen};
use super::launcher::Launch;
use super::secret;
use crate::digest::digest;
use crate::error::ErrorDetail;
use crate::sys::{self, Poller, send_all};
use crate::{Error, ErrorKind, Result};

pub(super) const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const ROOT: Rank = Rank(0);

/// How much longer than rank 0 the others wait, since only it can tell who is missing.
const GRACE: Duration = Duration::from_secs(2);

/// A socket refuses a timeout of zero.
const TIMEOUT_MIN: Duration = Duration::from_millis(1);

/// The result of a step, or why the job cannot begin and whose fault that is.
type StepResult<T> = Result<T, (Option<Rank>, ErrorDetail)>;

/// Rank 0's connections to all others, or another rank's connection to rank 0.
pub(super) struct RootLinks {
    me: Rank,
    /// What every rank has proved.
    pub key: [u8; 32],
    sockets: BTreeMap<Rank, Socket>,
    timeout: Duration,
}

impl RootLinks {
    /// Returns once every rank has come, with the address at which the others can reach this one.
    pub fn form(launch: &Launch, timeout: Duration) -> Result<(Self, IpAddr)> {
        let name = launch.address.as_deref().unwrap_or("this job's socket");
        let address = root_address(launch)
            .map_err(|error| Error::io(format_args!("resolve `{name}`"), error))?;
        // Anyone can guess a job id. On a Unix socket the kernel vouches for the peer's user.
        let is_guessable = !launch.is_token_secret();
        let uses_file = is_guessable && launch.address.is_some();
        let secret = uses_file.then(secret::of_user).transpose()?;
        let mut connector = Connector {
            me: launch.rank,
            key: launch.key(&secret.unwrap_or_default()),
            checks_user: is_guessable && !uses_file,
            dial: BTreeMap::new(),
            listener: None,
            expect: Default::default(),
        };
        let (key, wide) = (connector.key, wide_address(name, &address));
        let listener;
        if launch.rank == ROOT {
            let reachable = wide.as_ref().filter(|_| launch.spans_hosts);
            listener = listen(reachable.unwrap_or(&address))
                .map_err(|error| Error::io(format_args!("listen on {name}"), error))?;
            connector.listener = Some(&listener);
            connector.expect.extend((1..launch.size as u32).map(Rank));
        } else {
            connector.dial.insert(ROOT, address);
        }
        let mut root = Self {
            me: launch.rank,
            key,
            sockets: BTreeMap::new(),
            timeout,
        };
        let connected = connector.connect_into(&mut root.sockets, deadline(timeout));
        let connected = connected
            .map_err(|error| advise(error, uses_file, wide.is_some() && !launch.spans_hosts));
        if root.me == ROOT {
            let ip = connected.map(|()| root.outward_ip().unwrap_or(LOOPBACK));
            let ip = root.announce(ip, IpAddr::clone)?;
            return Ok((root, ip));
        }
        connected?;
        // A rank on rank 0's host is reached as that is.
        let root_ip = root.receive(ROOT)?;
        let ip = root.outward_ip().unwrap_or(root_ip);
        Ok((root, ip))
    }

    pub fn allgather(&self, mine: String) -> Result<Vec<String>> {
        if self.me != ROOT {
            self.write(ROOT, &mine);
            return self.receive(ROOT);
        }
        // Every rank is read before any is answered, even if one has failed.
        let began = Instant::now();
        let left = || self.timeout.saturating_sub(began.elapsed());
        let read = |&rank| self.read(rank, left().max(TIMEOUT_MIN));
        let theirs = Vec::from_iter(self.sockets.keys().map(read));
        let all = [Ok(mine)].into_iter().chain(theirs).collect();
        self.announce(all, Vec::<String>::clone)
    }

    /// Runs `connect`, and returns when it has succeeded on every rank or failed on any.
    /// It must keep calling the function that it is given, which tells of failures elsewhere.
    pub fn run_together<T>(
        &self,
        connect: impl FnOnce(&mut dyn FnMut() -> Result<()>) -> Result<T>,
    ) -> Result<T> {
        let mut pending = Vec::from_iter(self.sockets.keys().copied());
        let outcome = connect(&mut || self.receive_reports(&mut pending, Duration::ZERO));
        if self.me != ROOT {
            let connected = self.announce(outcome, |_| ())?;
            return self.receive(ROOT).map(|()| connected);
        }
        let check = deadline(self.timeout.saturating_add(GRACE / 2));
        let outcome = outcome.and_then(|connected| {
            while let Some(&rank) = pending.first() {
                check(rank)?;
                self.receive_reports(&mut pending, TIMEOUT_MIN)?;
            }
            Ok(connected)
        });
        self.announce(outcome, |_| ())
    }

    fn receive_reports(&self, pending: &mut Vec<Rank>, timeout: Duration) -> Result<()> {
        let mut poller = Poller::default();
        (pending.iter()).for_each(|rank| poller.add(&self.sockets[rank], false));
        poller.wait(timeout);
        for (rank, ready) in std::mem::take(pending).into_iter().zip(poller.ready()) {
            match ready {
                true => self.receive::<()>(rank)?,
                false => pending.push(rank),
            }
        }
        Ok(())
    }

    /// This rank's end of a connection that leaves the host.
    fn outward_ip(&self) -> Option<IpAddr> {
        let ip = |end: io::Result<SockAddr>| Some(end.ok()?.as_socket()?.ip());
        self.sockets.values().find_map(|socket| {
            let (own, peer) = (ip(socket.local_addr())?, ip(socket.peer_addr()));
            (Some(own) != peer && !own.to_canonical().is_loopback()).then_some(own)
        })
    }

    fn announce<T, N: Serialize>(
        &self,
        outcome: Result<T>,
        result: impl FnOnce(&T) -> N,
    ) -> Result<T> {
        let result: StepResult<N> =
            (outcome.as_ref().map(result)).map_err(|it| (it.rank(), it.detail()));
        for &rank in self.sockets.keys() {
            self.write(rank, &result);
        }
        outcome
    }

    fn receive<T: DeserializeOwned>(&self, from: Rank) -> Result<T> {
        let result: StepResult<T> = self.read(from, self.timeout.saturating_add(GRACE))?;
        result.map_err(|(rank, detail)| match rank {
            Some(rank) => Error::from(detail).blaming(rank),
            None => Error::from(detail).in_peer(from),
        })
    }

    /// A peer that cannot be written to is named at the next step, when it does not answer.
    fn write(&self, to: Rank, value: &impl Serialize) {
        let json = serde_json::to_vec(value).expect("a result is plain data");
        let frame = [&(json.len() as u64).to_le_bytes()[..], &json].concat();
        let socket = self.blocking(to, self.timeout);
        let _ = socket.and_then(|socket| send_all(socket, &frame));
    }

    /// Takes no more than one frame, since news of a failure may follow at once.
    fn read<T: DeserializeOwned>(&self, from: Rank, timeout: Duration) -> Result<T> {
        let read = || -> io::Result<T> {
            let (mut socket, mut len, mut json) =
                (self.blocking(from, timeout)?, [0; 8], Vec::new());
            socket.read_exact(&mut len)?;
            socket
                .take(u64::from_le_bytes(len))
                .read_to_end(&mut json)?;
            Ok(serde_json::from_slice(&json)?)
        };
        read().map_err(|error| {
            let (kind, message) = match error.kind() {
                io::ErrorKind::WouldBlock => (ErrorKind::Timeout, "does not respond while joining"),
                _ if from == ROOT => (
                    ErrorKind::PeerFailed,
                    "died while joining, or has let in another process with this one's rank",
                ),
                _ => (ErrorKind::PeerFailed, "died while joining"),
            };
            Error::new(kind, message).blaming(from)
        })
    }

    fn blocking(&self, peer: Rank, timeout: Duration) -> io::Result<&Socket> {
        let socket = &self.sockets[&peer];
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        Ok(socket)
    }
}

pub(super) fn deadline(timeout: Duration) -> impl Fn(Rank) -> Result<()> {
    let began = Instant::now();
    move |missing| {
        if began.elapsed() < timeout {
            return Ok(());
        }
        Err(error!(Timeout, "did not join the job within {timeout:?}").blaming(missing))
    }
}

/// With no address the job is on one host, and meets at an abstract socket: that needs no free
/// port, and leaves no file behind.
fn root_address(launch: &Launch) -> io::Result<SockAddr> {
    let Some(address) = &launch.address else {
        // Two users' jobs can have one id.
        let user = (!launch.is_token_secret()).then(sys::user);
        let id = digest((launch.key(&[]), user));
        return SockAddr::unix(format!("\0quadrille-{id:016x}"));
    };
    // Every rank must pick the same one of a name's addresses.
    let first = address.to_socket_addrs()?.min();
    Ok(first.ok_or(io::ErrorKind::NotFound)?.into())
}

/// Debian and Ubuntu resolve a host's own name to loopback, where other hosts cannot call. For such
/// a name, this is the address that they can.
fn wide_address(name: &str, resolved: &SockAddr) -> Option<SockAddr> {
    let host = name.rsplit_once(':').map_or(name, |(host, _)| host);
    let means_loopback = host.eq_ignore_ascii_case("localhost")
        || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok();
    let address = (resolved.as_socket()).filter(|it| it.ip().is_loopback() && !means_loopback)?;
    let any: IpAddr = match address {
        SocketAddr::V4(_) => Ipv4Addr::UNSPECIFIED.into(),
        SocketAddr::V6(_) => Ipv6Addr::UNSPECIFIED.into(),
    };
    Some(SocketAddr::new(any, address.port()).into())
}

/// Adds the likely reasons why ranks on several hosts have not met.
fn advise(mut error: Error, uses_file: bool, stays_on_loopback: bool) -> Error {
    if stays_on_loopback && error.kind() == ErrorKind::Timeout {
        error = error.advising(
            "Rank 0 listens on loopback only: if the job spans hosts, set LOCAL_WORLD_SIZE",
        );
    }
    if uses_file {
        error = error.advising(&format!(
            "Hosts that do not share ~/{} need a copy of it, or QUADRILLE_TOKEN",
            secret::FILE
        ));
    }
    error
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_host_name_that_resolves_to_loopback_has_a_wide_address() {
        for (name, resolved, expected) in [
            ("node1:7", "127.0.1.1:7", Some("0.0.0.0:7")),
            ("node1:7", "10.0.0.1:7", None),
            ("localhost:7", "127.0.0.1:7", None),
            ("127.0.0.1:7", "127.0.0.1:7", None),
            ("[::1]:7", "[::1]:7", None),
        ] {
            let address = |text: &str| SockAddr::from(text.parse::<SocketAddr>().unwrap());
            let wide = wide_address(name, &address(resolved));
            assert_eq!(wide, expected.map(address), "{name}");
        }
    }
}
