//! The layouts of the presets, which every sweep includes.

use anyhow::Result;
use itertools::Itertools;
use quadrille_check::holds_nodes;
use quadrille_schedule::{Layout, Members};
use quadrille_topo::{MachineSpec, Scenario};
use rayon::prelude::*;

/// Each preset is tried on these numbers of nodes, and on its usual one.
const NODES: [u32; 5] = [1, 2, 3, 4, 8];
/// A ring on more ranks than this takes too long to check unasked.
const RANKS_MAX: u32 = 1024;

/// For each of `levels` that holds nodes, they include a job of two units, and one of a unit and a node,
/// and the named fabrics that have the level.
pub(super) fn layouts(levels: &[&String]) -> Result<Vec<Layout>> {
    let wide = levels.iter().filter(|it| holds_nodes(it)).collect_vec();
    let of_preset = |name: &str| -> Result<Vec<Layout>> {
        let machine = MachineSpec::named(name)?;
        let mut sizes = NODES.into_iter().chain(machine.nodes).collect_vec();
        let mut scenario = Scenario::default();
        match wide.is_empty() {
            true => scenario.nodes = sizes.iter().copied().max(),
            false => scenario.ranks = Some(RANKS_MAX),
        }
        let topology = machine.build(&scenario)?;
        let (layout, gpus) = (topology.layout(), topology.gpus_per_node());
        for level in wide.iter().filter_map(|name| layout.level(name)) {
            let nodes = level.unit_sizes()[0] / gpus;
            sizes.extend([nodes + 1, 2 * nodes]);
        }
        let fitting = sizes.into_iter().filter(|&it| it <= topology.nodes());
        let first_nodes = |nodes| layout.restrict(&Members::strided(0, 1, nodes * gpus));
        Ok(fitting.map(first_nodes).collect())
    };
    let of_fabric = |name: &str| -> Result<Vec<Layout>> {
        let topology = MachineSpec::named(name)?.build(&Scenario::default())?;
        let has_level = wide.iter().any(|it| topology.layout().level(it).is_some());
        Ok(Vec::from_iter(has_level.then(|| topology.layout().clone())))
    };
    let names = MachineSpec::presets().collect_vec();
    let fabrics = MachineSpec::names().filter(|it| !wide.is_empty() && !names.contains(it));
    let mut all: Vec<_> = names.par_iter().copied().map(of_preset).collect();
    all.extend(fabrics.map(of_fabric));
    all.into_iter().flatten_ok().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn they_are_what_topo_gives() {
        let (leaf, domain) = ("leaf".to_owned(), "domain".to_owned());
        let [plain, wide] = [&[][..], &[&leaf, &domain]].map(|levels| layouts(levels).unwrap());
        let built = |name, nodes| {
            let scenario = Scenario {
                nodes,
                ..Scenario::default()
            };
            let topology = MachineSpec::named(name).unwrap().build(&scenario);
            topology.unwrap().layout().clone()
        };
        let sizes = NODES.map(Some).into_iter().chain([None]);
        for (name, nodes) in MachineSpec::presets().cartesian_product(sizes) {
            let layout = built(name, nodes);
            assert!(plain.contains(&layout), "{name} {nodes:?}");
            assert!(wide.contains(&layout), "{name} {nodes:?}");
        }
        for (name, nodes) in [("dgx-h100", 33), ("dgx-a100", 40), ("gb200-nvl72", 36)] {
            assert!(wide.contains(&built(name, Some(nodes))), "{name} {nodes}");
        }
    }
}
