//! A dragonfly with minimal routes: a local link, a global link, and a local link.

use itertools::Itertools;

use super::Fabric;
use super::network::{FabricGraph, SwitchPath};
use crate::error::Result;

/// The ports that a Slingshot switch gives to nodes.
const LEAF_PORTS: u32 = 16;

#[derive(Clone, Debug)]
pub(crate) struct Dragonfly {
    groups: u32,
    group_leaves: u32,
    /// Global links between two groups.
    parallel: u32,
}

impl Dragonfly {
    /// The leaves at the two ends of global link `index` between two groups.
    fn gateways(&self, a: u32, b: u32, index: u32) -> [u32; 2] {
        [(a, b), (b, a)].map(|(group, other)| {
            let port = (other + self.groups - group - 1) % self.groups;
            group * self.group_leaves + (port * self.parallel + index) % self.group_leaves
        })
    }

    pub fn stops(&self, from: u32, to: u32) -> SwitchPath {
        let (home, away) = (from / self.group_leaves, to / self.group_leaves);
        let index = from % self.group_leaves % self.parallel;
        let mut stops = SwitchPath::from_slice(&[from]);
        if home != away {
            stops.extend(self.gateways(home, away, index));
        }
        stops.push(to);
        stops.dedup();
        stops
    }
}

/// Nodes in a leaf and leaves in a group. Groups grow with the machine, to keep links few.
pub(super) fn sizes(fabric: &Fabric, nodes: u32, rails: u32) -> (u32, u32) {
    let leaf_nodes = fabric.nodes_per_leaf.unwrap_or((LEAF_PORTS / rails).max(1));
    let grown = f64::from(2 * nodes.div_ceil(leaf_nodes)).cbrt() as u32;
    let usual = grown.max(8).next_power_of_two();
    (leaf_nodes, fabric.leaves_per_group.unwrap_or(usual))
}

/// A balanced dragonfly: a leaf has twice its nodes' bandwidth in local links, and once in global.
pub(super) fn build(network: &mut FabricGraph, fabric: &Fabric) -> Result<Dragonfly> {
    let (nodes, rails) = (network.nodes, network.ports.len().max(1) as u32);
    let (leaf_nodes, group_leaves) = sizes(fabric, nodes, rails);
    let group_nodes = leaf_nodes.saturating_mul(group_leaves);
    let groups = nodes.div_ceil(group_nodes);
    let others = (groups - 1).max(1);
    let parallel = (group_leaves / others).max(1);
    let dragonfly = Dragonfly {
        groups,
        group_leaves,
        parallel,
    };

    let leaf_peak = network.node_peak() * f64::from(leaf_nodes);
    let local = 2.0 * leaf_peak / f64::from(group_leaves);
    let global =
        leaf_peak * f64::from(group_leaves) / f64::from(others * parallel) / fabric.taper();
    // A lone group needs no leaves that only hold global links.
    let leaves = if groups > 1 {
        groups * group_leaves
    } else {
        nodes.div_ceil(leaf_nodes)
    };
    for leaf in 0..leaves {
        let span = network.run_of_nodes(leaf, leaf_nodes);
        network.add_switch(format!("leaf{leaf}"), 0, span);
        for other in leaf - leaf % group_leaves..leaf {
            network.add_trunk(other, leaf, local)?;
        }
    }
    for (a, b) in (0..groups).tuple_combinations() {
        for index in 0..parallel {
            let [near, far] = dragonfly.gateways(a, b, index);
            network.add_trunk(near, far, global)?;
        }
    }
    network.plug_in(|node, _| node / leaf_nodes);
    network.add_level("leaf", leaf_nodes);
    network.add_level("group", group_nodes);
    Ok(dragonfly)
}
