//! What one rank does.

use std::ops::Range;

use crate::{Action, Buffer, CollectiveOp, Expectation, Op, Rejection};

/// What one rank does.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(crate) ops: Box<[Op]>,
    /// Where each lane after the first starts.
    pub(crate) lane_starts: Box<[u32]>,
    /// Each scratch buffer's place in the table of shapes.
    pub(crate) scratch: Box<[u32]>,
    pub(crate) colls: Box<[CollectiveOp]>,
    pub(crate) expectations: Box<[Expectation]>,
    pub(crate) rejection: Option<Box<Rejection>>,
    pub(crate) cut_short: bool,
}

impl Program {
    /// The operations of all lanes, lane after lane.
    pub fn ops(&self) -> &[Op] {
        &self.ops
    }

    /// What those operations do.
    pub fn actions(&self) -> impl DoubleEndedIterator<Item = Action> + ExactSizeIterator {
        self.ops.iter().map(|op| op.action)
    }

    /// The number of lanes: sequences that run side by side. Only imported files have several, and
    /// there each request is awaited by the next operation.
    pub fn lane_count(&self) -> usize {
        self.lane_starts.len() + 1
    }

    /// The operations of one lane.
    pub fn lane(&self, lane: usize) -> Range<u32> {
        let end_of = |lane: usize| {
            self.lane_starts
                .get(lane)
                .copied()
                .unwrap_or(self.ops.len() as u32)
        };
        lane.checked_sub(1).map_or(0, end_of)..end_of(lane)
    }

    /// The lane of an operation.
    pub fn lane_of(&self, index: u32) -> usize {
        self.lane_starts.partition_point(|&start| start <= index)
    }

    /// Input, output and each scratch buffer.
    pub fn buffers(&self) -> impl ExactSizeIterator<Item = Buffer> + use<> {
        (0..self.scratch.len() as u32 + 2).map(Buffer)
    }

    /// What `Action::Collective` refers to.
    pub fn collective_ops(&self) -> &[CollectiveOp] {
        &self.colls
    }

    /// What `Action::Expect` refers to.
    pub fn expectations(&self) -> &[Expectation] {
        &self.expectations
    }

    /// Whether it ends at a split that can never finish, so that what would follow is unknown.
    pub fn is_cut_short(&self) -> bool {
        self.cut_short
    }

    /// What is wrong with the last operation, if that is `Action::Reject`.
    pub fn rejection(&self) -> Option<&Rejection> {
        self.rejection.as_deref()
    }
}
