//! Slurm's `topology.conf`.

use quadrille_topo::{Fabric, MachineSpec, Scenario, Topology};

use crate::{assert_refused, assert_sound, cut_peak, has_note, level, on_nodes, parsed, peak, via};

const TREE: &str = "\
SwitchName=a Nodes=n[08-10]
SwitchName=b Nodes=gpu_r[1-2]n[1,3]
SwitchName=c Nodes=x,y
SwitchName=left Switches=a,b
SwitchName=top Switches=left,c
";

fn under(node: &str, text: &str, keys: &str) -> Topology {
    let mut description = MachineSpec::named(node).unwrap();
    description.set_fabric(
        Fabric::parse("file", text)
            .unwrap()
            .0
            .with_keys(keys)
            .unwrap(),
    );
    description.build(&Scenario::default()).unwrap()
}

#[test]
fn a_tree_gives_nodes_levels_and_routes() {
    let tree = under("hosts", TREE, "oversubscription=2");
    assert_eq!(level(&tree, "leaf"), "0,0,0,1,1,1,1,2,2");
    assert_eq!(level(&tree, "group"), "0,0,0,0,0,0,0,1,1");
    assert_eq!(via(&tree, 0, 3), "node0/nic0 a left b node3/nic0");
    assert_eq!(via(&tree, 8, 0), "node8/nic0 c top left a node0/nic0");
    assert_eq!(
        [cut_peak(&tree, "leaf0"), cut_peak(&tree, "group0")],
        [3.0 * 12.5, 3.5 * 12.5]
    );
    assert_sound(&tree);
}

#[test]
fn alone_it_assumes_nodes_and_holds_only_so_many() {
    let description = parsed(TREE);
    assert!(has_note(&description, "assumed dgx-h100 nodes"));
    assert_eq!(parsed(&description.to_toml()).fabric, description.fabric);
    assert_sound(&description.build(&on_nodes(4)).unwrap());
    assert_refused(description.build(&on_nodes(10)), "holds 9 nodes");
}

#[test]
fn roots_may_be_missing_or_several() {
    let leaves = "SwitchName=a Nodes=n[1-2]\nSwitchName=b Nodes=n[2-4]\n";
    assert!(has_note(&parsed(leaves), "assumed one, called root"));
    assert!(has_note(&parsed(leaves), "kept under its first"));
    assert_eq!(
        via(&under("hosts", leaves, ""), 1, 2),
        "node1/nic0 a root b node2/nic0"
    );
    let spines = format!(
        "{leaves}SwitchName=s1 Switches=a,b\nSwitchName=s2 Switches=a,b\nSwitchName=core Switches=s[1-2]"
    );
    assert_eq!(
        cut_peak(&under("hosts", &spines, "oversubscription=2"), "leaf0"),
        12.5
    );
    assert_sound(&under("hosts", "SwitchName=only Nodes=n[1-3]", ""));
}

#[test]
fn blocks_are_nvlink_domains() {
    let blocks = "BlockName=b1 Nodes=n[1-2]\nBlockName=b2 Nodes=n[3-5]\nBlockName=spare\nBlockName=b4 Nodes=n6\nBlockSizes=2,4";
    let racks = under("gb200-nvl72", blocks, "");
    assert_eq!(
        racks.layout().level("domain").unwrap().unit_sizes(),
        [8, 12, 4]
    );
    assert_eq!(racks.layout().level("group").unwrap().unit_sizes(), [20, 4]);
    assert_eq!([peak(&racks, 8, 19), peak(&racks, 7, 8)], [900.0, 50.0]);
    assert_sound(&racks);
}

#[test]
fn other_spellings_read_the_same() {
    for text in [
        TREE.replace("SwitchName", "switchname")
            .replace("Nodes", "NODES"),
        TREE.replace('\n', " LinkSpeed=100 # note\r\n\r\n"),
        TREE.replace('=', " = ").replace(',', ", "),
        TREE.replace(" Nodes", " \\\n  Nodes"),
        TREE.replace(" Switches", " Level=1 Nodes=n[08-10] Switches"),
        format!("\u{feff}$ scontrol show topology\n{TREE}"),
    ] {
        assert_eq!(parsed(&text), parsed(TREE), "{text}");
    }
}

#[test]
fn mistakes_are_named() {
    for (line, message) in [
        (
            "SwitchName=d Switches=e",
            "line 6: switch `e` is not defined",
        ),
        ("SwichName=d Nodes=z", "line 6: expected `SwitchName=`"),
        ("SwitchName=d Node=z", "neither `Nodes=` nor `Switches=`"),
        ("SwitchName=d Nodes=z[5-1]", "rising range"),
        ("SwitchName=d Nodes=z[1-9999999999]", "limit"),
        ("SwitchName=a Nodes=z", "two switches are called `a`"),
        ("SwitchName=loop Switches=top,loop", "beneath itself"),
        ("BlockName=d Nodes=z", "mixes"),
        ("RingName=r Nodes=z[1-8]", "rings are not read"),
        ("- topology: tree", "topology.yaml is not read"),
        ("Include more.conf", "not followed"),
    ] {
        let result = MachineSpec::parse("file", &format!("{TREE}{line}"));
        assert_refused(
            result.and_then(|it| it.build(&Scenario::default())),
            message,
        );
    }
}
