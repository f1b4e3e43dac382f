//! A rank's communicators in one job. They share a GPU, so a stuck kernel of one
//! blocks the others' allocations and aborts: they go quiet together, and are aborted together.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};
use std::thread::JoinHandle;

use quadrille_schedule::Rank;

use super::comm::{Comm, attribute};
use super::network::Network;
use crate::Error;
use crate::control::{Group, Watch};
use crate::gpu::device::{Bound, Device, outwait};
use crate::gpu::graph::Graph;
use crate::gpu::kernels::KernelCache;
use crate::gpu::queue::Queue;
use crate::gpu::stream::{OwnStream, Stream};
use crate::sync::{Registry, lock};

pub struct Family {
    pub device: Arc<Device>,
    pub kernels: KernelCache,
    issued: AtomicUsize,
    /// The end of each stretch of work that the GPU has not passed.
    milestones: Mutex<Queue>,
    members: Mutex<Vec<Weak<Member>>>,
    /// Held throughout an abort, so that a second one returns no sooner than the first.
    aborting: Mutex<()>,
}

/// The part of a transport that its relatives can reach.
pub struct Member {
    /// For warming up and capturing.
    pub stream: OwnStream,
    /// Never held while waiting for a peer.
    pub queue: Mutex<Queue>,
    /// `None` once it has been aborted.
    pub live: Mutex<Option<Live>>,
}

#[derive(Default)]
pub struct Live {
    pub network: Network,
    /// By the work's identity and its two addresses.
    pub graphs: HashMap<(u64, usize, usize), Graph>,
}

impl Family {
    /// That of this rank's other communicators in the group's job, or else a new one.
    pub fn of(group: &Group, device: &Arc<Device>) -> Result<Arc<Self>, Error> {
        /// By job, rank and GPU.
        static SETS: Registry<(u64, Rank, usize), Family> = Registry::new();
        let key = (group.job_id(), group.in_job(group.rank()), device.ordinal);
        SETS.get_or(key, || {
            Ok(Self {
                device: device.clone(),
                kernels: KernelCache::default(),
                issued: AtomicUsize::new(0),
                milestones: Mutex::default(),
                members: Mutex::default(),
                aborting: Mutex::default(),
            })
        })
    }

    /// Adds a member that has no communicator yet.
    pub fn adopt(&self, gpu: &Bound) -> Result<Arc<Member>, Error> {
        let (stream, live) = (OwnStream::new(gpu)?, Mutex::new(Some(Live::default())));
        let member = Arc::new(Member {
            stream,
            queue: Mutex::default(),
            live,
        });
        let mut members = lock(&self.members);
        members.retain(|member| member.strong_count() > 0);
        members.push(Arc::downgrade(&member));
        Ok(member)
    }

    fn members(&self) -> Vec<Arc<Member>> {
        lock(&self.members)
            .iter()
            .filter_map(Weak::upgrade)
            .collect()
    }

    /// Waits for every call in flight. This comes before each driver call that can wait for the
    /// whole GPU, since that wait has no deadline.
    pub fn quiesce(&self, gpu: &Bound, network: &Network, watch: &mut Watch) -> Result<(), Error> {
        let members = self.members();
        members.iter().try_for_each(|member| {
            wait(network, watch, || {
                Ok(lock(&member.queue).unfinished(gpu)? == 0)
            })
        })
    }

    /// Comes before each launch. A launch blocks when the driver's queue is full, which behind a
    /// stuck kernel is for ever, so the host is held to two stretches ahead of the GPU.
    pub fn pace(
        &self,
        gpu: &Bound,
        network: &Network,
        stream: Stream,
        watch: &mut Watch,
    ) -> Result<(), Error> {
        const STRETCH: usize = 64;
        if self.issued.fetch_add(1, Ordering::Relaxed) % STRETCH < STRETCH - 1 {
            return Ok(());
        }
        lock(&self.milestones).end(gpu, stream)?;
        wait(network, watch, || {
            Ok(lock(&self.milestones).unfinished(gpu)? < 2)
        })
    }

    /// On return no kernel of the family is running.
    pub fn abort(&self) {
        let _only_one = lock(&self.aborting);
        let members = self.members();
        let mut comms = Vec::new();
        for live in members
            .iter()
            .filter_map(|member| lock(&member.live).take())
        {
            // An abort waits until no graph refers to the communicator.
            drop(live.graphs);
            comms.extend(live.network.comms);
        }
        let aborts = Comm::abort(comms, &self.device);
        outwait(|| Ok(aborts.iter().all(JoinHandle::is_finished)));
        for member in members {
            outwait(|| {
                let gpu = self.device.bind()?;
                Ok(lock(&member.queue).is_dry(&gpu)? && member.stream.get().is_idle(&gpu)?)
            });
            *lock(&member.queue) = Queue::default();
        }
    }
}

/// Polls the GPU, NCCL's asynchronous errors and the deadline.
pub fn wait(
    network: &Network,
    watch: &mut Watch,
    mut is_over: impl FnMut() -> Result<bool, Error>,
) -> Result<(), Error> {
    while !is_over()? {
        network.health().map_err(|code| attribute(code, watch))?;
        watch.pause(None)?;
    }
    Ok(())
}
