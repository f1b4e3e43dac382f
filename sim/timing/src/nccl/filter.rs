//! NCCL's algorithms and protocols, and the settings that restrict its choice among them.

use std::fmt;

use itertools::Itertools;
use quadrille_schedule::text::squeeze;

use crate::TimingError;
use crate::error::Result;

/// How NCCL routes a call. It is displayed as NCCL's example tuner spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NcclAlgo {
    /// A chain in each node, and two binary trees between nodes.
    Tree,
    /// Rings that visit the nodes in turn.
    Ring,
    /// Reduction in the NVLink switch.
    Nvls,
    /// Reduction in each node's switch, and two binary trees between nodes.
    NvlsTree,
    /// Parallel aggregated trees, for one rank a node.
    Pat,
    /// Sends and receives.
    Direct,
}

/// How a receiver learns that data has arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NcclProto {
    /// A flag beside every 4 bytes.
    Ll,
    /// A flag beside every 120 bytes.
    Ll128,
    /// A memory fence after each chunk.
    Simple,
}

const ALGORITHMS: [&str; 6] = ["tree", "ring", "nvls", "nvls_tree", "pat", "direct"];
const PROTOCOLS: [&str; 3] = ["ll", "ll128", "simple"];

impl NcclProto {
    pub(super) const ALL: [Self; 3] = [Self::Ll, Self::Ll128, Self::Simple];

    /// This protocol's entry in a row for LL, LL128 and Simple.
    pub(super) fn of<T: Copy>(self, row: [T; 3]) -> T {
        row[self as usize]
    }
}

impl fmt::Display for NcclAlgo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(ALGORITHMS[*self as usize])
    }
}

impl fmt::Display for NcclProto {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.of(PROTOCOLS))
    }
}

/// What `NCCL_ALGO` and `NCCL_PROTO` allow; by default, everything. As in NCCL, they do not bind
/// sends and receives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AlgoFilter {
    banned_algorithms: [bool; 5],
    banned_protocols: [bool; 3],
}

impl AlgoFilter {
    /// Sets `algo` or `proto` to a list such as `ring,tree`, or to all but one such as `^nvls`.
    pub fn set(&mut self, name: &str, list: &str) -> Result<()> {
        let (banned, names): (&mut [bool], &[&str]) = match squeeze(name).trim_start_matches("nccl")
        {
            "algo" | "algorithm" => (&mut self.banned_algorithms, &ALGORITHMS[..5]),
            "proto" | "protocol" => (&mut self.banned_protocols, &PROTOCOLS),
            _ => {
                return Err(TimingError::Unfit(format!(
                    "NCCL's model has no parameter `{name}`; it has `algo` and `proto`"
                )));
            }
        };
        let excluded = list.trim().strip_prefix('^');
        let position = |item: &str| {
            let position = names.iter().position(|it| squeeze(it) == squeeze(item));
            position.ok_or_else(|| {
                let names = names.join(", ");
                TimingError::Unfit(format!("`{name}` cannot be `{item}`; it takes {names}"))
            })
        };
        let items = excluded.unwrap_or(list).split(',');
        let listed: Vec<usize> = items.map(position).try_collect()?;
        for (index, banned) in banned.iter_mut().enumerate() {
            *banned = listed.contains(&index) == excluded.is_some();
        }
        Ok(())
    }

    pub(crate) fn rings() -> Self {
        Self {
            banned_algorithms: std::array::from_fn(|index| index != NcclAlgo::Ring as usize),
            ..Self::default()
        }
    }

    /// This filter, but for the settings that `other` makes.
    pub(crate) fn overridden_by(mut self, other: Self) -> Self {
        if other.banned_algorithms.contains(&true) {
            self.banned_algorithms = other.banned_algorithms;
        }
        if other.banned_protocols.contains(&true) {
            self.banned_protocols = other.banned_protocols;
        }
        self
    }

    pub(super) fn allow(&self, algorithm: NcclAlgo, protocol: NcclProto) -> bool {
        algorithm == NcclAlgo::Direct
            || !(self.banned_algorithms[algorithm as usize] || protocol.of(self.banned_protocols))
    }
}
