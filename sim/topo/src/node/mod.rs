//! One node: its description, and the graph and paths that every node of a machine repeats.

mod devices;
mod paths;
mod rails;
mod spec;

use crate::error::{Result, error};
use crate::graph::LinkGraph;
use crate::{DeviceId, DeviceKind, LinkCosts, LinkId, Route};
use devices::NodeDevices;
pub(crate) use rails::Rail;
pub use spec::{Generation, Node, Wire};

/// A node's graph and its paths. The GPUs are its first devices, and an NVSwitch is its last.
#[derive(Clone, Debug)]
pub(crate) struct NodeGraph {
    pub graph: LinkGraph,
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

impl NodeGraph {
    /// `port` replaces the speed of every NIC.
    pub fn new(node: &Node, costs: &LinkCosts, port: Option<f64>) -> Result<Self> {
        let mut devices = NodeDevices::new(node, port)?;
        let nics = devices.count(DeviceKind::Nic);
        devices.bond(&rails::bonds(&devices, &devices.graph(costs)));
        let graph = devices.graph(costs);
        let gpus = devices.count(DeviceKind::Gpu);
        let names = devices.names();
        let path = |from: DeviceId, to: DeviceId| {
            let (a, b) = (&names[from.index()], &names[to.index()]);
            paths::between_gpus(&graph, from, to).ok_or_else(|| error!("no links join {a} to {b}"))
        };
        let paths = devices
            .gpus()
            .map(|from| devices.gpus().map(|to| path(from, to)).collect());
        let paths = paths.collect::<Result<_>>()?;
        let (rails, rail_of) = rails::assign(&devices, &graph)?;
        let to_switch = |gpu| {
            let mut links = graph.links_from(gpu);
            let up = links.find(|(_, link)| graph.device(link.to).kind == DeviceKind::Nvswitch);
            up.map(|(id, _)| id)
        };
        Ok(Self {
            to_switch: devices.gpus().map(to_switch).collect(),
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
