//! Where the ranks of one communicator meet.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::graph_builder::build_graph;
use super::rank_plan::RankPlan;
use crate::Result;
use crate::control::{CallWaiter, CommGroup};
use crate::gpu::device::{CurrentGpu, GpuContext, drain};
use crate::gpu::graph::{CudaGraph, GRAPHS_MAX};
use crate::gpu::kernels::KernelCache;
use crate::gpu::stream::{CudaEvent, OwnStream, Stream};
use crate::sync::{Registry, lock};

pub struct Rendezvous {
    pub device: Arc<GpuContext>,
    pub kernels: KernelCache,
    /// Every graph runs here, between the callers' streams' earlier and later work.
    stream: OwnStream,
    event: CudaEvent,
    state: Mutex<RendezvousState>,
}

/// The ranks of one call, and their plans.
type Participants = Vec<(usize, Arc<RankPlan>)>;

#[derive(Default)]
struct RendezvousState {
    /// For each rank, the call that it is waiting to see launched.
    arrivals: Vec<Option<(Arc<RankPlan>, Stream)>>,
    /// By the serial numbers of the plans, whose memory and kernels it keeps alive.
    graphs: HashMap<Vec<u64>, (CudaGraph, Participants)>,
    /// Reused by each call: the ranks that exchange messages, a flag for each, and their serials.
    connected: Vec<usize>,
    is_found: Vec<bool>,
    serials: Vec<u64>,
}

impl Rendezvous {
    pub fn of(group: &CommGroup) -> Result<Arc<Self>> {
        static ALL: Registry<u64, Rendezvous> = Registry::new();
        ALL.get_or(group.id(), || {
            let gpu = GpuContext::open(group.options().device.unwrap_or(0))?.bind()?;
            Ok(Self {
                device: gpu.device.clone(),
                kernels: KernelCache::default(),
                stream: OwnStream::new(&gpu)?,
                event: CudaEvent::new(&gpu)?,
                state: Mutex::new(RendezvousState {
                    arrivals: vec![None; group.size()],
                    ..RendezvousState::default()
                }),
            })
        })
    }

    /// Returns when the call has been launched, by this rank or another, and `stream` waits for it.
    pub fn arrive(
        &self,
        gpu: &CurrentGpu,
        rank: usize,
        part: Arc<RankPlan>,
        stream: Stream,
        waiter: &mut CallWaiter,
    ) -> Result<()> {
        let mut state = lock(&self.state);
        state.arrivals[rank] = Some((part, stream));
        let mut outcome = match state.find_connected(rank) {
            true => self.launch(gpu, &mut state),
            false => Ok(()),
        };
        while outcome.is_ok() && state.arrivals[rank].is_some() {
            drop(state);
            outcome = waiter.pause(None);
            state = lock(&self.state);
        }
        state.arrivals[rank] = None;
        outcome
    }

    pub fn is_idle(&self, gpu: &CurrentGpu) -> Result<bool> {
        self.stream.get().is_idle(gpu)
    }

    fn launch(&self, gpu: &CurrentGpu, state: &mut RendezvousState) -> Result<()> {
        let (arrivals, connected) = (&mut state.arrivals, &state.connected);
        let (graphs, serials) = (&mut state.graphs, &mut state.serials);
        let arrival = |&rank: &usize| Some((rank, arrivals[rank].as_ref()?));
        let arrived = || connected.iter().filter_map(arrival);
        let own = self.stream.get();
        serials.clear();
        serials.extend(arrived().map(|(_, (part, _))| part.serial));
        if !graphs.contains_key(serials) {
            if graphs.len() == GRAPHS_MAX {
                own.synchronize(gpu)?;
                graphs.clear();
            }
            let parts = Vec::from_iter(arrived().map(|(rank, (part, _))| (rank, part.clone())));
            graphs.insert(serials.clone(), (build_graph(gpu, &parts)?, parts));
        }
        for (_, &(_, stream)) in arrived() {
            self.event.record(gpu, stream)?;
            own.wait_for(gpu, &self.event)?;
        }
        graphs[serials].0.launch(gpu, own)?;
        self.event.record(gpu, own)?;
        arrived().try_for_each(|(_, (_, stream))| stream.wait_for(gpu, &self.event))?;
        connected.iter().for_each(|&rank| arrivals[rank] = None);
        Ok(())
    }
}

impl RendezvousState {
    /// Collects the ranks that messages connect to `rank`, and says whether all have arrived. A
    /// peer whose plan does not name this rank is still in an earlier call with others.
    fn find_connected(&mut self, rank: usize) -> bool {
        let (connected, is_found) = (&mut self.connected, &mut self.is_found);
        connected.clear();
        is_found.clear();
        is_found.resize(self.arrivals.len(), false);
        connected.push(rank);
        is_found[rank] = true;
        let peers = |rank: usize| match &self.arrivals[rank] {
            Some((part, _)) => &part.peers[..],
            None => &[],
        };
        let mut visited = 0;
        while let Some(&member) = connected.get(visited) {
            for &peer in peers(member) {
                if peers(peer).binary_search(&member).is_err() {
                    return false;
                }
                connected.extend((!std::mem::replace(&mut is_found[peer], true)).then_some(peer));
            }
            visited += 1;
        }
        connected.sort_unstable();
        true
    }
}

impl Drop for Rendezvous {
    fn drop(&mut self) {
        drain(|| self.is_idle(&self.device.bind()?));
    }
}
