//! CUDA graphs, captured from a stream or built node by node.

#![allow(unsafe_code)]

use std::ptr;

use cudarc::driver::sys::{CUgraph, CUgraphExec, CUgraphNode, CUstreamCaptureMode};

use super::device::{CurrentGpu, Owned};
use super::driver::Driver;
use super::kernels::Kernels;
use super::pass::KernelPass;
use super::stream::Stream;
use crate::{Error, Result};

/// How many graphs a communicator keeps before it starts afresh.
pub const GRAPHS_MAX: usize = 128;

pub type CudaNode = CUgraphNode;

/// A graph that cannot be launched yet.
pub struct GraphDraft(Owned<CUgraph>);

impl GraphDraft {
    pub fn new(gpu: &CurrentGpu) -> Result<Self> {
        let mut graph = ptr::null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { gpu.cuGraphCreate(&mut graph, 0) }?;
        Ok(Self(gpu.own_graph(graph, Driver::cuGraphDestroy)))
    }

    /// Records what `issue` puts on `stream`. The capture ends whether or not that succeeds.
    pub fn capture(
        gpu: &CurrentGpu,
        stream: Stream,
        issue: impl FnOnce() -> Result<()>,
    ) -> Result<Self> {
        // The other modes restrict what NCCL's threads and the caller's may do meanwhile.
        let mode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        // SAFETY: the stream is alive.
        unsafe { gpu.cuStreamBeginCapture_v2(stream.raw(), mode) }?;
        let (issued, mut graph) = (issue(), ptr::null_mut());
        // SAFETY: the stream is alive, and the pointer is to a local.
        let ended = unsafe { gpu.cuStreamEndCapture(stream.raw(), &mut graph) };
        let draft = ended.map(|()| Self(gpu.own_graph(graph, Driver::cuGraphDestroy)));
        issued.and(draft.map_err(Error::from))
    }

    /// Adds a pass, or with none a node that only orders others. No node is twice in `after`.
    pub fn add(
        &self,
        gpu: &CurrentGpu,
        after: &[CudaNode],
        pass: Option<(&Kernels, &KernelPass)>,
    ) -> Result<CudaNode> {
        let (graph, mut node) = (self.0.get(), ptr::null_mut());
        let count = after.len();
        let after = after.first().map_or(ptr::null(), |_| after.as_ptr());
        // SAFETY: the nodes are this graph's, and the driver copies the kernel's argument.
        unsafe {
            match pass {
                Some((kernels, pass)) => kernels.with_parameters(pass, |kernel| {
                    gpu.cuGraphAddKernelNode_v2(&mut node, graph, after, count, kernel)
                }),
                None => gpu.cuGraphAddEmptyNode(&mut node, graph, after, count),
            }
        }?;
        Ok(node)
    }

    pub fn instantiate(self, gpu: &CurrentGpu) -> Result<CudaGraph> {
        let mut executable = ptr::null_mut();
        // SAFETY: the graph is alive, and the pointer is to a local.
        unsafe { gpu.cuGraphInstantiateWithFlags(&mut executable, self.0.get(), 0) }?;
        Ok(CudaGraph(
            gpu.own_graph(executable, Driver::cuGraphExecDestroy),
        ))
    }
}

/// A graph that is ready to run. It may be dropped while it runs, but its memory may not.
pub struct CudaGraph(Owned<CUgraphExec>);

impl CudaGraph {
    pub fn launch(&self, gpu: &CurrentGpu, stream: Stream) -> Result<()> {
        // SAFETY: graphs are found by the addresses in them, so those are the present call's.
        Ok(unsafe { gpu.cuGraphLaunch(self.0.get(), stream.raw()) }?)
    }
}
