//! Which receive takes which send. With no wildcards this does not depend on timing.

use rayon::prelude::*;

use crate::{Action, ContextId, OpRef, Program, Rank};

/// The other end of every message.
#[derive(Debug)]
pub struct Matching {
    partners: Vec<Box<[u32]>>,
}

const NONE: u32 = u32::MAX;
const NOT_NEEDED: u32 = u32::MAX - 1;

/// One end of a message, ordered so that each connection's ends are together, first in first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct End {
    /// The peer, with the top bit set for a receive.
    peer: u32,
    context: ContextId,
    index: u32,
}

const RECEIVE: u32 = 1 << 31;

impl Matching {
    pub(crate) fn new(programs: &[Program], queue_depth: Option<u32>) -> Self {
        let ends: Vec<Box<[End]>> = programs
            .par_iter()
            .with_min_len(8)
            .map(sorted_ends)
            .collect();
        let partners_of = |(rank, program): (usize, &Program)| {
            let mut partners = vec![NONE; program.ops.len()].into_boxed_slice();
            for mine in ends[rank].chunk_by(|a, b| (a.peer, a.context) == (b.peer, b.context)) {
                let End { peer, context, .. } = mine[0];
                let seen_from_peer = rank as u32 | (!peer & RECEIVE);
                let theirs = connection(&ends[(peer & !RECEIVE) as usize], seen_from_peer, context);
                for (end, other) in mine.iter().zip(theirs) {
                    partners[end.index as usize] = other.index;
                }
            }
            if let Some(depth) = queue_depth {
                find_room(
                    program,
                    Rank(rank as u32),
                    &ends,
                    depth as usize,
                    &mut partners,
                );
            }
            partners
        };
        Self {
            partners: programs
                .par_iter()
                .with_min_len(8)
                .enumerate()
                .map(partners_of)
                .collect(),
        }
    }

    /// For a send or a receive, the index of the other end among its peer's operations.
    pub fn partner(&self, at: OpRef) -> Option<u32> {
        Some(self.partners[at.rank.index()][at.index as usize]).filter(|&index| index < NOT_NEEDED)
    }

    /// For an [`Action::AwaitRoom`], whether the queue has room whatever the peer does. If not,
    /// [`partner`](Self::partner) is the receive that makes room.
    pub fn has_room(&self, at: OpRef) -> bool {
        self.partners[at.rank.index()][at.index as usize] == NOT_NEEDED
    }
}

fn sorted_ends(program: &Program) -> Box<[End]> {
    let end = |(op, index): (&crate::Op, u32)| match op.action {
        Action::Send { context, peer, .. } => Some(End {
            peer: peer.0,
            context,
            index,
        }),
        Action::Recv { context, peer, .. } => Some(End {
            peer: peer.0 | RECEIVE,
            context,
            index,
        }),
        _ => None,
    };
    let mut ends: Box<[End]> = program.ops.iter().zip(0..).filter_map(end).collect();
    ends.sort_unstable();
    ends
}

fn connection(ends: &[End], peer: u32, context: ContextId) -> impl Iterator<Item = &End> {
    let first = ends.partition_point(|end| (end.peer, end.context) < (peer, context));
    ends[first..]
        .iter()
        .take_while(move |end| (end.peer, end.context) == (peer, context))
}

/// Send number `k` of a connection has room once receive number `k - depth` is done.
fn find_room(
    program: &Program,
    rank: Rank,
    ends: &[Box<[End]>],
    depth: usize,
    partners: &mut [u32],
) {
    for (op, index) in program.ops.iter().zip(0..) {
        if let Action::AwaitRoom { context, peer } = op.action {
            let place = |of: Rank, peer, index| {
                ends[of.index()].partition_point(|end| {
                    *end < End {
                        peer,
                        context,
                        index,
                    }
                })
            };
            let sent = place(rank, peer.0, index) - place(rank, peer.0, 0);
            let receives = place(peer, rank.0 | RECEIVE, 0)..place(peer, rank.0 | RECEIVE, NONE);
            partners[index as usize] = match sent.checked_sub(depth) {
                None => NOT_NEEDED,
                Some(earlier) => ends[peer.index()][receives]
                    .get(earlier)
                    .map_or(NONE, |end| end.index),
            };
        }
    }
}
