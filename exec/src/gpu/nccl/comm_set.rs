//! A rank's communicators in one job. They share a GPU, so a stuck kernel of one
//! blocks the others' allocations and aborts: they are drained together, and aborted together.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use quadrille_schedule::Rank;

use super::comm::{NcclComm, attribute};
use super::comm_tree::CommTree;
use crate::Result;
use crate::control::{CallWaiter, CommGroup};
use crate::gpu::device::{CurrentGpu, GpuContext, drain};
use crate::gpu::graph::CudaGraph;
use crate::gpu::kernels::KernelCache;
use crate::gpu::queue::CallQueue;
use crate::gpu::stream::{OwnStream, Stream};
use crate::sync::{Registry, lock};

pub struct CommSet {
    pub device: Arc<GpuContext>,
    pub kernels: KernelCache,
    issued: AtomicUsize,
    /// The end of each batch of work that the GPU has not passed.
    batches: Mutex<CallQueue>,
    members: Mutex<Vec<Weak<SetMember>>>,
    /// Held throughout an abort, so that a second one returns no sooner than the first.
    aborting: Mutex<()>,
}

/// The part of a transport that the others in its set can reach.
pub struct SetMember {
    /// For warming up and capturing.
    pub stream: OwnStream,
    /// Never held while waiting for a peer.
    pub queue: Mutex<CallQueue>,
    /// `None` once it has been aborted.
    pub live: Mutex<Option<LiveComms>>,
}

#[derive(Default)]
pub struct LiveComms {
    pub tree: CommTree,
    /// By the work's identity and its two addresses.
    pub graphs: HashMap<(u64, usize, usize), CudaGraph>,
}

impl CommSet {
    /// That of this rank's other communicators in the group's job, or else a new one.
    pub fn of(group: &CommGroup, device: &Arc<GpuContext>) -> Result<Arc<Self>> {
        /// By job, rank and GPU.
        static SETS: Registry<(u64, Rank, usize), CommSet> = Registry::new();
        let key = (group.job_id(), group.in_job(group.rank()), device.ordinal);
        SETS.get_or(key, || {
            Ok(Self {
                device: device.clone(),
                kernels: KernelCache::default(),
                issued: AtomicUsize::new(0),
                batches: Mutex::default(),
                members: Mutex::default(),
                aborting: Mutex::default(),
            })
        })
    }

    /// Adds a member that has no communicator yet.
    pub fn add_member(&self, gpu: &CurrentGpu) -> Result<Arc<SetMember>> {
        let (stream, live) = (OwnStream::new(gpu)?, Mutex::new(Some(LiveComms::default())));
        let member = Arc::new(SetMember {
            stream,
            queue: Mutex::default(),
            live,
        });
        let mut members = lock(&self.members);
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&member));
        Ok(member)
    }

    fn members(&self) -> Vec<Arc<SetMember>> {
        let members = lock(&self.members);
        members.iter().filter_map(Weak::upgrade).collect()
    }

    /// Waits for every call in flight. This comes before each driver call that can wait for the
    /// whole GPU, since that wait has no deadline.
    pub fn quiesce(
        &self,
        gpu: &CurrentGpu,
        tree: &CommTree,
        waiter: &mut CallWaiter,
    ) -> Result<()> {
        let is_idle = |member: &SetMember| Ok(lock(&member.queue).unfinished(gpu)? == 0);
        let members = self.members();
        (members.iter()).try_for_each(|member| wait(tree, waiter, || is_idle(member)))
    }

    /// Comes before each launch. A launch blocks when the driver's queue is full, which behind a
    /// stuck kernel is for ever, so the host is held to two batches ahead of the GPU.
    pub fn throttle(
        &self,
        gpu: &CurrentGpu,
        tree: &CommTree,
        stream: Stream,
        waiter: &mut CallWaiter,
    ) -> Result<()> {
        const BATCH: usize = 64;
        if self.issued.fetch_add(1, Ordering::Relaxed) % BATCH < BATCH - 1 {
            return Ok(());
        }
        lock(&self.batches).end(gpu, stream)?;
        let has_room = || Ok(lock(&self.batches).unfinished(gpu)? < 2);
        wait(tree, waiter, has_room)
    }

    /// On return no kernel of the set is running.
    pub fn abort(&self) {
        let _only_one = lock(&self.aborting);
        let members = self.members();
        let mut comms = Vec::new();
        for live in members.iter().filter_map(|it| lock(&it.live).take()) {
            // An abort waits until no graph refers to the communicator.
            drop(live.graphs);
            comms.extend(live.tree.comms);
        }
        let aborts = NcclComm::abort(comms, &self.device);
        drain(|| Ok(aborts.iter().all(JoinHandle::is_finished)));
        for member in members {
            drain(|| {
                let gpu = self.device.bind()?;
                Ok(lock(&member.queue).is_drained(&gpu)? && member.stream.get().is_idle(&gpu)?)
            });
            *lock(&member.queue) = CallQueue::default();
        }
    }
}

/// Polls the GPU, NCCL's asynchronous errors and the deadline.
pub fn wait(
    tree: &CommTree,
    waiter: &mut CallWaiter,
    mut is_over: impl FnMut() -> Result<bool>,
) -> Result<()> {
    while !is_over()? {
        tree.health().map_err(|code| attribute(code, waiter))?;
        waiter.pause(None)?;
    }
    Ok(())
}
