//! One node: its description, and the graph and paths that every node of a machine repeats.

mod paths;
mod rails;
mod wiring;

use serde::{Deserialize, Serialize};

use crate::error::{Result, error};
use crate::graph::Graph;
use crate::{DeviceId, DeviceKind, LinkCosts, LinkId, LinkKind, Route, units};
pub(crate) use rails::Rail;
use wiring::Wiring;

/// The devices of a node, and the links among them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Node {
    /// The GPUs' architecture.
    pub generation: Generation,
    /// Whether the NVSwitch can reduce (NVLS).
    pub switch_reduces: bool,
    /// How many consecutive nodes share one NVSwitch fabric.
    pub domain: u32,
    /// The links, whose ends name the devices.
    pub links: Vec<Wire>,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            generation: Generation::Unknown,
            switch_reduces: false,
            domain: 1,
            links: Vec::new(),
        }
    }
}

/// The architecture of a node's GPUs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Generation {
    /// No GPUs: ranks run on cores.
    Cpu,
    /// P100.
    Pascal,
    /// V100 and T4.
    Volta,
    /// A100 and A10.
    Ampere,
    /// L4, L20 and L40.
    Ada,
    /// H100, H200 and GH200.
    Hopper,
    /// B200 and GB200.
    Blackwell,
    /// MI250 and its elders.
    Cdna2,
    /// MI300 and later.
    Cdna3,
    /// Any other.
    Unknown,
}

/// Equal links between two lists of devices. The longer list is dealt in order to the shorter, and
/// the same list twice is a full mesh.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Wire {
    /// Devices such as `gpu[0-7]`.
    pub from: String,
    /// Devices, or `network`.
    pub to: String,
    /// The peak of each link, in bytes a second in each direction.
    #[serde(with = "units::bandwidth")]
    pub bandwidth: f64,
    /// The kind, if it is not the usual one between such devices.
    pub kind: Option<LinkKind>,
}

impl Wire {
    pub(crate) fn new(from: impl Into<String>, to: impl Into<String>, bandwidth: f64) -> Self {
        Self {
            from: from.into(),
            to: to.into(),
            bandwidth,
            kind: None,
        }
    }
}

/// A node's graph and its paths. The GPUs are its first devices, and an NVSwitch is its last.
#[derive(Clone, Debug)]
pub(crate) struct Template {
    pub graph: Graph,
    pub names: Vec<String>,
    pub gpus: usize,
    /// The cards, before any are bonded.
    pub nics: usize,
    pub rails: Vec<Rail>,
    /// For each GPU, unless the node has no NIC.
    pub rail_of: Vec<usize>,
    /// For each device, its nearest CPU.
    pub socket_of: Vec<Option<DeviceId>>,
    /// For each GPU, its link to the NVSwitch.
    pub to_switch: Vec<Option<LinkId>>,
    /// From each GPU to each.
    pub paths: Vec<Vec<Route>>,
}

impl Template {
    /// `port` replaces the speed of every NIC.
    pub fn new(node: &Node, costs: &LinkCosts, port: Option<f64>) -> Result<Self> {
        let mut wiring = Wiring::new(node, port)?;
        let nics = wiring.count(DeviceKind::Nic);
        wiring.bond(&rails::bonds(&wiring, &wiring.graph(costs)));
        let graph = wiring.graph(costs);
        let gpus = wiring.count(DeviceKind::Gpu);
        let gpu_ids = || (0..gpus as u32).map(DeviceId);
        let names = wiring.names();
        let path = |from: DeviceId, to: DeviceId| {
            let (a, b) = (&names[from.index()], &names[to.index()]);
            paths::between_gpus(&graph, from, to).ok_or_else(|| error!("no links join {a} to {b}"))
        };
        let paths = gpu_ids().map(|from| gpu_ids().map(|to| path(from, to)).collect());
        let paths = paths.collect::<Result<_>>()?;
        let (rails, rail_of) = rails::assign(&wiring, &graph)?;
        let to_switch = |gpu| {
            let mut links = graph.links_from(gpu);
            let up = links.find(|(_, link)| graph.device(link.to).kind == DeviceKind::Nvswitch);
            up.map(|(id, _)| id)
        };
        Ok(Self {
            to_switch: gpu_ids().map(to_switch).collect(),
            socket_of: graph
                .devices()
                .map(|(id, _)| paths::socket(&graph, id))
                .collect(),
            graph,
            names,
            gpus,
            nics,
            rails,
            rail_of,
            paths,
        })
    }
}
