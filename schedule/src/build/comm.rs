//! A rank's handles on groups.

use crate::{CommId, Group};

/// One rank's handle on a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comm(pub(super) u32);

impl Comm {
    /// All ranks.
    pub const WORLD: Self = Self(u32::MAX);
    /// What a split gives a rank that has no colour.
    pub const NULL: Self = Self(u32::MAX - 1);
}

pub(super) struct CommState {
    pub group: Group,
    /// This rank's group rank, if it is a member.
    pub member: Option<u32>,
    /// Interned at the first message.
    pub comm_id: Option<CommId>,
    /// The lazily created group that must exist before this one is used.
    pub lazy: Option<Comm>,
}
