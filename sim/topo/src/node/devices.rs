//! From a node's lists of links to single devices and cables.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use crate::error::{Result, bail, ensure};
use crate::graph::LinkGraph;
use crate::limits::{NODE_DEVICES_MAX, NODE_GPUS_MAX};
use crate::names::{expand, stem_and_number};
use crate::{
    Device, DeviceId, DeviceKind, DeviceLink, Generation, LinkCosts, LinkKind, Node, Wire,
};

/// A device by name. The order is that of a node's devices.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct DeviceName {
    is_nvswitch: bool,
    kind: DeviceKind,
    number: Option<u32>,
    name: String,
}

/// Parallel cables are added up.
#[derive(Default)]
pub(super) struct NodeDevices {
    parts: Vec<DeviceName>,
    cables: BTreeMap<(DeviceName, DeviceName), (LinkKind, f64)>,
    /// The peak from each NIC to the network.
    ports: BTreeMap<DeviceName, f64>,
}

impl NodeDevices {
    pub fn new(node: &Node, port: Option<f64>) -> Result<Self> {
        let mut devices = Self::default();
        let mut parts = BTreeSet::new();
        for wire in &node.links {
            let place = format!("the link from `{}` to `{}`", wire.from, wire.to);
            let added = devices.add(wire, node.generation, &mut parts);
            added.map_err(|error| error.at(place))?;
        }
        devices.parts = parts.into_iter().collect();
        if let Some(port) = port {
            devices.ports.values_mut().for_each(|peak| *peak = port);
        }
        ensure!(
            devices.count(DeviceKind::Gpu) > 0,
            "the node has no GPU: give a `preset`, or `links` under `[node]`"
        );
        for kind in [DeviceKind::Gpu, DeviceKind::Nic] {
            ensure!(
                devices.count(kind) <= NODE_GPUS_MAX,
                "a node may have at most {NODE_GPUS_MAX} GPUs and as many NICs"
            );
        }
        Ok(devices)
    }

    fn add(
        &mut self,
        wire: &Wire,
        generation: Generation,
        parts: &mut BTreeSet<DeviceName>,
    ) -> Result<()> {
        ensure!(
            wire.bandwidth > 0.0 && wire.bandwidth.is_finite(),
            "the bandwidth must be above 0"
        );
        for (a, b) in pairs(&list(&wire.from)?, &list(&wire.to)?)? {
            let (a, b) = if a <= b { (a, b) } else { (b, a) };
            let ends = [&a, &b]
                .into_iter()
                .filter(|end| end.kind != DeviceKind::Switch);
            parts.extend(ends.cloned());
            ensure!(
                parts.len() <= NODE_DEVICES_MAX,
                "a node may have at most {NODE_DEVICES_MAX} devices"
            );
            if a.kind == DeviceKind::Switch || b.kind == DeviceKind::Switch {
                ensure!(a.kind == DeviceKind::Nic, "only a NIC can join the network");
                *self.ports.entry(a).or_default() += wire.bandwidth;
            } else if a != b {
                let kind = wire.kind.unwrap_or(usual_kind(a.kind, b.kind, generation));
                self.cables.entry((a, b)).or_insert((kind, 0.0)).1 += wire.bandwidth;
            }
        }
        Ok(())
    }

    pub fn count(&self, kind: DeviceKind) -> usize {
        self.parts.iter().filter(|part| part.kind == kind).count()
    }

    pub fn gpus(&self) -> impl Iterator<Item = DeviceId> + use<> {
        (0..self.count(DeviceKind::Gpu) as u32).map(DeviceId)
    }

    pub fn names(&self) -> Vec<String> {
        self.parts.iter().map(|part| part.name.clone()).collect()
    }

    fn id(&self, part: &DeviceName) -> DeviceId {
        DeviceId(self.parts.partition_point(|other| other < part) as u32)
    }

    /// The NICs that join the network, with their peaks.
    pub fn ports(&self) -> impl Iterator<Item = (DeviceId, f64)> {
        self.ports.iter().map(|(nic, peak)| (self.id(nic), *peak))
    }

    pub fn graph(&self, costs: &LinkCosts) -> LinkGraph {
        let mut graph = LinkGraph::default();
        for part in &self.parts {
            graph.add_device(Device::new(part.kind, None));
        }
        for ((a, b), &(kind, peak)) in &self.cables {
            graph.add_cable(DeviceLink {
                from: self.id(a),
                to: self.id(b),
                kind,
                peak,
                bandwidth: peak * costs[kind].efficiency,
                latency: costs[kind].latency,
            });
        }
        graph
    }

    /// Makes one NIC, such as `nic0+1`, of each of `bonds`.
    pub fn bond(&mut self, bonds: &[Vec<DeviceId>]) {
        let mut renamed = BTreeMap::new();
        for bond in bonds {
            let cards = Vec::from_iter(bond.iter().map(|id| self.parts[id.index()].clone()));
            let numbers = cards.iter().map(|card| &card.name["nic".len()..]).join("+");
            let bonded = DeviceName {
                name: format!("nic{numbers}"),
                ..cards[0].clone()
            };
            renamed.extend(cards.into_iter().map(|card| (card, bonded.clone())));
        }
        let rename = |part: DeviceName| renamed.get(&part).cloned().unwrap_or(part);
        self.parts = self.parts.drain(..).map(rename).sorted().dedup().collect();
        for (nic, peak) in std::mem::take(&mut self.ports) {
            *self.ports.entry(rename(nic)).or_default() += peak;
        }
        for ((a, b), (kind, peak)) in std::mem::take(&mut self.cables) {
            let ends = (rename(a), rename(b));
            self.cables.entry(ends).or_insert((kind, 0.0)).1 += peak;
        }
    }
}

fn list(text: &str) -> Result<Vec<DeviceName>> {
    let names = expand(&text.to_lowercase(), NODE_DEVICES_MAX)?;
    ensure!(!names.is_empty(), "an end names no device");
    names.into_iter().map(part).collect()
}

fn part(name: String) -> Result<DeviceName> {
    let (stem, number) = stem_and_number(&name);
    let kind = match stem {
        "gpu" | "core" => DeviceKind::Gpu,
        "nvswitch" => DeviceKind::Nvswitch,
        "pci" | "pcie" => DeviceKind::Pci,
        "cpu" => DeviceKind::Cpu,
        "nic" => DeviceKind::Nic,
        "network" => DeviceKind::Switch,
        _ => bail!(
            "`{name}` is no device: a name is gpu, core, nvswitch, pci, cpu or nic with a number, or network"
        ),
    };
    // Hardware stripes over all NVSwitches, so they are one device.
    let is_nvswitch = kind == DeviceKind::Nvswitch;
    let number = number.filter(|_| !is_nvswitch);
    Ok(DeviceName {
        is_nvswitch,
        kind,
        number,
        name: number.map_or(stem.to_owned(), |number| format!("{stem}{number}")),
    })
}

fn pairs(from: &[DeviceName], to: &[DeviceName]) -> Result<Vec<(DeviceName, DeviceName)>> {
    if from == to {
        ensure!(from.len() > 1, "a device cannot be linked to itself");
        return Ok(from.iter().cloned().tuple_combinations().collect());
    }
    let count = from.len().max(to.len());
    ensure!(
        count.is_multiple_of(from.len().min(to.len())),
        "{} devices cannot be dealt evenly to {}",
        from.len(),
        to.len()
    );
    let pick = |list: &[DeviceName], index: usize| list[index * list.len() / count].clone();
    Ok((0..count)
        .map(|index| (pick(from, index), pick(to, index)))
        .collect())
}

fn usual_kind(a: DeviceKind, b: DeviceKind, generation: Generation) -> LinkKind {
    match (a, b, generation) {
        (DeviceKind::Cpu, DeviceKind::Cpu, _)
        | (DeviceKind::Gpu, DeviceKind::Gpu | DeviceKind::Cpu, Generation::Cpu) => LinkKind::Cpu,
        (DeviceKind::Gpu, DeviceKind::Gpu, Generation::Cdna2 | Generation::Cdna3) => LinkKind::Xgmi,
        (DeviceKind::Gpu, DeviceKind::Gpu, _) | (_, DeviceKind::Nvswitch, _) => LinkKind::Nvlink,
        _ => LinkKind::Pcie,
    }
}
