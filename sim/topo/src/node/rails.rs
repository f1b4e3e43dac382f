//! Which NIC each GPU uses.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::devices::NodeDevices;
use super::paths;
use crate::error::{Result, bail};
use crate::graph::LinkGraph;
use crate::{DeviceId, DeviceKind, Route};

/// A NIC that some GPU uses.
#[derive(Clone, Debug)]
pub(crate) struct Rail {
    pub nic: DeviceId,
    /// Bytes a second to the network.
    pub peak: f64,
    /// From each GPU to the NIC.
    pub paths: Vec<Route>,
    /// For each GPU, whether it is one of the NIC's own or has NVLink to one.
    pub is_near: Vec<bool>,
}

/// Each set of equally good NICs, with the GPUs for which they are the best: the widest path,
/// then the fewest CPUs on it, then the fewest links.
fn best_nics(devices: &NodeDevices, graph: &LinkGraph) -> BTreeMap<Vec<DeviceId>, Vec<DeviceId>> {
    let mut users = BTreeMap::<_, Vec<_>>::new();
    for gpu in devices.gpus() {
        let rated = devices.ports().filter_map(|(nic, port)| {
            let path = paths::over_host(graph, gpu, nic)?;
            // Peaks, so that calibration never changes the choice.
            let links = || path.iter().map(|&id| graph.link(id));
            let width = links().map(|link| link.peak).fold(port, f64::min);
            let cpus = links().filter(|link| graph.device(link.to).kind == DeviceKind::Cpu);
            Some(((u64::MAX - width as u64, cpus.count(), path.len()), nic))
        });
        let best = rated.min_set_by_key(|(rating, _)| *rating);
        users
            .entry(best.into_iter().map(|(_, nic)| nic).collect())
            .or_default()
            .push(gpu);
    }
    users
}

/// Where a GPU has several NICs to itself on one PCIe switch, its channels stripe over them.
pub(super) fn bonds(devices: &NodeDevices, graph: &LinkGraph) -> Vec<Vec<DeviceId>> {
    let neighbours = |&nic: &DeviceId| graph.links_from(nic).map(|(_, link)| link.to).collect_vec();
    let mut bonds: Vec<Vec<DeviceId>> = Vec::new();
    for (nics, users) in best_nics(devices, graph) {
        for share in nics.chunks_exact((nics.len() / users.len()).max(2)) {
            let is_free = !bonds.iter().flatten().any(|nic| share.contains(nic));
            let is_on_one_switch = share.iter().map(neighbours).all_equal();
            if nics.len() >= 2 * users.len() && is_free && is_on_one_switch {
                bonds.push(share.to_vec());
            }
        }
    }
    bonds
}

/// The rails in the order of their first GPUs, and each GPU's rail.
pub(super) fn assign(devices: &NodeDevices, graph: &LinkGraph) -> Result<(Vec<Rail>, Vec<usize>)> {
    let mut nic_of = BTreeMap::new();
    for (nics, users) in best_nics(devices, graph) {
        for (index, &gpu) in users.iter().enumerate().filter(|_| !nics.is_empty()) {
            nic_of.insert(gpu, nics[index * nics.len() / users.len()]);
        }
    }
    let peaks: BTreeMap<_, _> = devices.ports().collect();
    let rail = |&nic: &DeviceId| {
        let owners = Vec::from_iter(devices.gpus().filter(|gpu| nic_of.get(gpu) == Some(&nic)));
        let ways = devices.gpus().map(|gpu| way(graph, gpu, &owners, nic));
        let Some((paths, is_near)) = ways.collect() else {
            let name = &devices.names()[nic.index()];
            bail!("no links join {name} to every GPU");
        };
        Ok(Rail {
            nic,
            peak: peaks[&nic],
            paths,
            is_near,
        })
    };
    let rails: Vec<Rail> = nic_of.values().unique().map(rail).collect::<Result<_>>()?;
    // A GPU that reaches no NIC by itself borrows one.
    let rail_of = devices.gpus().filter_map(|gpu| match nic_of.get(&gpu) {
        Some(&nic) => rails.iter().position(|rail| rail.nic == nic),
        None => gpu.index().checked_rem(rails.len()),
    });
    let rail_of = rail_of.collect();
    Ok((rails, rail_of))
}

/// The path from `gpu` to `nic`, and whether it is that of an owner or has NVLink to one.
fn way(
    graph: &LinkGraph,
    gpu: DeviceId,
    owners: &[DeviceId],
    nic: DeviceId,
) -> Option<(Route, bool)> {
    let own = owners.iter().position(|&owner| owner == gpu);
    let first = own.unwrap_or(gpu.index() % owners.len());
    let mut relays = owners[first..].iter().chain(&owners[..first]);
    let relayed = relays.find_map(|&owner| {
        let mut path = paths::direct(graph, gpu, owner)?;
        path.extend(paths::over_host(graph, owner, nic)?);
        Some((path, true))
    });
    relayed.or_else(|| {
        let path = paths::over_host(graph, gpu, nic);
        let path = path.or_else(|| graph.search(gpu, |stop| stop == nic, |_| true))?;
        Some((path, false))
    })
}
