//! Sets up a link to every other rank of a communicator.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::fs::File;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use quadrille_schedule::Rank;
use serde::{Deserialize, Serialize};

use super::queue::QueuePair;
use super::segment::Segment;
use super::tcp::TcpLink;
use crate::bootstrap::{Connector, listen_on};
use crate::control::CallWaiter;
use crate::{Backend, Error, Result, sys};

/// What a peer tries to read, to find out whether the kernel lets it.
static PROBE: u64 = u64::from_le_bytes(*b"readable");

pub(super) enum PeerLink {
    Own,
    Shared(QueuePair),
    Tcp(TcpLink),
}

#[derive(Serialize, Deserialize)]
struct PeerInfo {
    listener: Option<SocketAddr>,
    pid: u32,
    /// From the first rank of each node, the descriptor of the node's segment.
    segment: Option<i32>,
    probe_address: usize,
}

/// Returns the links by rank, and this node's segment if it has one.
pub(super) fn connect(waiter: &mut CallWaiter) -> Result<(Vec<PeerLink>, Option<Arc<Segment>>)> {
    let (group, me) = (waiter.group, waiter.group.rank());
    let is_near = |&rank: &Rank| match group.backend() {
        Backend::Threads => true,
        Backend::Tcp => rank == me,
        _ => group.place(rank) == group.place(me),
    };
    let (near, far): (Vec<Rank>, Vec<Rank>) = group.ranks().partition(is_near);
    let (ip, key) = group.ip_and_key();
    let listener = (!far.is_empty()).then(|| listen_on(ip)).transpose()?;
    let file = (near.len() > 1 && near[0] == me).then(|| Segment::create(near.len()));
    let file = (file.transpose()).map_err(|error| Error::io("create shared memory", error))?;
    let mine = PeerInfo {
        listener: listener.as_ref().map(|(_, address)| *address),
        pid: std::process::id(),
        segment: file.as_ref().map(File::as_raw_fd),
        probe_address: &raw const PROBE as usize,
    };
    let peers = waiter.allgather(&mine)?;

    let segment = attach(&peers[near[0].index()], &near, me);
    let segment = segment.map_err(|error| waiter.blame_elsewhere(error))?;
    let address = |&rank: &Rank| Some((rank, peers[rank.index()].listener?.into()));
    let (lower, higher) = far.split_at(far.partition_point(|&rank| rank < me));
    let connector = Connector {
        me,
        key,
        checks_user: false,
        dial: lower.iter().filter_map(address).collect(),
        listener: listener.as_ref().map(|(socket, _)| socket),
        expect: higher.iter().copied().collect(),
    };
    let sockets = connector.connect(|missing| waiter.check(Some(missing)).map(drop))?;

    // This also keeps the file open until every rank has mapped it.
    let readable = near.iter().all(|rank| can_read(&peers[rank.index()]));
    let direct = !waiter.allgather(&readable)?.contains(&false);

    let mut links = BTreeMap::from([(me, PeerLink::Own)]);
    for (rank, socket) in sockets {
        let stream = TcpLink::new(socket).map_err(|error| Error::io("set up a link", error))?;
        links.insert(rank, PeerLink::Tcp(stream));
    }
    for (number, &rank) in near.iter().enumerate() {
        if let Some(segment) = segment.clone().filter(|_| rank != me) {
            let pid = direct.then_some(peers[rank.index()].pid);
            links.insert(rank, PeerLink::Shared(QueuePair::new(segment, number, pid)));
        }
    }
    Ok((links.into_values().collect(), segment))
}

fn attach(owner: &PeerInfo, near: &[Rank], me: Rank) -> Result<Option<Arc<Segment>>> {
    let Some(descriptor) = owner.segment else {
        return Ok(None);
    };
    let path = format!("/proc/{}/fd/{descriptor}", owner.pid);
    let number = near.partition_point(|&rank| rank < me);
    let file = File::options().read(true).write(true).open(&path);
    let segment = (file.and_then(|file| Segment::map(&file, near.len(), number)))
        .map_err(|error| Error::io(format_args!("map shared memory at {path}"), error))?;
    Ok(Some(Arc::new(segment)))
}

/// Containers and Yama often forbid it.
fn can_read(peer: &PeerInfo) -> bool {
    let mut word = 0_u64;
    let into = (&raw mut word).cast();
    // SAFETY: `word` is writable for its size.
    let read = unsafe { sys::read_process(peer.pid, peer.probe_address, into, size_of::<u64>()) };
    read.is_ok() && word == PROBE
}
