//! Topologies as other crates see them.

mod corpus;
mod fabrics;
mod files;
mod nodes;
mod scenarios;
mod slurm;
mod smi;
mod xml;

use itertools::Itertools;
use quadrille_schedule::Rank;
use quadrille_schedule::text::decode;
use quadrille_topo::{LinkId, MachineSpec, Scenario, Topology, TopologyError};

fn on_nodes(nodes: u32) -> Scenario {
    Scenario {
        nodes: Some(nodes),
        ..Scenario::default()
    }
}

fn named(name: &str, nodes: u32) -> Topology {
    MachineSpec::named(name)
        .unwrap()
        .build(&on_nodes(nodes))
        .unwrap()
}

fn parsed(text: &str) -> MachineSpec {
    MachineSpec::parse("file", &decode(text.as_bytes())).unwrap()
}

fn read(text: &str, nodes: u32) -> Topology {
    parsed(text).build(&on_nodes(nodes)).unwrap()
}

/// The devices between the ends of a route.
fn stops(topology: &Topology, route: &[LinkId]) -> String {
    let starts = route.iter().skip(1).map(|&link| topology.link(link).from);
    starts.map(|device| topology.device_name(device)).join(" ")
}

fn via(topology: &Topology, from: u32, to: u32) -> String {
    stops(topology, &topology.route(Rank(from), Rank(to)).unwrap())
}

/// The narrowest peak between two ranks, in GB/s.
fn peak(topology: &Topology, from: u32, to: u32) -> f64 {
    let route = topology.route(Rank(from), Rank(to)).unwrap();
    route
        .iter()
        .map(|&link| topology.link(link).peak / 1e9)
        .fold(f64::INFINITY, f64::min)
}

/// The peaks of the links that leave a cut, added up, in GB/s.
fn cut_peak(topology: &Topology, name: &str) -> f64 {
    let cut = topology
        .cuts()
        .into_iter()
        .find(|cut| cut.name == name)
        .expect(name);
    cut.links
        .iter()
        .map(|&link| topology.link(link).peak)
        .sum::<f64>()
        / 1e9
}

fn level(topology: &Topology, name: &str) -> String {
    topology.layout().level(name).expect(name).to_string()
}

fn has_note(description: &MachineSpec, words: &str) -> bool {
    description.notes.iter().any(|note| note.contains(words))
}

#[track_caller]
fn assert_refused<T>(result: Result<T, TopologyError>, words: &str) {
    let message = result.err().expect(words).to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

/// Every route is an unbroken chain of live links with no loop, and crosses each cut that it must.
#[track_caller]
fn assert_sound(topology: &Topology) {
    let (cuts, name) = (topology.cuts(), &topology.description().name);
    let ranks = (0..topology.ranks()).map(Rank);
    for (from, to) in ranks.clone().cartesian_product(ranks) {
        let route = topology.route(from, to).unwrap();
        let mut visited = vec![topology.device_of(from)];
        for link in route.iter().map(|&link| topology.link(link)) {
            assert_eq!(Some(&link.from), visited.last(), "{name}: {from} to {to}");
            assert!(
                link.bandwidth > 0.0 && !visited.contains(&link.to),
                "{name}: {from} to {to}"
            );
            visited.push(link.to);
        }
        assert_eq!(visited.last(), Some(&topology.device_of(to)));
        for cut in cuts
            .iter()
            .filter(|cut| cut.ranks.contains(&from) && !cut.ranks.contains(&to))
        {
            assert!(
                route.iter().any(|link| cut.links.contains(link)),
                "{name}: {from} to {to} avoids {}",
                cut.name
            );
        }
    }
}
