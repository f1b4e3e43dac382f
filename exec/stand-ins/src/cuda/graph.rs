//! Graphs, captured or built by hand. Of the nodes that are ready, the newest runs first, which
//! is the order least kind to a missing dependency.

use std::collections::BinaryHeap;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, Mutex};

use super::device::{Ordinal, current_device, require_current};
use super::module;
use super::stream::{self, StreamWork};
use crate::ledger::{self, RawHandle};
use crate::rules::{Out, broken, enter, entry_points, lock, put, require};

struct FakeGraph {
    /// Each node, and the indices of those that it follows.
    nodes: Mutex<Vec<(StreamWork, Vec<usize>)>>,
}

struct FakeGraphExec {
    device: Ordinal,
    work: StreamWork,
}

/// `CUDA_KERNEL_NODE_PARAMS_v2`.
#[repr(C)]
struct KernelNode {
    function: RawHandle,
    grid: [c_uint; 3],
    block: [c_uint; 3],
    shared_bytes: c_uint,
    arguments: *const *const c_void,
    extra: usize,
    kernel: usize,
    context: usize,
}

fn running_order(nodes: &[(StreamWork, Vec<usize>)]) -> Vec<StreamWork> {
    let mut followers = vec![Vec::new(); nodes.len()];
    for (node, (_, after)) in nodes.iter().enumerate() {
        after
            .iter()
            .for_each(|&earlier| followers[earlier].push(node));
    }
    let mut blockers: Vec<_> = nodes.iter().map(|node| node.1.len()).collect();
    let mut ready: BinaryHeap<_> = (0..nodes.len())
        .filter(|&node| blockers[node] == 0)
        .collect();
    let mut order = Vec::new();
    while let Some(node) = ready.pop() {
        order.push(nodes[node].0.clone());
        for &follower in &followers[node] {
            blockers[follower] -= 1;
            ready.extend((blockers[follower] == 0).then_some(follower));
        }
    }
    order
}

/// A node's handle holds its graph's handle above its index.
const INDEX_BITS: u32 = 24;

/// # Safety
/// `after` points to `count` handles.
unsafe fn add_node(
    graph: RawHandle,
    after: *const RawHandle,
    count: usize,
    work: StreamWork,
) -> RawHandle {
    // SAFETY: as the caller promises.
    let after: Vec<_> = (0..count)
        .map(|index| unsafe { *after.add(index) })
        .collect();
    for (position, node) in after.iter().enumerate() {
        require!(
            node >> INDEX_BITS == graph,
            "a dependency is not a node of this graph"
        );
        require!(
            !after[..position].contains(node),
            "a dependency is listed twice"
        );
    }
    let after = after.iter().map(|node| node % (1 << INDEX_BITS)).collect();
    let object = ledger::get::<FakeGraph>(graph);
    let mut nodes = lock(&object.nodes);
    nodes.push((work, after));
    graph << INDEX_BITS | (nodes.len() - 1)
}

entry_points! {
    fn cuStreamBeginCapture_v2(stream: RawHandle, _mode: c_int) {
        require!(stream != 0, "the default stream cannot be captured");
        let earlier = stream::get(stream).swap_capture(Some(Vec::new()));
        require!(earlier.is_none(), "the stream is already capturing");
        Ok(())
    }

    fn cuStreamIsCapturing(stream: RawHandle, status: Out<c_int>) {
        put(status, stream::get(stream).is_capturing().into())
    }

    fn cuGraphCreate(graph: Out<RawHandle>, _flags: c_uint) {
        put(graph, ledger::add(Arc::new(FakeGraph { nodes: Mutex::default() })))
    }

    fn cuGraphAddKernelNode_v2(
        node: Out<RawHandle>,
        graph: RawHandle,
        after: *const RawHandle,
        count: usize,
        kernel: &KernelNode,
    ) {
        let unused = [kernel.shared_bytes as usize, kernel.extra, kernel.kernel, kernel.context];
        require!(unused == [0; 4], "a kernel node has a field that is not supported");
        // SAFETY: the caller gives the kernel's arguments and `count` dependencies.
        unsafe {
            let work = module::launch(kernel.function, kernel.grid, kernel.block, kernel.arguments);
            put(node, add_node(graph, after, count, work))
        }
    }

    fn cuGraphAddEmptyNode(node: Out<RawHandle>, graph: RawHandle, after: *const RawHandle, count: usize) {
        // SAFETY: the caller gives `count` dependencies.
        put(node, unsafe { add_node(graph, after, count, StreamWork::plain(|| ())) })
    }

    fn cuGraphInstantiateWithFlags(executable: Out<RawHandle>, graph: RawHandle, flags: u64) {
        require!(flags == 0, "instantiation flags are not supported");
        stream::may_block("cuGraphInstantiate");
        let order = running_order(&lock(&ledger::get::<FakeGraph>(graph).nodes));
        let groups = order.iter().flat_map(|work| work.groups.clone()).collect();
        let run = Arc::new(move || order.iter().for_each(|work| (work.run)()));
        let graph = FakeGraphExec { device: current_device(), work: StreamWork { run, groups } };
        put(executable, ledger::add(Arc::new(graph)))
    }

    fn cuGraphLaunch(executable: RawHandle, stream: RawHandle) {
        let graph = ledger::get::<FakeGraphExec>(executable);
        require_current(graph.device, "the graph");
        stream::get(stream).issue(graph.work.clone());
        Ok(())
    }

    fn cuGraphDestroy(graph: RawHandle) {
        ledger::remove::<FakeGraph>(graph);
        Ok(())
    }

    fn cuGraphExecDestroy(executable: RawHandle) {
        ledger::remove::<FakeGraphExec>(executable);
        Ok(())
    }
}

/// Capture ends even when the call fails.
#[unsafe(no_mangle)]
extern "C" fn cuStreamEndCapture(stream: RawHandle, graph: Out<RawHandle>) -> c_int {
    let captured = stream::get(stream).swap_capture(None);
    let captured = captured.unwrap_or_else(|| broken("the stream is not capturing"));
    let chain = (0_usize..).map(|index| index.checked_sub(1).into_iter().collect());
    let nodes = Mutex::new(captured.into_iter().zip(chain).collect());
    enter("cuStreamEndCapture", || {
        put(graph, ledger::add(Arc::new(FakeGraph { nodes })))
    })
}
