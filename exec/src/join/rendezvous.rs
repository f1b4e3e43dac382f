//! The first meeting: every rank calls rank 0, which tells each about the others.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, ToSocketAddrs};
use std::time::Duration;

use quadrille_schedule::Rank;
use socket2::{SockAddr, Socket};

use super::{LOOPBACK, Launch, Meeting, deadline, listen, send_all};
use crate::Error;
use crate::control::digest;

const HUB: Rank = Rank(0);

/// Rank 0's connections to all others, or another rank's connection to rank 0.
pub(super) struct Star {
    me: Rank,
    sockets: BTreeMap<Rank, Socket>,
    timeout: Duration,
}

impl Star {
    pub fn form(launch: &Launch, timeout: Duration) -> Result<Self, Error> {
        let name = launch.address.as_deref().unwrap_or("this job's socket");
        let address = hub_address(launch)
            .map_err(|error| Error::io(format_args!("resolve `{name}`"), error))?;
        let mut meeting = Meeting {
            me: launch.rank,
            key: launch.key(),
            dial: BTreeMap::new(),
            listener: None,
            expect: Default::default(),
        };
        let listener;
        if launch.rank == HUB {
            listener = listen(&address)
                .map_err(|error| Error::io(format_args!("listen on {name}"), error))?;
            meeting.listener = Some(&listener);
            meeting.expect.extend((1..launch.size as u32).map(Rank));
        } else {
            meeting.dial.insert(HUB, address);
        }
        Ok(Self {
            me: launch.rank,
            sockets: meeting.hold(deadline(timeout))?,
            timeout,
        })
    }

    /// The address by which this rank reached another, which is where the rest can reach it.
    pub fn own_ip(&self) -> IpAddr {
        let mut sockets = self.sockets.values();
        let address = sockets.find_map(|socket| socket.local_addr().ok()?.as_socket());
        address.map_or(LOOPBACK, |address| address.ip())
    }

    /// Texts are single lines.
    pub fn allgather(&self, mine: String) -> io::Result<Vec<String>> {
        if self.me != HUB {
            self.write(HUB, &mine)?;
            return Ok(serde_json::from_str(&self.read(HUB)?)?);
        }
        let theirs = self.sockets.keys().map(|&rank| self.read(rank));
        let all: Vec<String> = [Ok(mine)]
            .into_iter()
            .chain(theirs)
            .collect::<Result<_, _>>()?;
        let table = serde_json::to_string(&all)?;
        for &rank in self.sockets.keys() {
            self.write(rank, &table)?;
        }
        Ok(all)
    }

    fn write(&self, to: Rank, line: &str) -> io::Result<()> {
        self.blocking(to, |socket| {
            send_all(socket, format!("{line}\n").as_bytes())
        })
    }

    fn read(&self, from: Rank) -> io::Result<String> {
        self.blocking(from, |socket| {
            let mut line = String::new();
            BufReader::new(socket).read_line(&mut line)?;
            match line.pop() {
                Some('\n') => Ok(line),
                _ => Err(io::Error::other("it gave up, or died")),
            }
        })
    }

    fn blocking<T>(&self, peer: Rank, act: impl Fn(&Socket) -> io::Result<T>) -> io::Result<T> {
        let socket = &self.sockets[&peer];
        socket.set_nonblocking(false)?;
        socket.set_read_timeout(Some(self.timeout))?;
        socket.set_write_timeout(Some(self.timeout))?;
        act(socket).map_err(|error| io::Error::other(format!("with rank {}: {error}", peer.0)))
    }
}

/// With no address the job is on one host, and meets at an abstract socket: that needs no free
/// port, and leaves no file behind.
fn hub_address(launch: &Launch) -> io::Result<SockAddr> {
    let Some(address) = &launch.address else {
        return SockAddr::unix(format!("\0quadrille-{:016x}", digest(launch.key())));
    };
    // Every rank must pick the same one of a name's addresses.
    let first = address.to_socket_addrs()?.min();
    Ok(first.ok_or(io::ErrorKind::NotFound)?.into())
}
