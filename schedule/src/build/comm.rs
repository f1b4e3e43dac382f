//! A rank's handles on groups.

use crate::{ContextId, Group};

/// One rank's handle on a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Comm(pub(super) u32);

impl Comm {
    /// All ranks.
    pub const WORLD: Self = Self(u32::MAX);
    /// What a split gives a rank that has no colour.
    pub const NULL: Self = Self(u32::MAX - 1);
}

pub(super) struct Handle {
    pub group: Group,
    /// This rank's place in the group, if it is a member.
    pub place: Option<u32>,
    /// Interned at the first message.
    pub context: Option<ContextId>,
    /// The lazily created group that must exist before this one is used.
    pub lazy: Option<Comm>,
}
