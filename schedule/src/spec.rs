//! What an algorithm says about itself.

use std::sync::Arc;

use crate::Source;

/// What an algorithm says about itself.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Spec {
    /// What it is called in reports.
    pub name: String,
    /// Whether it is only for commutative operators.
    pub commutative: bool,
    /// The faults that it has on purpose.
    pub allows: Allowances,
    /// The texts that its [`Site`](crate::Site)s point into.
    #[doc(hidden)]
    pub sources: Vec<Arc<Source>>,
    /// What its preconditions looked at. The builder adds what the ranks look at.
    #[doc(hidden)]
    pub reads: Reads,
    /// For an imported file, the messages that each of its connections can hold.
    #[doc(hidden)]
    pub queue_depth: Option<u32>,
    /// A lower limit than the usual on the operations of all ranks together.
    #[doc(hidden)]
    pub ops_max: Option<usize>,
}

impl Spec {
    /// Whether it comes from another tool's file, whose author had no way to declare allowances.
    #[doc(hidden)]
    pub fn is_imported(&self) -> bool {
        self.queue_depth.is_some()
    }

    /// An algorithm for every operator, with no allowances.
    pub fn new(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..Self::default()
        }
    }
}

/// Faults that an algorithm declares. The executor makes the first and last harmless.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Allowances {
    /// It uses the caller's input as working space.
    pub writes_input: bool,
    /// Ranks may round their results differently.
    pub rank_dependent_order: bool,
    /// Some sends must finish before their receives are posted.
    pub needs_buffering: bool,
}

/// The parts of a case that an algorithm looked at. Cases that differ elsewhere give the same operations.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Reads {
    /// Which ranks share a node or another unit.
    pub layout: bool,
    /// Whether the call is in place.
    pub placement: bool,
}

impl Reads {
    /// What either read.
    pub fn union(self, other: Self) -> Self {
        Self {
            layout: self.layout || other.layout,
            placement: self.placement || other.placement,
        }
    }
}
