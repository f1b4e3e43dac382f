//! Sizes, placements and what-ifs.

use itertools::Itertools;
use quadrille_schedule::Rank;
use quadrille_topo::{MachineSpec, Mapping, Scenario, Topology, TopologyError};

use crate::{assert_refused, assert_sound, named, on_nodes, via};

fn build(name: &str, scenario: Scenario) -> Result<Topology, TopologyError> {
    MachineSpec::named(name)?.build(&scenario)
}

fn gpus(
    nodes: Option<u32>,
    ranks: Option<u32>,
    ranks_per_node: Option<u32>,
    mapping: Mapping,
) -> Result<String, TopologyError> {
    let scenario = Scenario {
        nodes,
        ranks,
        ranks_per_node,
        mapping,
        ..Scenario::default()
    };
    let topology = build("gh200-slingshot", scenario)?;
    let mut gpus = (0..topology.ranks()).map(|rank| topology.gpu_of(Rank(rank)));
    Ok(format!("{}: {}", topology.nodes(), gpus.join(" ")))
}

fn broken(name: &str, nodes: u32, links: &[&str]) -> Result<Topology, TopologyError> {
    let dead_links = links.iter().map(|&link| link.to_owned()).collect();
    build(
        name,
        Scenario {
            dead_links,
            ..on_nodes(nodes)
        },
    )
}

#[test]
fn ranks_fill_nodes_or_spread_over_those_given() {
    for (nodes, ranks, per_node, mapping, placed) in [
        (None, None, None, Mapping::Block, "1: 0 1 2 3"),
        (None, Some(6), None, Mapping::Block, "2: 0 1 2 3 4 5"),
        (Some(2), Some(5), None, Mapping::Block, "2: 0 1 2 4 5"),
        (Some(3), None, Some(1), Mapping::Block, "3: 0 4 8"),
        (None, Some(5), Some(2), Mapping::Block, "3: 0 1 4 5 8"),
        (None, Some(6), None, Mapping::Cyclic, "2: 0 4 1 5 2 6"),
        (None, None, None, Mapping::Gpus(vec![9, 0]), "3: 9 0"),
        (None, None, None, Mapping::Nodes(vec![1, 0, 1]), "2: 4 0 5"),
    ] {
        assert_eq!(gpus(nodes, ranks, per_node, mapping).unwrap(), placed);
    }
    let shuffled = |seed| gpus(Some(2), None, None, Mapping::Random(seed)).unwrap();
    assert_ne!(shuffled(1), shuffled(2));
    assert_eq!(shuffled(1)[3..].split(' ').sorted().join(""), "01234567");
}

#[test]
fn a_job_must_fit() {
    for (nodes, ranks, per_node, mapping, message) in [
        (Some(1), Some(5), None, Mapping::Block, "do not fit"),
        (Some(0), None, None, Mapping::Block, "number of nodes"),
        (None, Some(0), None, Mapping::Block, "number of ranks"),
        (None, Some(u32::MAX), None, Mapping::Block, "limit"),
        (
            Some(500_000),
            Some(1),
            None,
            Mapping::Block,
            "more links than the limit",
        ),
        (None, None, Some(5), Mapping::Block, "from 1 to 4 ranks"),
        (
            None,
            None,
            None,
            Mapping::Gpus(vec![1, 1]),
            "two ranks on GPU 1",
        ),
        (
            None,
            Some(3),
            None,
            Mapping::Gpus(vec![0, 1]),
            "lists 2 ranks",
        ),
        (
            Some(1),
            None,
            None,
            Mapping::Gpus(vec![0, 4]),
            "beyond node 0",
        ),
        (
            Some(2),
            None,
            None,
            Mapping::Nodes(vec![0; 5]),
            "more than 4 ranks",
        ),
    ] {
        assert_refused(gpus(nodes, ranks, per_node, mapping), message);
    }
}

#[test]
fn only_what_is_named_slows_down() {
    let scenario = Scenario {
        slow_links: vec![("node1/nic2:leaf0-rail2".into(), 4.0)],
        slow_ranks: vec![(Rank(3), 2.0)],
        ..on_nodes(2)
    };
    let (slow, healthy) = (build("dgx-h100", scenario).unwrap(), named("dgx-h100", 2));
    let ratios = slow.links().map(|(id, link)| {
        (
            slow.link_name(id),
            healthy.link(id).bandwidth / link.bandwidth,
        )
    });
    let changed = ratios
        .filter(|(_, ratio)| *ratio != 1.0)
        .map(|(name, ratio)| format!("{name} {ratio}"));
    assert_eq!(
        changed.collect_vec(),
        [
            "node0/gpu3->node0/pci3 2",
            "node0/pci3->node0/gpu3 2",
            "node0/gpu3->node0/nvswitch 2",
            "node0/nvswitch->node0/gpu3 2",
            "node1/nic2->leaf0-rail2 4",
            "leaf0-rail2->node1/nic2 4",
        ]
    );
    assert_eq!([slow.slowdown(Rank(3)), slow.slowdown(Rank(4))], [2.0, 1.0]);
}

#[test]
fn routes_go_round_dead_links() {
    let mesh = broken("mi300x", 1, &["gpu0:gpu1"]).unwrap();
    assert_eq!(mesh.route(Rank(1), Rank(0)).unwrap().len(), 2);
    let no_nvlink = broken("dgx-h100", 1, &["gpu0->nvswitch"]).unwrap();
    assert!(via(&no_nvlink, 0, 1).starts_with("node0/pci0 node0/cpu0"));
    assert_eq!(no_nvlink.switch_links(Rank(0)), None);
    let no_nic = broken("dgx-h100", 2, &["node1/nic0"]).unwrap();
    assert!(via(&no_nic, 0, 8).ends_with("node1/nvswitch"));
    let torus = broken("torus:shape=5", 5, &["router0:router1"]).unwrap();
    assert!(via(&torus, 0, 8).contains("router0 router4 router3 router2 router1"));
    [mesh, no_nvlink, no_nic, torus]
        .iter()
        .for_each(assert_sound);
}

#[test]
fn a_rank_that_is_cut_off_has_no_route() {
    let hosts = broken("hosts", 3, &["node1/nic0:switch"]).unwrap();
    assert!(hosts.route(Rank(0), Rank(2)).is_ok());
    assert_refused(
        hosts.route(Rank(0), Rank(1)),
        "rank 0 cannot reach rank 1: there is no way round the dead switch->node1/nic0",
    );
}

#[test]
fn a_what_if_must_name_something() {
    assert_refused(
        broken("dgx-h100", 1, &["gpu0:gpu1"]),
        "node0/gpu0 has links to node0/pci0, node0/nvswitch",
    );
    assert_refused(broken("dgx-h100", 1, &["gpu8"]), "no device `gpu8`");
    assert_refused(
        broken("dgx-h100", 2, &["node2/gpu0"]),
        "the last node is node1",
    );
    let slow = |rank, factor| {
        build(
            "dgx1",
            Scenario {
                slow_ranks: vec![(Rank(rank), factor)],
                ..on_nodes(1)
            },
        )
    };
    assert_refused(slow(8, 2.0), "no rank 8");
    assert_refused(slow(0, 0.5), "2 is half the speed");
}
