//! Builds a fabric of any kind, and finds the paths through it.

use super::dragonfly::{self, Dragonfly};
use super::network::{FabricGraph, SwitchPath, hash_pair};
use super::torus::{self, Torus};
use super::tree::{self, SwitchTree};
use super::{Fabric, FabricKind, Routing};
use crate::LinkId;
use crate::error::{Result, ensure};

/// Finds paths from the fabric's structure, with no table of pairs.
#[derive(Clone, Debug)]
pub(crate) enum FabricRouter {
    OneSwitch,
    Tree(SwitchTree),
    Torus(Torus),
    Dragonfly(Dragonfly),
}

impl FabricRouter {
    /// `ports` has the peak of each rail of a node.
    pub fn build(fabric: &Fabric, nodes: u32, ports: Vec<f64>) -> Result<(Self, FabricGraph)> {
        let capacity = fabric.capacity().unwrap_or(nodes);
        ensure!(
            nodes <= capacity,
            "the fabric holds {capacity} nodes, not {nodes}"
        );
        let mut graph = FabricGraph {
            nodes,
            ports,
            ..FabricGraph::default()
        };
        let router = match fabric.kind {
            FabricKind::Switch => {
                graph.add_switch("switch".to_owned(), 0, 0..=nodes - 1);
                graph.plug_in(|_, _| 0);
                Self::OneSwitch
            }
            FabricKind::Dragonfly if fabric.routing != Some(Routing::Adaptive) => {
                Self::Dragonfly(dragonfly::build(&mut graph, fabric)?)
            }
            FabricKind::FatTree | FabricKind::Rail | FabricKind::Dragonfly => {
                Self::Tree(tree::regular(&mut graph, fabric)?)
            }
            FabricKind::Tree | FabricKind::Blocks => Self::Tree(tree::listed(&mut graph, fabric)?),
            FabricKind::Torus => Self::Torus(torus::build(&mut graph, fabric)?),
        };
        Ok((router, graph))
    }

    /// The trunks from one entry to another, numbered from 0 in both directions.
    pub fn path(
        &self,
        network: &FabricGraph,
        from: usize,
        to: usize,
    ) -> impl Iterator<Item = LinkId> {
        let (start, end) = (network.entries[from], network.entries[to]);
        let stops = match self {
            Self::OneSwitch => SwitchPath::new(),
            Self::Tree(tree) => tree.stops(network, start, end, hash_pair(from as u64, to as u64)),
            Self::Torus(torus) => torus.stops(start, end),
            Self::Dragonfly(dragonfly) => dragonfly.stops(start, end),
        };
        (1..stops.len()).map(move |hop| {
            let (a, b) = (stops[hop - 1], stops[hop]);
            LinkId(2 * network.trunk_between[&(a.min(b), a.max(b))] + u32::from(a > b))
        })
    }
}
