//! The `cuda` back end: the ranks are threads that share one GPU, and each call is one graph.
//!
//! Every rank brings its plan to a rendezvous. When all ranks that exchange messages have come,
//! the last of them launches their graph. A message is a kernel that reads the sender's memory.

mod graph_builder;
mod rank_plan;
mod rendezvous;

use std::collections::HashMap;
use std::sync::Arc;

use self::rank_plan::RankPlan;
use self::rendezvous::Rendezvous;
use super::device::{CurrentGpu, drain};
use super::graph::GRAPHS_MAX;
use super::memory::GpuScratch;
use super::queue::CallQueue;
use super::stream::Stream;
use crate::control::{CallWaiter, CommGroup};
use crate::transport::{AnyTransport, CallProgram, Child, Transport, WorkItem};
use crate::{Result, engine};

pub(crate) fn open(waiter: &mut CallWaiter) -> Result<AnyTransport> {
    let group = waiter.group;
    let place = (std::process::id(), group.options().device.unwrap_or(0));
    if waiter.allgather(&place)?.iter().any(|it| *it != place) {
        return Err(unsupported!(
            "the `cuda` back end needs all its ranks in one process and on one GPU"
        ));
    }
    SingleGpuTransport::open_rank(group)
}

struct SingleGpuTransport {
    rank: usize,
    rendezvous: Arc<Rendezvous>,
    scratch: GpuScratch,
    /// By the work's identity and its two addresses.
    parts: HashMap<(u64, usize, usize), Arc<RankPlan>>,
    queue: CallQueue,
}

impl SingleGpuTransport {
    fn open_rank(group: &CommGroup) -> Result<AnyTransport> {
        Ok(Box::new(Self {
            rank: group.rank().index(),
            rendezvous: Rendezvous::of(group)?,
            scratch: GpuScratch::default(),
            parts: HashMap::new(),
            queue: CallQueue::default(),
        }))
    }

    fn part(&mut self, gpu: &CurrentGpu, work: &WorkItem) -> Result<Arc<RankPlan>> {
        let CallProgram::Plan(plan) = work.program else {
            return Err(unsupported!(
                "NCCL's own collectives need the `nccl` back end"
            ));
        };
        work.check_buffers(gpu, [plan.input_len, plan.output_len])?;
        let key = (work.id, work.input, work.output);
        if let Some(part) = self.parts.get(&key) {
            return Ok(part.clone());
        }
        let bytes = engine::scratch_bytes(plan, work);
        let scratch = self.scratch.get(gpu, bytes, || Ok(()))?;
        let cache = &self.rendezvous.kernels;
        let kernels = cache.get(gpu, work.data_type, work.op, || Ok(()))?;
        if self.parts.len() == GRAPHS_MAX {
            self.parts.clear();
        }
        let part = Arc::new(RankPlan::new(plan, work, scratch, kernels)?);
        self.parts.insert(key, part.clone());
        Ok(part)
    }
}

impl Transport for SingleGpuTransport {
    fn execute(&mut self, work: &WorkItem, waiter: &mut CallWaiter) -> Result<()> {
        let gpu = &self.rendezvous.device.bind()?;
        let stream = Stream::of_caller(gpu, work.stream)?;
        let part = self.part(gpu, work)?;
        self.queue.begin(gpu, stream)?;
        self.rendezvous
            .arrive(gpu, self.rank, part, stream, waiter)?;
        self.queue.end_call(gpu, stream, work)
    }

    fn unfinished(&mut self) -> Result<usize> {
        self.queue.unfinished(&self.rendezvous.device.bind()?)
    }

    fn split(&mut self, child: Child, _: &mut CallWaiter) -> Result<Option<AnyTransport>> {
        child.map(|(_, group)| Self::open_rank(group)).transpose()
    }

    /// A graph that has been launched waits for no rank, so it is enough to wait for its end.
    fn abort(&mut self) {
        drain(|| self.rendezvous.is_idle(&self.rendezvous.device.bind()?));
        self.queue = CallQueue::default();
    }

    fn device(&self) -> Option<usize> {
        Some(self.rendezvous.device.ordinal)
    }
}
