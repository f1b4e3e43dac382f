//! One call of one schedule: the outermost, or a sub-collective on one group.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use quadrille_check::{Finding, Runtime};
use quadrille_schedule::{Counts, InstanceId, OpRef, Rank, Schedule, Slice};

use super::memory::{SharedSlice, within_limit};
use super::messages::Queues;
use super::threads::{Halted, Signal, Threads};
use crate::Result;

pub(super) struct CallFrame {
    /// A wait has no place if the user need not know of it.
    pub threads: Arc<Threads<Option<RunningOp>>>,
    pub schedule: Schedule,
    pub counts: Counts,
    /// For each rank of this schedule, its rank in the outermost one.
    pub world_ranks: Vec<Rank>,
    /// Whose rules the ranks keep. `None` in a sub-collective.
    pub runtime: Option<Runtime>,
    pub queues: Queues,
    /// For each collective that has not begun, the requests of those who have come, by group rank.
    pub arrivals: Mutex<HashMap<InstanceId, BTreeMap<u32, Signal>>>,
    /// Each rank's input, output and scratch.
    buffers: Vec<Vec<SharedSlice>>,
    unfinished: AtomicU32,
}

/// An operation of a running frame.
#[derive(Clone)]
pub(super) struct RunningOp {
    pub frame: Arc<CallFrame>,
    pub at: OpRef,
}

/// The length of a block, by the number of its count.
pub(super) fn block_lengths(schedule: &Schedule, counts: &Counts) -> impl Fn(u64) -> Option<u64> {
    |index| Some(counts.get(index)? / u64::from(schedule.case().granule()))
}

impl CallFrame {
    /// `operands` are each rank's input and output.
    pub fn new(
        threads: &Arc<Threads<Option<RunningOp>>>,
        schedule: &Schedule,
        counts: Counts,
        world_ranks: Vec<Rank>,
        operands: &[[SharedSlice; 2]],
    ) -> Result<Self> {
        let ranks = || (0..schedule.case().ranks()).map(Rank);
        let lens = |rank| {
            let lengths = block_lengths(schedule, &counts);
            let buffers = schedule.program(rank).buffers();
            buffers.map(move |buffer| schedule.buffer_shape(rank, buffer).elements(&lengths))
        };
        within_limit((ranks().flat_map(&lens)).try_fold(0, |sum, len| len?.checked_add(sum)))?;
        let mut buffers = Vec::new();
        for (rank, operands) in ranks().zip(operands) {
            let mut own = operands.to_vec();
            if schedule.spec().allows.writes_input && !schedule.case().input_is_writable(rank) {
                own[0] = SharedSlice::holding(own[0].read());
            }
            for len in lens(rank).skip(operands.len()) {
                own.push(SharedSlice::undefined(len)?);
            }
            buffers.push(own);
        }
        Ok(Self {
            threads: threads.clone(),
            schedule: schedule.clone(),
            counts,
            world_ranks,
            runtime: None,
            queues: Queues::default(),
            arrivals: Mutex::default(),
            buffers,
            unfinished: schedule.case().ranks().into(),
        })
    }

    pub fn region(&self, rank: Rank, slice: Slice) -> SharedSlice {
        if slice.is_empty() {
            return SharedSlice::default();
        }
        let shape = self.schedule.buffer_shape(rank, slice.buffer());
        let lengths = block_lengths(&self.schedule, &self.counts);
        self.buffers[rank.index()][slice.buffer().index()].slice(&shape, slice, &lengths)
    }

    pub fn place(self: &Arc<Self>, at: OpRef) -> RunningOp {
        let frame = self.clone();
        RunningOp { frame, at }
    }

    /// Records a fault of the operation `at`.
    pub fn report(
        self: &Arc<Self>,
        at: OpRef,
        fault: impl FnOnce(&RunningOp) -> Finding,
    ) -> Halted {
        self.threads.report(fault(&self.place(at)))
    }

    /// Notes that a rank has finished, and says whether it was the last.
    pub fn leave(&self) -> bool {
        self.unfinished.fetch_sub(1, Ordering::AcqRel) == 1
    }
}

impl RunningOp {
    /// Among the ranks of the outermost schedule.
    pub fn rank(&self) -> Rank {
        self.frame.world_ranks[self.at.rank.index()]
    }
}
