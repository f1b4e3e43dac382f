//! NCCL's and RCCL's XML.

use quadrille_schedule::Rank;
use quadrille_topo::{Generation, LinkKind, MachineSpec, Scenario};

use crate::{assert_refused, assert_sound, has_note, level, parsed, peak, read, via};

fn pci(bus: u32, class: &str, inner: &str) -> String {
    format!(
        "<pci busid='0000:{bus:02x}:00.0' class='{class}' link_speed='16.0 GT/s PCIe' link_width='16'>{inner}</pci>\n"
    )
}

fn gpu(dev: u32, attributes: &str, links: &str) -> String {
    pci(
        dev,
        "0x030200",
        &format!("<gpu dev='{dev}' {attributes}>{links}</gpu>"),
    )
}

fn system(cpus: &[String]) -> String {
    let cpus = cpus
        .iter()
        .map(|inner| format!("<cpu vendor='AuthenticAMD'>\n{inner}</cpu>"));
    format!(
        "<system version='1'>\n{}</system>",
        cpus.collect::<String>()
    )
}

const TO_SWITCHES: &str = "<nvlink target='fffffff:ff:ff.0' count='10' tclass='0x068000'/><nvlink target='0000:c0:00.0' count='8' tclass='0x068000'/>";

fn dump() -> String {
    let ports =
        "<nic><net speed='100000'/><net speed='100000'/><net speed='200000' net='0'/></nic>";
    let side = |dev| {
        pci(
            0x40 + dev,
            "0x060400",
            &(gpu(dev, "sm='90'", TO_SWITCHES) + &pci(0x50 + dev, "0x020700", ports)),
        )
    };
    system(&[side(1), String::new(), side(0)])
}

#[test]
fn a_dump_gives_links_ports_and_sockets() {
    let topology = read(&dump(), 2);
    assert_eq!((topology.gpus(), topology.nics()), (4, 4));
    assert_eq!(
        [peak(&topology, 0, 1), peak(&topology, 0, 2)],
        [450.0, 25.0]
    );
    assert_eq!(
        via(&topology, 0, 2),
        "node0/pci1 node0/nic1 leaf0 node1/nic1 node1/pci1"
    );
    assert_eq!(level(&topology, "socket"), "0,1,2,3");
    let node = &topology.description().node;
    assert_eq!(
        (node.generation, node.switch_reduces),
        (Generation::Hopper, true)
    );
    assert_sound(&topology);
}

#[test]
fn a_pasted_dump_reads_the_same() {
    let pasted = format!(
        "\u{feff}$ cat topo.xml\n<?xml version='1.0'?>\n<!-- One <system> -->\n{}\n$ ",
        dump().replace("<nic>", "<!-- ---- rail ---- --><nic>")
    )
    .replace('\n', "\r\n");
    assert_eq!(parsed(&pasted), parsed(&dump()));
}

#[test]
fn a_link_listed_at_both_ends_counts_once() {
    let to = |peer| format!("<xgmi target='0000:0{peer}:00.0' count='2' tclass='0x038000'/>");
    let text = system(&[gpu(0, "sm='304' gcn='gfx942'", &to(1))
        + &gpu(1, "sm='304' gcn='gfx942'", &(to(0) + &to(7)))]);
    let topology = read(&text, 1);
    assert_eq!(peak(&topology, 0, 1), 128.0);
    assert_eq!(
        topology
            .link(topology.route(Rank(0), Rank(1)).unwrap()[0])
            .kind,
        LinkKind::Xgmi
    );
    assert!(has_note(topology.description(), "lead to no other GPU"));
}

#[test]
fn a_hint_file_gets_the_usual_nvlinks_and_says_so() {
    let cards = |count| {
        (0..count)
            .map(|bus| pci(bus, "0x030200", ""))
            .collect::<String>()
            + &pci(9, "0x020700", "")
    };
    let eight = read(&system(&[cards(8)]), 2);
    assert_eq!([peak(&eight, 0, 1), peak(&eight, 0, 8)], [300.0, 25.0]);
    assert!(has_note(
        eight.description(),
        "assumed A100 with an NVSwitch"
    ));
    assert!(has_note(eight.description(), "assumed 200 Gb/s"));
    assert_eq!(peak(&read(&system(&[cards(2)]), 1), 0, 1), 31.5);
    let pcie_cards =
        system(&[cards(8)]).replace("class='0x030200'", "class='0x030200' device='0x26b9'");
    assert_eq!(peak(&read(&pcie_cards, 1), 0, 1), 31.5);
    let b300 = pcie_cards.replace("0x26b9", "0x3182");
    let with_bare_gpus = b300.replacen("></pci>", "><gpu/></pci>", 8);
    for text in [b300, with_bare_gpus] {
        assert_eq!(peak(&read(&text, 1), 0, 1), 900.0);
    }
}

#[test]
fn a_dump_of_several_hosts_is_one_nvlink_domain() {
    let card = gpu(
        0,
        "sm='100'",
        &format!("{TO_SWITCHES}<c2c bw='45000' count='5'/>"),
    )
    .replace("'16'", "'1'");
    let host =
        |hash| format!("<cpu host_hash='{hash}'>{card}<nic><net speed='400000'/></nic></cpu>");
    let description = parsed(&format!(
        "<system>{}{}{}</system>",
        host(1),
        host(2),
        host(3)
    ));
    let rack = description.build(&Scenario::default()).unwrap();
    assert_eq!(
        (rack.nodes(), rack.gpus(), peak(&rack, 0, 2)),
        (3, 3, 900.0)
    );
    assert_eq!(
        peak(&description.build(&crate::on_nodes(4)).unwrap(), 0, 3),
        50.0
    );
}

#[test]
fn bad_xml_is_refused_with_its_place() {
    let deep = system(&["<pci>".repeat(40) + &gpu(0, "", "") + &"</pci>".repeat(40)]);
    for (text, message) in [
        (dump().replace("</system>", ""), "bad XML"),
        (
            dump().replace("sm='90'", "sm='ninety'"),
            "line 8: `sm` should be a number",
        ),
        (
            system(&["<pci busid='0000:00:16.0'/>".into()]),
            "which devices are GPUs",
        ),
        ("<system/>".into(), "which devices are GPUs"),
        (deep, "deeper than the limit"),
        ("<graphs version='1'/>".into(), "NCCL_TOPO_DUMP_FILE"),
    ] {
        assert_refused(MachineSpec::parse("file", &text), message);
    }
}
