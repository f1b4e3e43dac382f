//! Calls whose arguments are wrong on their face.

use std::ops::Range;

use crate::{Collective, Members};

/// Why a rank's call was invalid. The builder records it in place of the operation, so every
/// operation in a schedule is well formed and the checker can still report the call.
#[derive(Clone, Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Rejection {
    /// `peer` is not a rank of a group of `size`.
    Peer { peer: i64, size: u32 },
    /// An imported step communicates, but its thread block has no such peer, or names its own rank.
    NoPeer,
    /// `root` is not a rank of a group of `size`.
    Root { root: i64, size: u32 },
    /// `start..end` is not within `len` of `unit`, such as chunks.
    Range {
        start: i64,
        end: i64,
        len: u64,
        unit: &'static str,
    },
    /// A slice was cut into `count` chunks, which is not positive.
    ChunkCount { count: i64 },
    /// The rank has no such `buffer` to give to `collective`.
    MissingBuffer {
        collective: Collective,
        buffer: &'static str,
    },
    /// A split's colour is negative without being "no colour", or is not a C `int`.
    Color(i128),
    /// A split's key is not a C `int`.
    Key(i128),
    /// The group came from a split that gave this rank no colour.
    NullGroup,
    /// This rank is not among the group's `members`.
    ForeignGroup { members: Members },
    /// A list of members holds `rank` twice.
    DuplicateMember { rank: i64 },
    /// A group's members are not those that were `intended`.
    UnintendedGroup { intended: Members, actual: Members },
}

impl Rejection {
    /// A [`Range`](Self::Range).
    pub fn range(Range { start, end }: Range<i64>, len: u64, unit: &'static str) -> Self {
        Self::Range {
            start,
            end,
            len,
            unit,
        }
    }
}
