//! The collectives and what each promises.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::Rank;
use crate::text::squeeze;
use Collective::*;

/// What a schedule claims to compute.
///
/// A buffer holds one *part* or one part per rank. In the `v` forms, parts have independent lengths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are MPI's")]
pub enum Collective {
    Allreduce,
    Reduce,
    ReduceScatter,
    ReduceScatterv,
    Allgather,
    Allgatherv,
    Alltoall,
    Alltoallv,
    Broadcast,
    Gather,
    Gatherv,
    Scatter,
    Scatterv,
    Scan,
    Exscan,
    Barrier,
    /// No promised result, as for a program of several collectives.
    Custom,
}

/// How much a buffer holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    /// The rank has no such buffer.
    Absent,
    /// One part.
    One,
    /// One part for each rank.
    All,
}

const NAMES: [(Collective, &str); 17] = [
    (Allreduce, "allreduce"),
    (Reduce, "reduce"),
    (ReduceScatter, "reduce_scatter"),
    (ReduceScatterv, "reduce_scatterv"),
    (Allgather, "allgather"),
    (Allgatherv, "allgatherv"),
    (Alltoall, "alltoall"),
    (Alltoallv, "alltoallv"),
    (Broadcast, "broadcast"),
    (Gather, "gather"),
    (Gatherv, "gatherv"),
    (Scatter, "scatter"),
    (Scatterv, "scatterv"),
    (Scan, "scan"),
    (Exscan, "exscan"),
    (Barrier, "barrier"),
    (Custom, "custom"),
];

const EVEN_AND_UNEVEN: [(Collective, Collective); 5] = [
    (ReduceScatter, ReduceScatterv),
    (Allgather, Allgatherv),
    (Alltoall, Alltoallv),
    (Gather, Gatherv),
    (Scatter, Scatterv),
];

impl Collective {
    /// Every collective.
    pub fn all() -> impl Iterator<Item = Self> {
        NAMES.iter().map(|&(collective, _)| collective)
    }

    /// The name used in files and on the command line.
    pub fn name(self) -> &'static str {
        NAMES[self as usize].1
    }

    /// The form with equal parts.
    pub fn even(self) -> Self {
        EVEN_AND_UNEVEN
            .iter()
            .find(|pair| pair.1 == self)
            .map_or(self, |pair| pair.0)
    }

    /// The `v` form, or this collective if it has none.
    pub fn uneven(self) -> Self {
        EVEN_AND_UNEVEN
            .iter()
            .find(|pair| pair.0 == self)
            .map_or(self, |pair| pair.1)
    }

    /// Whether this is a `v` form.
    pub fn is_uneven(self) -> bool {
        self.even() != self
    }

    /// Whether one rank has a special role.
    pub fn has_root(self) -> bool {
        matches!(
            self,
            Reduce | Broadcast | Gather | Gatherv | Scatter | Scatterv
        )
    }

    /// Whether the result depends on an operator.
    pub fn reduces(self) -> bool {
        matches!(
            self,
            Allreduce | Reduce | ReduceScatter | ReduceScatterv | Scan | Exscan
        )
    }

    /// Whether input and output may share memory.
    pub fn has_in_place_form(self) -> bool {
        !matches!(self, Alltoallv | Barrier)
    }

    /// What a rank's input holds.
    #[doc(hidden)]
    pub fn input(self, is_root: bool) -> Extent {
        match self {
            Barrier => Extent::Absent,
            Broadcast | Scatter | Scatterv if !is_root => Extent::Absent,
            ReduceScatter | ReduceScatterv | Alltoall | Alltoallv | Scatter | Scatterv => {
                Extent::All
            }
            _ => Extent::One,
        }
    }

    /// What a rank's output holds.
    #[doc(hidden)]
    pub fn output(self, is_root: bool) -> Extent {
        match self {
            Barrier => Extent::Absent,
            Reduce | Gather | Gatherv if !is_root => Extent::Absent,
            Allgather | Allgatherv | Alltoall | Alltoallv | Gather | Gatherv => Extent::All,
            _ => Extent::One,
        }
    }

    /// What a rank's input and its output hold.
    #[doc(hidden)]
    pub fn extents(self, is_root: bool) -> (Extent, Extent) {
        (self.input(is_root), self.output(is_root))
    }

    /// The contract: part `part` of the output of `rank` is the reduction, in ascending order, over
    /// the returned ranks of the returned part of their inputs. No ranks means no promise.
    #[doc(hidden)]
    pub fn sources(self, ranks: u32, root: Rank, rank: Rank, part: u32) -> (Range<u32>, u32) {
        match self {
            Allreduce | Reduce => (0..ranks, 0),
            ReduceScatter | ReduceScatterv => (0..ranks, rank.0),
            Allgather | Allgatherv | Gather | Gatherv => (part..part + 1, 0),
            Alltoall | Alltoallv => (part..part + 1, rank.0),
            Broadcast => (root.0..root.0 + 1, 0),
            Scatter | Scatterv => (root.0..root.0 + 1, rank.0),
            Scan => (0..rank.0 + 1, 0),
            Exscan => (0..rank.0, 0),
            Barrier | Custom => (0..0, 0),
        }
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// A name that is no collective's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("`{0}` is not a collective; they are {all}", all = itertools::join(Collective::all(), ", "))]
pub struct UnknownCollective(String);

/// Takes the usual spellings: `allreduce`, `all_reduce`, `All-Reduce`, `MPI_Allreduce`, `bcast`.
impl FromStr for Collective {
    type Err = UnknownCollective;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let squeezed = squeeze(text);
        let bare = ["mpi", "nccl"]
            .iter()
            .find_map(|prefix| squeezed.strip_prefix(prefix));
        match bare.unwrap_or(&squeezed) {
            "bcast" => Ok(Broadcast),
            "reducescatterblock" => Ok(ReduceScatter),
            name => Self::all()
                .find(|collective| squeeze(collective.name()) == name)
                .ok_or_else(|| UnknownCollective(text.to_owned())),
        }
    }
}
