//! Fat trees, rails, and trees of listed switches.

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::network::{FabricGraph, SwitchPath};
use super::{Fabric, FabricKind, Routing, Switch, dragonfly};
use crate::error::{Result, ensure, error};
use crate::limits::DEPTH_MAX;

/// Half the ports of a usual switch.
const LEAF_PORTS: u32 = 32;
/// Spines that static routing chooses among.
const SPINES_MAX: u32 = 256;

/// A parent is higher than its children.
#[derive(Clone, Debug)]
pub(crate) struct SwitchTree {
    parents: Vec<u32>,
    /// The top switch, and how many equal ones there are from it on.
    root: u32,
    spines: u32,
}

impl SwitchTree {
    /// Up to the lowest common switch, and down again. `hash` chooses among spines.
    pub fn stops(
        &self,
        network: &FabricGraph,
        mut from: u32,
        mut to: u32,
        hash: u64,
    ) -> SwitchPath {
        let height = |switch: u32| network.switches[switch as usize].height;
        let (mut up, mut down) = (SwitchPath::new(), SwitchPath::new());
        while from != to {
            let (switch, stops) = match height(from) <= height(to) {
                true => (&mut from, &mut up),
                false => (&mut to, &mut down),
            };
            stops.push(*switch);
            *switch = self.parents[*switch as usize];
        }
        let spine = (hash % u64::from(self.spines)) as u32;
        up.push(if from == self.root {
            from + spine
        } else {
            from
        });
        up.extend(down.into_iter().rev());
        up
    }
}

/// Leaves, perhaps groups, and spines. Only the links to the spines are oversubscribed.
pub(super) fn regular(network: &mut FabricGraph, fabric: &Fabric) -> Result<SwitchTree> {
    let (nodes, rails) = (network.nodes, network.ports.len().max(1) as u32);
    let is_rail = fabric.kind == FabricKind::Rail;
    let (leaf_nodes, group_leaves) = match fabric.kind {
        FabricKind::Dragonfly => {
            let (leaf_nodes, group_leaves) = dragonfly::sizes(fabric, nodes, rails);
            (leaf_nodes, Some(group_leaves))
        }
        _ => {
            let usual = (LEAF_PORTS / if is_rail { 1 } else { rails }).max(1);
            let leaf_nodes = fabric.nodes_per_leaf.unwrap_or(usual);
            (leaf_nodes, fabric.leaves_per_group)
        }
    };
    let node_peak = network.node_peak();
    // What each switch of a leaf takes from one node.
    let planes = if is_rail && rails > 1 {
        network.ports.clone()
    } else {
        vec![node_peak]
    };
    // The highest switches so far, with the peak of the ports beneath each.
    let mut top = Vec::new();
    for leaf in 0..nodes.div_ceil(leaf_nodes) {
        for (plane, peak) in planes.iter().enumerate() {
            let rail = if planes.len() > 1 {
                format!("-rail{plane}")
            } else {
                String::new()
            };
            let span = network.run_of_nodes(leaf, leaf_nodes);
            let switch = network.add_switch(format!("leaf{leaf}{rail}"), 0, span);
            top.push((switch, peak * f64::from(leaf_nodes)));
        }
    }
    let plane_count = planes.len() as u32;
    network.plug_in(|node, rail| node / leaf_nodes * plane_count + rail % plane_count);
    network.add_level("leaf", leaf_nodes);

    let mut parents = Vec::new();
    let mut cables = f64::from(leaf_nodes) * f64::from(rails / plane_count);
    if let Some(group_leaves) = group_leaves {
        let group_nodes = leaf_nodes.saturating_mul(group_leaves);
        let leaves = std::mem::take(&mut top);
        for (group, members) in (0..).zip(leaves.chunks(group_leaves as usize * planes.len())) {
            let span = network.run_of_nodes(group, group_nodes);
            let switch = network.add_switch(format!("group{group}"), 1, span);
            for &(leaf, peak) in members {
                network.add_trunk(leaf, switch, peak)?;
                parents.push(switch);
            }
            top.push((switch, node_peak * f64::from(group_nodes)));
        }
        network.add_level("group", group_nodes);
        cables = f64::from(group_nodes) * f64::from(rails);
    }
    let spines = match fabric.routing {
        Some(Routing::Static) => ((cables / fabric.taper()) as u32).clamp(1, SPINES_MAX),
        _ => 1,
    };
    add_spines(network, fabric, parents, &top, spines)
}

/// Adds the spines above `top`, which are the last switches, unless there is only one of those.
fn add_spines(
    network: &mut FabricGraph,
    fabric: &Fabric,
    mut parents: Vec<u32>,
    top: &[(u32, f64)],
    spines: u32,
) -> Result<SwitchTree> {
    let root = network.switches.len() as u32;
    let last = network.switches[root as usize - 1].clone();
    for spine in (0..spines).filter(|_| top.len() > 1) {
        let name = match (fabric.kind, spines) {
            (FabricKind::Dragonfly, _) => "global".to_owned(),
            (_, 1) => "spine".to_owned(),
            _ => format!("spine{spine}"),
        };
        let switch = network.add_switch(name, last.height + 1, 0..=*last.nodes.end());
        for &(child, peak) in top {
            network.add_trunk(child, switch, peak / fabric.taper() / f64::from(spines))?;
        }
    }
    parents.resize(root as usize, root);
    Ok(SwitchTree {
        parents,
        root,
        spines,
    })
}

/// The switches that have any of the first `nodes` beneath them. Each link carries what the nodes
/// beneath it can send, and those into the root are oversubscribed.
pub(super) fn listed(network: &mut FabricGraph, fabric: &Fabric) -> Result<SwitchTree> {
    let (nodes, switches) = (network.nodes, &fabric.switches);
    let chains = chains(switches)?;
    let mut beneath = vec![0.0; switches.len() + 1];
    let mut number_of = vec![None; switches.len() + 1];
    let mut chain_of_node = Vec::new();
    for (chain, count) in &chains {
        chain
            .iter()
            .for_each(|&switch| beneath[switch] += f64::from(*count));
        let first = chain_of_node.len() as u32;
        if first == nodes {
            continue;
        }
        let last = (first + count).min(nodes) - 1;
        chain_of_node.resize(last as usize + 1, chain);
        for (height, &switch) in (0..).zip(chain) {
            let name = switches.get(switch).map_or("root", |it| &it.name);
            let number = *number_of[switch]
                .get_or_insert_with(|| network.add_switch(name.to_owned(), height, first..=last));
            let added = &mut network.switches[number as usize];
            (added.height, added.nodes) = (added.height.max(height), *added.nodes.start()..=last);
        }
    }
    let number = |switch: usize| number_of[switch].unwrap_or_default();
    let mut parents = vec![0; network.switches.len()];
    for (chain, _) in chains.iter().filter(|it| number_of[it.0[0]].is_some()) {
        for (step, pair) in chain.windows(2).enumerate() {
            let taper = if step + 2 == chain.len() {
                fabric.taper()
            } else {
                1.0
            };
            let peak = beneath[pair[0]] * network.node_peak() / taper;
            network.add_trunk(number(pair[0]), number(pair[1]), peak)?;
            parents[number(pair[0]) as usize] = number(pair[1]);
        }
    }
    network.plug_in(|node, _| number(chain_of_node[node as usize][0]));
    let below_root = chains.iter().map(|(chain, _)| chain.len() - 1).max();
    for step in 0..below_root.unwrap_or(0).max(1) {
        let name = ["leaf", "group"]
            .get(step)
            .map_or(format!("tier{}", step + 1), |it| (*it).to_owned());
        let unit = |chain: &&Vec<usize>| number(chain[step.min(chain.len().saturating_sub(2))]);
        network
            .levels
            .push((name, chain_of_node.iter().map(unit).collect()));
    }
    Ok(SwitchTree {
        parents,
        root: 0,
        spines: 1,
    })
}

/// For each switch with nodes: the switches from it up to the one root, and its number of nodes.
/// A root that had to be added comes after the listed switches.
fn chains(switches: &[Switch]) -> Result<Vec<(Vec<usize>, u32)>> {
    let mut index_of = FxHashMap::default();
    for (index, Switch { name, .. }) in switches.iter().enumerate() {
        ensure!(
            index_of.insert(name, index).is_none(),
            "two switches are called `{name}`"
        );
    }
    let mut chains = Vec::new();
    for (index, mut switch) in switches.iter().enumerate() {
        let Some(count) = switch.nodes.filter(|&count| count > 0) else {
            continue;
        };
        let mut chain = vec![index];
        while let Some(parent) = &switch.parent {
            let name = &switch.name;
            let &above = (index_of.get(parent))
                .ok_or_else(|| error!("the parent of `{name}`, `{parent}`, is not listed"))?;
            ensure!(
                !chain.contains(&above),
                "switch `{parent}` is beneath itself"
            );
            ensure!(
                chain.len() < DEPTH_MAX,
                "the switches are nested deeper than the limit of {DEPTH_MAX}"
            );
            chain.push(above);
            switch = &switches[above];
        }
        chains.push((chain, count));
    }
    if !chains.iter().map(|(chain, _)| chain.last()).all_equal() {
        for (chain, _) in &mut chains {
            chain.push(switches.len());
        }
    }
    // A root with one child carries nothing, and must not be what is oversubscribed.
    let below_root = |(chain, _): &(Vec<usize>, u32)| chain.iter().rev().nth(1).copied();
    while let Ok(Some(_)) = chains.iter().map(below_root).all_equal_value() {
        chains.iter_mut().for_each(|(chain, _)| _ = chain.pop());
    }
    Ok(chains)
}
