//! One rank of an NCCL communicator, and what it has made ready for its calls.

use std::collections::HashMap;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use quadrille_schedule::{Motion, Plan, Step};

use super::api::Nccl;
use super::builtin::{Builtin, Call};
use super::comm::{Comm, attribute};
use super::family::{Family, Live, Member, wait};
use super::hello::agree;
use super::issue::{Means, issue, scratch_bytes};
use super::network::Network;
use crate::control::{Group, Watch};
use crate::gpu::device::{Bound, Device, TEARDOWN_LIMIT};
use crate::gpu::driver::Driver;
use crate::gpu::graph::{Draft, GRAPHS_MAX, Graph};
use crate::gpu::kernels::Kernels;
use crate::gpu::memory::{Block, Scratch};
use crate::gpu::stream::Stream;
use crate::sync::lock;
use crate::transport::{Program, Transport, Work};
use crate::{Error, ReduceOp};

/// How many programs a communicator remembers before it starts afresh.
const PREPARED_MAX: usize = 4096;

pub(crate) fn open(group: &Group, watch: &mut Watch) -> Result<Box<dyn Transport>, Error> {
    let device_count = Driver::get()?.device_count()?;
    let nccl = Nccl::get()?;
    let gpu = Device::open(
        group
            .options()
            .device
            .unwrap_or(group.local_rank() % device_count),
    )?
    .bind()?;
    let family = Family::of(group, &gpu.device)?;
    family.quiesce(&gpu, &Network::default(), watch)?;
    let transport = NcclTransport::new(group, &family, &gpu)?;

    let id = agree(group, nccl, &gpu.device, watch)?;
    let comm = Comm::empty(nccl);
    let joined = comm.init(id, group.rank().0, group.size(), watch);
    transport.install(comm);
    if let Err(error) = joined {
        group.fail(error.clone());
        group.show_failure();
        return Err(transport.fail(error));
    }
    Ok(Box::new(transport))
}

struct NcclTransport {
    group: Group,
    family: Arc<Family>,
    member: Arc<Member>,
    scratch: Scratch,
    /// The scratch memory that the graphs were captured on.
    pinned: Vec<Arc<Block>>,
    /// By the work's identity.
    prepared: HashMap<u64, Arc<Prepared>>,
}

/// What a program needs, once its communicators are connected.
struct Prepared {
    builtin: Option<Builtin>,
    communicators: Vec<usize>,
    kernels: Option<Arc<Kernels>>,
    scratch_bytes: usize,
}

enum Task<'a> {
    Plan(&'a Plan),
    Call(&'a Call),
}

fn task<'a>(work: &Work<'a>, builtin: Option<&'a Builtin>) -> Task<'a> {
    match (work.program, builtin) {
        (Program::Plan(plan), _)
        | (_, Some(Builtin::Exchange(plan) | Builtin::Widened(plan, _))) => Task::Plan(plan),
        (_, Some(Builtin::Call(call))) => Task::Call(call),
        (Program::Builtin(_), None) => unreachable!("`prepare` translates every built-in"),
    }
}

fn has_arithmetic(plan: &Plan, op: ReduceOp) -> bool {
    op == ReduceOp::Avg
        || plan.steps.iter().any(|step| match step {
            Step::Copy { .. } => false,
            Step::Reduce { .. } => true,
            Step::Round { transfers, .. } => transfers
                .iter()
                .any(|transfer| matches!(transfer.motion, Motion::RecvReduce { .. })),
        })
}

fn aborted() -> Error {
    error!(Aborted, "the NCCL communicator has been aborted")
}

impl NcclTransport {
    fn new(group: &Group, family: &Arc<Family>, gpu: &Bound) -> Result<Self, Error> {
        Ok(Self {
            group: group.clone(),
            family: family.clone(),
            member: family.adopt(gpu)?,
            scratch: Scratch::default(),
            pinned: Vec::new(),
            prepared: HashMap::new(),
        })
    }

    /// The abort hits the job's other communicators too, so their streams must be held first.
    fn fail(&self, error: Error) -> Error {
        let error = self.group.fail(error);
        self.group.await_release(|| false);
        self.family.abort();
        error
    }

    fn install(&self, comm: Comm) {
        lock(&self.member.live)
            .get_or_insert_default()
            .network
            .comms
            .push(comm);
    }

    /// Does all that can block, so that issuing the work never does.
    fn prepare(
        &mut self,
        gpu: &Bound,
        network: &mut Network,
        work: &Work,
        watch: &mut Watch,
    ) -> Result<Prepared, Error> {
        let builtin = match work.program {
            Program::Plan(_) => None,
            Program::Builtin(call) => Some(Builtin::new(call, self.group.rank(), work)?),
        };
        let family = self.family.clone();
        let quiesce = |network: &Network, watch: &mut Watch| family.quiesce(gpu, network, watch);
        let (mut communicators, mut edges) = (Vec::new(), Vec::new());
        let (scratch_bytes, arithmetic) = match task(work, builtin.as_ref()) {
            Task::Call(_) => (1, false),
            Task::Plan(plan) => {
                communicators = network.communicators(plan, watch, quiesce)?;
                edges = network.new_edges(plan, &communicators);
                (scratch_bytes(plan, work), has_arithmetic(plan, work.op))
            }
        };
        let load = || {
            family
                .kernels
                .get(gpu, work.data_type, work.op, || quiesce(network, watch))
        };
        let kernels = arithmetic.then(load).transpose()?;
        if !edges.is_empty() {
            quiesce(network, watch)?;
            let memory = self.scratch(gpu, network, edges.len(), watch)?;
            let stream = self.member.stream.get();
            network.warm_up(&edges, memory.address(), stream, watch)?;
            wait(network, watch, || stream.is_idle(gpu))?;
        }
        Ok(Prepared {
            builtin,
            communicators,
            kernels,
            scratch_bytes,
        })
    }

    fn scratch(
        &mut self,
        gpu: &Bound,
        network: &Network,
        bytes: usize,
        watch: &mut Watch,
    ) -> Result<Arc<Block>, Error> {
        self.scratch.holding(bytes).map(Ok).unwrap_or_else(|| {
            self.family.quiesce(gpu, network, watch)?;
            self.scratch.grow(gpu, bytes)
        })
    }

    fn capture(
        &self,
        plan: &Plan,
        work: &Work,
        means: &Means,
        watch: &mut Watch,
    ) -> Result<Graph, Error> {
        self.family.quiesce(means.gpu, means.network, watch)?;
        let stream = self.member.stream.get();
        let means = &Means {
            pacer: None,
            ..*means
        };
        let draft = Draft::capture(means.gpu, stream, || {
            // The capture must not end while NCCL's thread is still adding to it.
            issue(plan, work, means, stream, watch)
                .inspect_err(|_| means.network.comms.iter().for_each(Comm::linger))
        })?;
        draft.instantiate(means.gpu)
    }

    fn shut_down(&self) -> Result<(), Error> {
        let (gpu, watch) = (
            self.family.device.bind()?,
            &mut Watch::outside_call(&self.group),
        );
        let mut live = lock(&self.member.live);
        let Live { network, graphs } = live.as_mut().ok_or_else(aborted)?;
        self.family.quiesce(&gpu, network, watch)?;
        graphs.clear();
        network
            .comms
            .iter()
            .rev()
            .try_for_each(|comm| comm.finalize(watch))?;
        let destructions = Comm::destroy(std::mem::take(&mut network.comms), &gpu.device);
        // A peer that keeps its communicator longer delays these, and they can end without us.
        let deadline = Instant::now() + self.group.timeout().min(TEARDOWN_LIMIT);
        while destructions.iter().any(|thread| !thread.is_finished()) && Instant::now() < deadline {
            thread::sleep(Duration::from_micros(200));
        }
        Ok(())
    }
}

impl Transport for NcclTransport {
    fn execute(&mut self, work: &Work, watch: &mut Watch) -> Result<(), Error> {
        let (gpu, member) = (&self.family.device.bind()?, self.member.clone());
        let mut live = lock(&member.live);
        let Live { network, graphs } = live.as_mut().ok_or_else(aborted)?;
        let stream = Stream::of_caller(gpu, work.stream)?;
        if !self.prepared.contains_key(&work.id) {
            let prepared = self.prepare(gpu, network, work, watch)?;
            if self.prepared.len() == PREPARED_MAX {
                self.prepared.clear();
            }
            self.prepared.insert(work.id, Arc::new(prepared));
        }
        let prepared = self.prepared[&work.id].clone();
        let task = task(work, prepared.builtin.as_ref());
        match task {
            Task::Plan(plan) => work.check_buffers(gpu, [plan.input_len, plan.output_len])?,
            Task::Call(call) => work.check_buffers(gpu, [call.input_len, call.output_len])?,
        }
        let scratch = self.scratch(gpu, network, prepared.scratch_bytes, watch)?;
        let (communicators, kernels) = (&prepared.communicators, prepared.kernels.as_deref());
        let means = Means {
            gpu,
            network,
            communicators,
            kernels,
            scratch: scratch.address(),
            builtin: match &prepared.builtin {
                Some(Builtin::Widened(_, call)) => Some(call),
                _ => None,
            },
            pacer: Some(&self.family),
        };

        let key = (work.id, work.input, work.output);
        if let Task::Plan(plan) = task
            && self.group.options().graphs
            && !plan.steps.is_empty()
            && means.builtin.is_none()
            && !graphs.contains_key(&key)
        {
            let graph = self.capture(plan, work, &means, watch)?;
            if graphs.len() == GRAPHS_MAX {
                graphs.clear();
                self.pinned.clear();
            }
            graphs.insert(key, graph);
            self.pinned.push(scratch);
        }

        self.family.pace(gpu, network, stream, watch)?;
        lock(&member.queue).begin(gpu, stream)?;
        match (graphs.get(&key), task) {
            (Some(graph), _) => graph.launch(gpu, stream)?,
            (None, Task::Plan(plan)) => issue(plan, work, &means, stream, watch)?,
            (None, Task::Call(call)) => {
                call.issue(
                    &network.comms[0],
                    [work.input, work.output, means.scratch],
                    stream,
                    watch,
                )?;
            }
        }
        lock(&member.queue).end_call(gpu, stream, work)
    }

    fn unfinished(&mut self) -> Result<usize, Error> {
        let (gpu, live) = (self.family.device.bind()?, lock(&self.member.live));
        let network = &live.as_ref().ok_or_else(aborted)?.network;
        let unfinished = lock(&self.member.queue).unfinished(&gpu)?;
        // Second, so that an error in a call which has just ended is not missed.
        network
            .health()
            .map_err(|code| attribute(code, &mut Watch::outside_call(&self.group)))?;
        Ok(unfinished)
    }

    fn split(
        &mut self,
        child: Option<(i32, &Group)>,
        watch: &mut Watch,
    ) -> Result<Option<Box<dyn Transport>>, Error> {
        let gpu = self.family.device.bind()?;
        let transport = child
            .map(|(_, group)| Self::new(group, &self.family, &gpu))
            .transpose()?;
        let split = (|| {
            let mut live = lock(&self.member.live);
            let network = &mut live.as_mut().ok_or_else(aborted)?.network;
            self.family.quiesce(&gpu, network, watch)?;
            let key = child.map_or(0, |(_, group)| group.rank().0 as i32);
            network.split(0, child.map(|(color, _)| color), key, watch)?;
            if let (Some(comm), Some(transport)) = (network.comms.pop(), &transport) {
                transport.install(comm);
            }
            Ok(())
        })();
        split.map(|()| transport.map(|transport| Box::new(transport) as _))
    }

    fn abort(&mut self) {
        self.family.abort();
    }

    fn device(&self) -> Option<usize> {
        Some(self.family.device.ordinal)
    }
}

impl Drop for NcclTransport {
    fn drop(&mut self) {
        let has_comms = lock(&self.member.live)
            .as_ref()
            .is_some_and(|live| !live.network.comms.is_empty());
        if has_comms && let Err(error) = self.shut_down() {
            self.fail(error);
        }
    }
}
