//! What each collective promises, element by element, as MPI defines it.

use quadrille_schedule::Collective::{self, *};
use quadrille_schedule::{Case, Counts};

use super::values::Element;

/// One call of a collective, with real counts.
#[derive(Clone, Debug)]
pub struct Contract {
    /// What is computed.
    pub collective: Collective,
    /// How many take part.
    pub ranks: usize,
    /// Unused by collectives that have none.
    pub root: usize,
    /// The elements in each part.
    pub counts: Counts,
}

impl Contract {
    pub fn new(case: &Case, counts: &Counts) -> Self {
        Self {
            collective: case.collective,
            ranks: case.ranks() as usize,
            root: case.root.index(),
            counts: counts.clone(),
        }
    }

    /// The ranks that a rank's result depends on, however short their parts are.
    pub(super) fn senders(&self, rank: usize) -> Vec<usize> {
        if self.collective == Barrier {
            return (0..self.ranks).collect();
        }
        let single = Self {
            counts: Counts::Uniform(1),
            ..*self
        };
        single
            .promised(rank)
            .concat()
            .iter()
            .map(|operand| operand.rank)
            .collect()
    }

    /// The length of each part of a rank's input. No parts means no buffer.
    pub(super) fn input_parts(&self, rank: usize) -> Vec<usize> {
        match self.collective.even() {
            Barrier => Vec::new(),
            Broadcast | Scatter if rank != self.root => Vec::new(),
            ReduceScatter | Scatter => self.each(|to| to),
            Alltoall => self.each(|to| rank * self.ranks + to),
            _ => vec![self.count(rank)],
        }
    }

    /// The length of each part of a rank's output.
    pub(super) fn output_parts(&self, rank: usize) -> Vec<usize> {
        match self.collective.even() {
            Barrier => Vec::new(),
            Reduce | Gather if rank != self.root => Vec::new(),
            Allgather | Gather => self.each(|from| from),
            Alltoall => self.each(|from| from * self.ranks + rank),
            _ => vec![self.count(rank)],
        }
    }

    /// For each element of a rank's output, its operands from left to right. No operand means no promise.
    pub(super) fn promised(&self, rank: usize) -> Vec<Vec<Element>> {
        let mut promised = Vec::new();
        for (part, len) in self.output_parts(rank).into_iter().enumerate() {
            let (senders, their_part) = match self.collective.even() {
                Allreduce | Reduce => (0..self.ranks, 0),
                ReduceScatter => (0..self.ranks, rank),
                Scan => (0..rank + 1, 0),
                Exscan => (0..rank, 0),
                Allgather | Gather => (part..part + 1, 0),
                Alltoall => (part..part + 1, rank),
                Broadcast => (self.root..self.root + 1, 0),
                Scatter => (self.root..self.root + 1, rank),
                _ => (0..0, 0),
            };
            let start = |sender| self.input_parts(sender)[..their_part].iter().sum();
            let starts: Vec<(usize, usize)> = senders.map(|from| (from, start(from))).collect();
            promised.extend((0..len).map(|offset| {
                let operand = |&(rank, start)| Element {
                    rank,
                    index: start + offset,
                };
                starts.iter().map(operand).collect()
            }));
        }
        promised
    }

    fn each(&self, number: impl Fn(usize) -> usize) -> Vec<usize> {
        (0..self.ranks)
            .map(|other| self.count(number(other)))
            .collect()
    }

    fn count(&self, number: usize) -> usize {
        self.counts.get(number as u64).unwrap_or(0) as usize
    }
}
