//! Real element counts.

use std::fmt;
use std::sync::Arc;

use crate::Rank;

/// The elements in each part of a call's buffers. As in NCCL, an allgather's count is one rank's input.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Counts {
    /// Every part has this many.
    Uniform(u64),
    /// One count per rank: allgatherv, gatherv, scatterv and reduce_scatterv.
    PerRank(Arc<[u64]>),
    /// Alltoallv: what rank `i` sends to rank `j` stands at `i * ranks + j`.
    PerPair(Arc<[u64]>),
    /// Alltoallv as one rank knows it.
    OwnPairs {
        /// That rank.
        rank: Rank,
        /// What it sends to each rank.
        sends: Arc<[u64]>,
        /// What it receives from each rank.
        receives: Arc<[u64]>,
    },
}

impl Counts {
    /// The count numbered `index`, as [`Length::Count`](crate::Length::Count) numbers them.
    pub fn get(&self, index: u64) -> Option<u64> {
        match self {
            Self::Uniform(count) => Some(*count),
            Self::PerRank(counts) | Self::PerPair(counts) => counts.get(index as usize).copied(),
            Self::OwnPairs {
                rank,
                sends,
                receives,
            } => {
                let sender = index.checked_div(sends.len() as u64)? as usize;
                let receiver = index as usize % sends.len();
                if sender == rank.index() {
                    Some(sends[receiver])
                } else {
                    receives
                        .get(sender)
                        .copied()
                        .filter(|_| receiver == rank.index())
                }
            }
        }
    }
}

/// As `--count` takes it.
impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uniform(count) => count.fmt(f),
            Self::PerRank(counts)
            | Self::PerPair(counts)
            | Self::OwnPairs { sends: counts, .. } => {
                f.write_str(&itertools::join(counts.iter(), ","))
            }
        }
    }
}
