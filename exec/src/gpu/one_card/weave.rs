//! Joins the ranks' scripts into one graph, which orders only what the schedule orders.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::script::{Action, End, Script};
use crate::Error;
use crate::gpu::device::Bound;
use crate::gpu::graph::{Draft, Graph, Node};
use crate::gpu::job::Job;

/// One rank's progress through its script.
struct Strand<'a> {
    script: &'a Script,
    next_action: usize,
    /// The node that ends its last step.
    last: Option<Node>,
    /// The messages of its present round that have both ends, and how many do not.
    messages: Vec<Node>,
    unmatched: usize,
}

struct Loom<'a> {
    gpu: &'a Bound,
    draft: Draft,
    strands: HashMap<usize, Strand<'a>>,
    /// Ranks that are not in the middle of a round.
    free: Vec<usize>,
    /// Ends whose other end has not been reached, by their own rank, peer and direction.
    posted: HashMap<(usize, usize, bool), VecDeque<End>>,
}

/// Every peer of a script must be among `scripts`.
pub fn weave(gpu: &Bound, scripts: &[(usize, Arc<Script>)]) -> Result<Graph, Error> {
    let strand = |script| Strand {
        script,
        next_action: 0,
        last: None,
        messages: Vec::new(),
        unmatched: 0,
    };
    let mut loom = Loom {
        gpu,
        draft: Draft::new(gpu)?,
        strands: scripts
            .iter()
            .map(|(rank, script)| (*rank, strand(script)))
            .collect(),
        free: scripts.iter().map(|(rank, _)| *rank).collect(),
        posted: HashMap::new(),
    };
    // So that even a call with nothing to do has a node.
    loom.draft.add(gpu, &[], None)?;
    while let Some(rank) = loom.free.pop() {
        loom.advance(rank)?;
    }
    let stuck = loom.posted.iter().filter(|(_, ends)| !ends.is_empty());
    match stuck.map(|(&(rank, peer, _), _)| (rank, peer)).min() {
        Some((rank, peer)) => Err(mismatch(rank, peer, "their messages do not pair up")),
        None => loom.draft.instantiate(gpu),
    }
}

impl<'a> Loom<'a> {
    fn strand(&mut self, rank: usize) -> &mut Strand<'a> {
        self.strands
            .get_mut(&rank)
            .expect("every peer has a script")
    }

    /// Takes a free rank through one action.
    fn advance(&mut self, rank: usize) -> Result<(), Error> {
        let strand = self.strand(rank);
        let (script, last) = (strand.script, strand.last);
        let Some(action) = script.actions.get(strand.next_action) else {
            return Ok(());
        };
        strand.next_action += 1;
        match action {
            Action::Local(job) => {
                let node =
                    self.draft
                        .add(self.gpu, last.as_slice(), Some((&script.kernels, job)))?;
                self.strand(rank).last = Some(node);
                self.free.push(rank);
            }
            Action::Round(ends) => {
                strand.unmatched = ends.len();
                for &end in ends {
                    match self
                        .posted
                        .get_mut(&(end.peer, rank, !end.sends))
                        .and_then(VecDeque::pop_front)
                    {
                        Some(other) if end.sends => self.deliver(end, other)?,
                        Some(other) => self.deliver(other, end)?,
                        None => self
                            .posted
                            .entry((rank, end.peer, end.sends))
                            .or_default()
                            .push_back(end),
                    }
                }
            }
        }
        Ok(())
    }

    fn deliver(&mut self, send: End, recv: End) -> Result<(), Error> {
        let (sender, receiver) = (recv.peer, send.peer);
        let (sent, expected) = (send.data.bytes, recv.data.bytes);
        if sent != expected {
            return Err(mismatch(
                sender,
                receiver,
                &format!("{sent} bytes are sent, and {expected} expected"),
            ));
        }
        let job = match recv.with {
            Some(with) => Job::new(&[with, send.data], recv.data),
            None => Job::new(&[send.data], recv.data),
        };
        let mut after: Vec<_> = [sender, receiver]
            .iter()
            .filter_map(|rank| self.strands[rank].last)
            .collect();
        after.dedup();
        let kernels = &*self.strands[&receiver].script.kernels;
        let node = self
            .draft
            .add(self.gpu, &after, (sent > 0).then_some((kernels, &job)))?;
        self.matched(sender, node)?;
        self.matched(receiver, node)
    }

    fn matched(&mut self, rank: usize, message: Node) -> Result<(), Error> {
        let strand = self.strand(rank);
        strand.messages.push(message);
        strand.unmatched -= 1;
        if strand.unmatched == 0 {
            let end_of_round = match std::mem::take(&mut strand.messages)[..] {
                [only] => only,
                ref messages => self.draft.add(self.gpu, messages, None)?,
            };
            self.strand(rank).last = Some(end_of_round);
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
