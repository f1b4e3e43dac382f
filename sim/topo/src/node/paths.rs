//! Paths inside a node, in NCCL's order of preference.

use itertools::Itertools;

use crate::graph::LinkGraph;
use crate::{DeviceId, DeviceKind, DeviceLink, Route};

/// NVLink or xGMI, else the same through one other GPU, else PCIe, else whatever there is.
pub(super) fn between_gpus(graph: &LinkGraph, from: DeviceId, to: DeviceId) -> Option<Route> {
    direct(graph, from, to)
        .or_else(|| through(graph, from, DeviceKind::Gpu, to))
        .or_else(|| over_host(graph, from, to))
        .or_else(|| graph.search(from, |stop| stop == to, |_| true))
}

/// One link between two GPUs, or the way through the NVSwitch.
pub(super) fn direct(graph: &LinkGraph, from: DeviceId, to: DeviceId) -> Option<Route> {
    if from == to {
        return Some(Route::new());
    }
    match graph.link_between(from, to) {
        Some(link) => Some(Route::from_slice(&[link])),
        None => through(graph, from, DeviceKind::Nvswitch, to),
    }
}

/// The widest path of two links. Pairs take turns among equal ones, so that no relay serves all.
fn through(graph: &LinkGraph, from: DeviceId, relay: DeviceKind, to: DeviceId) -> Option<Route> {
    let first_hops = graph
        .links_from(from)
        .filter(|(_, link)| graph.device(link.to).kind == relay);
    let widest = first_hops
        .filter_map(|(id, link)| Some([id, graph.link_between(link.to, to)?]))
        .max_set_by(|a, b| graph.width(a).total_cmp(&graph.width(b)));
    let turn = (from.index() + to.index()).checked_rem(widest.len())?;
    Some(Route::from_slice(&widest[turn]))
}

/// A path on which only PCIe switches and CPUs forward.
pub(super) fn over_host(graph: &LinkGraph, from: DeviceId, to: DeviceId) -> Option<Route> {
    let is_allowed = |link: &DeviceLink| link.to == to || ends_in_host(graph, link);
    graph.search(from, |stop| stop == to, is_allowed)
}

/// The CPU nearest to `device`.
pub(super) fn socket(graph: &LinkGraph, device: DeviceId) -> Option<DeviceId> {
    let is_cpu = |stop| graph.device(stop).kind == DeviceKind::Cpu;
    let path = graph.search(device, is_cpu, |link| ends_in_host(graph, link))?;
    Some(path.last().map_or(device, |&last| graph.link(last).to))
}

fn ends_in_host(graph: &LinkGraph, link: &DeviceLink) -> bool {
    matches!(
        graph.device(link.to).kind,
        DeviceKind::Pci | DeviceKind::Cpu
    )
}
