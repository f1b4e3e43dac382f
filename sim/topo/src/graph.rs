//! Devices and links, and the search for a path among them.

use petgraph::algo::astar;
use petgraph::graph::{DiGraph, EdgeIndex, NodeIndex};
use petgraph::visit::{EdgeFiltered, EdgeRef};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

/// The links from one GPU to another, in order.
pub type Route = SmallVec<[LinkId; 12]>;

/// A directed link's number. Numbers are dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LinkId(pub u32);

/// A device's number. Numbers are dense.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct DeviceId(pub u32);

/// One direction of a cable, or of several that act as one.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct DeviceLink {
    /// The sending end.
    pub from: DeviceId,
    /// The receiving end.
    pub to: DeviceId,
    /// The technology.
    pub kind: LinkKind,
    /// Bytes a second on the data sheet.
    pub peak: f64,
    /// Bytes a second that a large transfer reaches; 0 if the link is dead.
    pub bandwidth: f64,
    /// Seconds.
    pub latency: f64,
}

/// The technology of a link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LinkKind {
    /// NVIDIA's link between GPUs.
    Nvlink,
    /// AMD's link between GPUs.
    Xgmi,
    /// PCI Express.
    Pcie,
    /// A coherent link: between sockets, or from a CPU to its GPU.
    Cpu,
    /// From a NIC to a switch, or between switches.
    Network,
}

/// An end of links.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device {
    /// What it is.
    pub kind: DeviceKind,
    /// None for a network switch, or an NVSwitch that several nodes share.
    pub node: Option<u32>,
    /// Its row in a picture: NVSwitch, GPU, PCI, CPU, NIC, and from 5 the switches upwards.
    pub tier: u8,
}

/// What a device is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum DeviceKind {
    /// Where a rank runs: a GPU, or a core of a plain host.
    Gpu,
    /// All the NVSwitches of a node or domain, as one.
    Nvswitch,
    /// A PCIe switch.
    Pci,
    /// A socket or NUMA node.
    Cpu,
    /// A network card, or several that one GPU stripes over.
    Nic,
    /// A network switch, or a pool of them that adaptive routing uses as one.
    Switch,
}

impl LinkId {
    /// The number as an index.
    pub fn index(self) -> usize {
        self.0 as usize
    }

    /// The same cable in the other direction.
    pub fn reverse(self) -> Self {
        Self(self.0 ^ 1)
    }
}

impl DeviceId {
    /// The number as an index.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl LinkKind {
    /// Every kind.
    pub const ALL: [Self; 5] = [
        Self::Nvlink,
        Self::Xgmi,
        Self::Pcie,
        Self::Cpu,
        Self::Network,
    ];

    /// The name in files.
    pub fn name(self) -> &'static str {
        ["nvlink", "xgmi", "pcie", "cpu", "network"][self as usize]
    }
}

impl Device {
    pub(crate) fn new(kind: DeviceKind, node: Option<u32>) -> Self {
        let tier = match kind {
            DeviceKind::Gpu => 1,
            DeviceKind::Nvswitch => 0,
            _ => kind as u8,
        };
        Self { kind, node, tier }
    }
}

/// A graph whose links are added in pairs, so that [`LinkId::reverse`] holds.
#[derive(Clone, Debug, Default)]
pub(crate) struct LinkGraph(DiGraph<Device, DeviceLink>);

impl LinkGraph {
    pub fn add_device(&mut self, device: Device) -> DeviceId {
        DeviceId(self.0.add_node(device).index() as u32)
    }

    pub fn add_cable(&mut self, link: DeviceLink) {
        for (from, to) in [(link.from, link.to), (link.to, link.from)] {
            self.0
                .add_edge(from.0.into(), to.0.into(), DeviceLink { from, to, ..link });
        }
    }

    pub fn device_count(&self) -> usize {
        self.0.node_count()
    }

    pub fn link_count(&self) -> usize {
        self.0.edge_count()
    }

    pub fn device(&self, id: DeviceId) -> &Device {
        &self.0[NodeIndex::new(id.index())]
    }

    pub fn link(&self, id: LinkId) -> &DeviceLink {
        &self.0[EdgeIndex::new(id.index())]
    }

    pub fn link_mut(&mut self, id: LinkId) -> &mut DeviceLink {
        &mut self.0[EdgeIndex::new(id.index())]
    }

    pub fn devices(&self) -> impl Iterator<Item = (DeviceId, &Device)> {
        (0..).map(DeviceId).zip(self.0.node_weights())
    }

    pub fn links(&self) -> impl Iterator<Item = (LinkId, &DeviceLink)> {
        (0..).map(LinkId).zip(self.0.edge_weights())
    }

    pub fn links_from(&self, device: DeviceId) -> impl Iterator<Item = (LinkId, &DeviceLink)> {
        let edges = self.0.edges(device.0.into());
        edges.map(|edge| (LinkId(edge.id().index() as u32), edge.weight()))
    }

    pub fn link_between(&self, from: DeviceId, to: DeviceId) -> Option<LinkId> {
        let edge = self.0.find_edge(from.0.into(), to.0.into())?;
        Some(LinkId(edge.index() as u32))
    }

    /// The path to a goal whose `allowed` links are, taken together, the fewest and widest.
    pub fn search(
        &self,
        from: DeviceId,
        is_goal: impl Fn(DeviceId) -> bool,
        allowed: impl Fn(&DeviceLink) -> bool,
    ) -> Option<Route> {
        let id = |index: NodeIndex| DeviceId(index.index() as u32);
        let open = EdgeFiltered::from_fn(&self.0, |edge| allowed(edge.weight()));
        let (_, stops) = astar(
            &open,
            from.0.into(),
            |stop| is_goal(id(stop)),
            |edge| edge.weight().bandwidth.recip(),
            |_| 0.0,
        )?;
        let hops = stops.windows(2);
        hops.map(|hop| self.link_between(id(hop[0]), id(hop[1])))
            .collect()
    }

    /// The bandwidth of the narrowest link.
    pub fn width(&self, route: &[LinkId]) -> f64 {
        let widths = route.iter().map(|&id| self.link(id).bandwidth);
        widths.fold(f64::INFINITY, f64::min)
    }
}
