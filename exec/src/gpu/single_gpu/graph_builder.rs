//! Joins the ranks' plans into one graph, which orders only what the schedule orders.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use itertools::Itertools;

use super::rank_plan::{RankPlan, RankStep, TransferEnd};
use crate::gpu::device::CurrentGpu;
use crate::gpu::graph::{CudaGraph, CudaNode, GraphDraft};
use crate::gpu::pass::KernelPass;
use crate::{Error, Result};

/// One rank's progress through its plan.
struct RankCursor<'a> {
    part: &'a RankPlan,
    next_step: usize,
    /// The node that ends its last step.
    last: Option<CudaNode>,
    /// The messages of its present round that have both ends, and how many do not.
    messages: Vec<CudaNode>,
    unmatched: usize,
}

struct GraphBuilder<'a> {
    gpu: &'a CurrentGpu,
    draft: GraphDraft,
    cursors: HashMap<usize, RankCursor<'a>>,
    /// Ranks that are not in the middle of a round.
    free: Vec<usize>,
    /// Ends whose other end has not been reached, by their own rank, peer and direction.
    posted: HashMap<(usize, usize, bool), VecDeque<TransferEnd>>,
}

/// Every peer of a plan must be among `parts`.
pub fn build_graph(gpu: &CurrentGpu, parts: &[(usize, Arc<RankPlan>)]) -> Result<CudaGraph> {
    let cursor = |part| RankCursor {
        part,
        next_step: 0,
        last: None,
        messages: Vec::new(),
        unmatched: 0,
    };
    let mut builder = GraphBuilder {
        gpu,
        draft: GraphDraft::new(gpu)?,
        cursors: HashMap::from_iter(parts.iter().map(|(rank, part)| (*rank, cursor(part)))),
        free: parts.iter().map(|(rank, _)| *rank).collect(),
        posted: HashMap::new(),
    };
    // So that even a call with nothing to do has a node.
    builder.draft.add(gpu, &[], None)?;
    while let Some(rank) = builder.free.pop() {
        builder.advance(rank)?;
    }
    let stuck = builder.posted.iter().filter(|(_, ends)| !ends.is_empty());
    match stuck.map(|(&(rank, peer, _), _)| (rank, peer)).min() {
        Some((rank, peer)) => Err(mismatch(rank, peer, "their messages do not pair up")),
        None => builder.draft.instantiate(gpu),
    }
}

impl<'a> GraphBuilder<'a> {
    fn cursor(&mut self, rank: usize) -> &mut RankCursor<'a> {
        self.cursors.get_mut(&rank).expect("every peer has a plan")
    }

    /// Takes a free rank through one action.
    fn advance(&mut self, rank: usize) -> Result<()> {
        let cursor = self.cursor(rank);
        let (part, last) = (cursor.part, cursor.last);
        let Some(step) = part.steps.get(cursor.next_step) else {
            return Ok(());
        };
        cursor.next_step += 1;
        match step {
            RankStep::Local(pass) => {
                let pass = Some((&*part.kernels, pass));
                let node = self.draft.add(self.gpu, last.as_slice(), pass)?;
                self.cursor(rank).last = Some(node);
                self.free.push(rank);
            }
            RankStep::Round(ends) => {
                cursor.unmatched = ends.len();
                for &end in ends {
                    let (ours, theirs) =
                        ((rank, end.peer, end.sends), (end.peer, rank, !end.sends));
                    match self.posted.get_mut(&theirs).and_then(VecDeque::pop_front) {
                        Some(other) if end.sends => self.deliver(end, other)?,
                        Some(other) => self.deliver(other, end)?,
                        None => self.posted.entry(ours).or_default().push_back(end),
                    }
                }
            }
        }
        Ok(())
    }

    fn deliver(&mut self, send: TransferEnd, recv: TransferEnd) -> Result<()> {
        let (sender, receiver) = (recv.peer, send.peer);
        let (sent, expected) = (send.data.bytes, recv.data.bytes);
        if sent != expected {
            let how = format!("{sent} bytes are sent, and {expected} expected");
            return Err(mismatch(sender, receiver, &how));
        }
        let pass = match recv.with {
            Some(with) => KernelPass::new(&[with, send.data], recv.data),
            None => KernelPass::new(&[send.data], recv.data),
        };
        let lasts = [sender, receiver].map(|rank| self.cursors[&rank].last);
        let after = Vec::from_iter(lasts.into_iter().flatten().dedup());
        let pass = (sent > 0).then_some((&*self.cursors[&receiver].part.kernels, &pass));
        let node = self.draft.add(self.gpu, &after, pass)?;
        self.matched(sender, node)?;
        self.matched(receiver, node)
    }

    fn matched(&mut self, rank: usize, message: CudaNode) -> Result<()> {
        let cursor = self.cursor(rank);
        cursor.messages.push(message);
        cursor.unmatched -= 1;
        if cursor.unmatched == 0 {
            let end_of_round = match std::mem::take(&mut cursor.messages)[..] {
                [only] => only,
                ref messages => self.draft.add(self.gpu, messages, None)?,
            };
            self.cursor(rank).last = Some(end_of_round);
            self.free.push(rank);
        }
        Ok(())
    }
}

fn mismatch(one: usize, other: usize, how: &str) -> Error {
    error!(
        Mismatch,
        "ranks {one} and {other} made different calls: {how}"
    )
}
