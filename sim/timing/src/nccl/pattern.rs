//! What NCCL can be asked to do.

use std::fmt;
use std::str::FromStr;

use quadrille_schedule::Collective;
use quadrille_schedule::text::squeeze;

use crate::TimingError;
use crate::error::Result;

/// One of NCCL's collectives, or a pattern of sends and receives that nccl-tests measures.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the names are NCCL's")]
pub enum Pattern {
    Allreduce,
    Allgather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Alltoall,
    Gather,
    Scatter,
    /// Every rank sends its buffer to the next, and receives that of the one before.
    SendRecv,
}

use Pattern::*;

const COLLECTIVES: [(Pattern, Option<Collective>); 9] = [
    (Allreduce, Some(Collective::Allreduce)),
    (Allgather, Some(Collective::Allgather)),
    (ReduceScatter, Some(Collective::ReduceScatter)),
    (Broadcast, Some(Collective::Broadcast)),
    (Reduce, Some(Collective::Reduce)),
    (Alltoall, Some(Collective::Alltoall)),
    (Gather, Some(Collective::Gather)),
    (Scatter, Some(Collective::Scatter)),
    (SendRecv, None),
];

impl Pattern {
    /// Every pattern.
    pub fn all() -> impl Iterator<Item = Self> {
        COLLECTIVES.iter().map(|&(pattern, _)| pattern)
    }

    /// The collective that it computes; `sendrecv` is none.
    pub fn collective(self) -> Option<Collective> {
        COLLECTIVES[self as usize].1
    }

    /// As for its collective; `sendrecv` sends each byte once.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        self.collective().map_or(1.0, |it| it.bus_factor(ranks))
    }

    /// Whether the size counts one part for each rank.
    pub(crate) fn has_parts(self) -> bool {
        self.collective().is_some_and(|it| it.parts(2) > 1)
    }

    /// Whether NCCL runs it as sends and receives, with no algorithm to choose.
    pub(super) fn is_direct(self) -> bool {
        matches!(self, Alltoall | Gather | Scatter | SendRecv)
    }

    /// The hops, one after another, of a ring over `members`.
    pub(super) fn ring_hops(self, members: u32) -> f64 {
        f64::from(members - 1) * if self == Allreduce { 2.0 } else { 1.0 }
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.collective().map_or("sendrecv", Collective::name))
    }
}

impl TryFrom<Collective> for Pattern {
    type Error = TimingError;

    fn try_from(collective: Collective) -> Result<Self> {
        Self::all()
            .find(|pattern| pattern.collective() == Some(collective))
            .ok_or_else(|| unknown(collective.name()))
    }
}

/// Takes the usual spellings, and the names of nccl-tests' programs.
impl FromStr for Pattern {
    type Err = TimingError;

    fn from_str(text: &str) -> Result<Self> {
        let name = squeeze(text);
        match name.strip_suffix("perf").unwrap_or(&name) {
            "sendrecv" => Ok(SendRecv),
            name => Collective::from_str(name)
                .map_err(|_| unknown(text))?
                .try_into(),
        }
    }
}

fn unknown(name: &str) -> TimingError {
    let all = itertools::join(Pattern::all(), ", ");
    TimingError::Unfit(format!("NCCL has no `{name}`; it has {all}"))
}
