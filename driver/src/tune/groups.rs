//! The shapes of group that a job makes calls on: its nodes, its rails, and all of it.

use anyhow::Result;
use itertools::Itertools;
use quadrille_schedule::{GroupLevel, Layout, Rank};
use quadrille_topo::{Mapping, Scenario, Topology};

use crate::gate::DEFAULT_RANKS;
use crate::machine::NamedMachine;

pub struct TunedGroup {
    /// Only nodes, which is all that a communicator knows.
    pub layout: Layout,
    /// The machine with only these ranks on it, unless it is this one.
    pub topology: Option<Topology>,
}

impl TunedGroup {
    pub fn ranks(&self) -> u32 {
        self.layout.ranks()
    }

    pub fn nodes(&self) -> usize {
        self.layout.nodes().unit_sizes().len()
    }

    /// NVLink domains, which are what NCCL counts as nodes.
    pub fn domains(&self) -> usize {
        let Some(topology) = &self.topology else {
            return self.nodes();
        };
        let domains = (0..self.ranks()).map(|rank| topology.domain_of(Rank(rank)));
        domains.unique().count()
    }

    pub fn level(&self) -> GroupLevel {
        GroupLevel::of(&self.layout)
    }
}

pub fn of_topology(machine: &NamedMachine) -> Result<Vec<TunedGroup>> {
    let (description, scenario) = (machine.description()?, &machine.scenario);
    let whole = description.build(scenario)?;
    let group = |members: Vec<Rank>| {
        let renumber = |&(rank, factor): &(Rank, f64)| {
            let place = members.iter().position(|&member| member == rank)?;
            Some((Rank(place as u32), factor))
        };
        let topology = description.build(&Scenario {
            nodes: Some(whole.nodes()),
            ranks: None,
            ranks_per_node: None,
            mapping: Mapping::Gpus(members.iter().map(|&rank| whole.gpu_of(rank)).collect()),
            slow_ranks: scenario.slow_ranks.iter().filter_map(renumber).collect(),
            ..scenario.clone()
        })?;
        Ok(TunedGroup {
            layout: nodes_of(whole.layout(), &members)?,
            topology: Some(topology),
        })
    };
    shapes(whole.layout()).into_iter().map(group).collect()
}

pub fn of_this_machine(job: &Scenario) -> Result<Vec<TunedGroup>> {
    let per_node = job.ranks_per_node.map_or(u64::MAX, u64::from);
    let whole = Layout::blocks(job.ranks.unwrap_or(DEFAULT_RANKS).into(), per_node)?;
    let group = |members: Vec<Rank>| {
        let (layout, topology) = (nodes_of(&whole, &members)?, None);
        Ok(TunedGroup { layout, topology })
    };
    shapes(&whole).into_iter().map(group).collect()
}

fn nodes_of(whole: &Layout, members: &[Rank]) -> Result<Layout> {
    let nodes = members.iter().map(|&rank| whole.node_of(rank));
    Ok(Layout::from_nodes(nodes)?)
}

/// The members of one node and one rail of each size, and last of the whole job.
fn shapes(layout: &Layout) -> Vec<Vec<Rank>> {
    let all = (0..layout.ranks()).map(Rank).collect_vec();
    let divided_by = |unit: &dyn Fn(Rank) -> u32| {
        let units = all.iter().copied().into_group_map_by(|&rank| unit(rank));
        let parts = units.into_values().sorted().unique_by(Vec::len);
        parts.filter(|part| part.len() < all.len()).collect_vec()
    };
    let nodes = divided_by(&|rank| layout.node_of(rank));
    let rails = divided_by(&|rank| layout.nodes().local_rank_of(rank));
    let shapes = nodes.into_iter().chain(rails).chain([all]);
    shapes.filter(|members| members.len() > 1).collect()
}
