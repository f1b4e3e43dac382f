//! Which receive takes which send. With no wildcards this does not depend on timing.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rayon::prelude::*;

use crate::{Action, CommId, OpRef, Program, Rank};

/// The other end of every message.
#[derive(Debug)]
pub struct Matching {
    /// For each rank's operations in turn. A sender fills in both ends, so that each is sought once.
    partners: Box<[AtomicU32]>,
    /// Where each rank's start.
    starts: Box<[usize]>,
}

const NONE: u32 = u32::MAX;
const NOT_NEEDED: u32 = u32::MAX - 1;

/// One end of a message, ordered so that each connection's ends are together, first in first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct MessageEnd {
    connection: (Rank, CommId),
    index: u32,
}

impl Matching {
    pub(crate) fn new(programs: &[Program], queue_depth: Option<u32>) -> Self {
        let mut total = 0;
        let start = |program: &Program| {
            total += program.ops.len();
            total - program.ops.len()
        };
        let starts = programs.iter().map(start).collect();
        let partners: Vec<_> = (0..total)
            .into_par_iter()
            .with_min_len(1 << 16)
            .map(|_| AtomicU32::new(NONE))
            .collect();
        let matching = Self {
            partners: partners.into(),
            starts,
        };
        let ranks = || programs.par_iter().with_min_len(8);
        let receives: Vec<Box<[MessageEnd]>> = ranks()
            .map_init(Vec::new, |ends, program| {
                sorted_ends(program, ends, |action| match action {
                    Action::Recv { comm_id, peer, .. } => Some((peer, comm_id)),
                    _ => None,
                })
                .into()
            })
            .collect();
        ranks()
            .enumerate()
            .for_each_init(Vec::new, |ends, (rank, program)| {
                let sends = sorted_ends(program, ends, |action| match action {
                    Action::Send { comm_id, peer, .. } => Some((peer, comm_id)),
                    _ => None,
                });
                let rank = Rank(rank as u32);
                matching.pair(rank, sends, &receives);
                if let Some(depth) = queue_depth {
                    matching.find_room(rank, program, sends, &receives, depth as usize);
                }
            });
        matching
    }

    /// For a send or a receive, the index of the other end among its peer's operations.
    #[inline]
    pub fn partner(&self, at: OpRef) -> Option<u32> {
        Some(self.slot(at.rank, at.index).load(Relaxed)).filter(|&index| index < NOT_NEEDED)
    }

    /// For an [`Action::AwaitRoom`], whether the queue has room whatever the peer does. If not,
    /// [`partner`](Self::partner) is the receive that makes room.
    pub fn has_room(&self, at: OpRef) -> bool {
        self.slot(at.rank, at.index).load(Relaxed) == NOT_NEEDED
    }

    #[inline]
    fn slot(&self, rank: Rank, index: u32) -> &AtomicU32 {
        &self.partners[self.starts[rank.index()] + index as usize]
    }

    fn pair(&self, rank: Rank, sends: &[MessageEnd], receives: &[Box<[MessageEnd]>]) {
        for sends in sends.chunk_by(|a, b| a.connection == b.connection) {
            let (peer, comm_id) = sends[0].connection;
            let theirs = from_start(&receives[peer.index()], (rank, comm_id));
            let theirs = theirs
                .iter()
                .take_while(|end| end.connection == (rank, comm_id));
            for (send, receive) in sends.iter().zip(theirs) {
                self.slot(rank, send.index).store(receive.index, Relaxed);
                self.slot(peer, receive.index).store(send.index, Relaxed);
            }
        }
    }

    /// Send number `k` of a connection has room once receive number `k - depth` is done.
    fn find_room(
        &self,
        rank: Rank,
        program: &Program,
        sends: &[MessageEnd],
        receives: &[Box<[MessageEnd]>],
        depth: usize,
    ) {
        for (op, index) in program.ops.iter().zip(0..) {
            if let Action::AwaitRoom { comm_id, peer } = op.action {
                let connection = (peer, comm_id);
                let sent = from_start(sends, connection)
                    .partition_point(|end| *end < MessageEnd { connection, index });
                let makes_room = sent.checked_sub(depth).map_or(NOT_NEEDED, |earlier| {
                    let receive = from_start(&receives[peer.index()], (rank, comm_id)).get(earlier);
                    receive
                        .filter(|end| end.connection == (rank, comm_id))
                        .map_or(NONE, |end| end.index)
                });
                self.slot(rank, index).store(makes_room, Relaxed);
            }
        }
    }
}

fn sorted_ends<'a>(
    program: &Program,
    ends: &'a mut Vec<MessageEnd>,
    connection: impl Fn(Action) -> Option<(Rank, CommId)>,
) -> &'a [MessageEnd] {
    ends.clear();
    for (action, index) in program.actions().zip(0..) {
        ends.extend(connection(action).map(|connection| MessageEnd { connection, index }));
    }
    ends.sort_unstable();
    ends
}

/// The ends from the first of `connection` on.
fn from_start(ends: &[MessageEnd], connection: (Rank, CommId)) -> &[MessageEnd] {
    &ends[ends.partition_point(|end| end.connection < connection)..]
}
