//! `nvidia-smi topo -m`.

use itertools::Itertools;
use quadrille_topo::{Generation, MachineSpec};

use crate::{assert_refused, assert_sound, cut_peak, has_note, level, parsed, peak, read, via};

const BRIDGED: &str = "\
\tGPU0\tGPU1\tGPU2\tGPU3\tNIC0\tNIC1\tCPU Affinity\tNUMA Affinity\tGPU NUMA ID
GPU0\t X \tNV12\tSYS\tSYS\tPIX\tSYS\t0-15\t0\t\tN/A
GPU1\tNV12\t X \tSYS\tSYS\tPXB\tSYS\t0-15\t0\t\tN/A
GPU2\tSYS\tSYS\t X \tPHB\tSYS\tNODE\t16-31\t1\t\tN/A
GPU3\tSYS\tSYS\tPHB\t X \tSYS\tNODE\t16-31\t1\t\tN/A
NIC0\tPIX\tPXB\tSYS\tSYS\t X \tSYS
NIC1\tSYS\tSYS\tNODE\tNODE\tSYS\t X

Legend:

  X    = Self

NIC Legend:

  NIC0: mlx5_0
  NIC1: mlx5_1
";

fn uniform(gpus: usize, cell: &str) -> String {
    let row = |gpu| {
        format!(
            "GPU{gpu} {} 0-7\n",
            (0..gpus)
                .map(|peer| if peer == gpu { "X" } else { cell })
                .join(" ")
        )
    };
    let header = (0..gpus).map(|gpu| format!(" GPU{gpu}")).join("");
    format!("{header} CPU Affinity\n{}", (0..gpus).map(row).join(""))
}

#[test]
fn distances_become_a_tree() {
    let topology = read(BRIDGED, 2);
    assert_eq!((topology.gpus(), topology.nics()), (8, 4));
    assert_eq!(peak(&topology, 0, 1), 300.0);
    assert_eq!(via(&topology, 2, 3), "node0/cpu1");
    assert_eq!(
        via(&topology, 0, 2),
        "node0/pci1 node0/pci0 node0/cpu0 node0/cpu1"
    );
    assert!(via(&topology, 3, 4).starts_with("node0/cpu1 node0/nic1 "));
    assert_eq!(level(&topology, "socket"), "0,0,1,1,2,2,3,3");
    assert!(has_note(topology.description(), "assumed A100"));
    assert_sound(&topology);
}

#[test]
fn gpus_near_the_same_cores_share_a_cpu_whatever_their_distance() {
    let sockets = |text: &str| level(&read(text, 1), "socket");
    assert_eq!(
        sockets(&BRIDGED.replace("PHB", "SYS").replace("NODE", "SYS")),
        "0,0,1,1"
    );
    // A virtual machine may hide the cores, and then only the distances tell.
    assert_eq!(sockets(&BRIDGED.replace("16-31", "0-15")), "0,0,1,1");
}

#[test]
fn a_switch_is_told_from_a_mesh() {
    // GB/s to one peer, and to all.
    for (gpus, cell, generation, to_one, to_all) in [
        (8, "NV18", Generation::Hopper, 450.0, 450.0),
        (2, "NV18", Generation::Hopper, 450.0, 450.0),
        (4, "NV6", Generation::Hopper, 150.0, 450.0),
        (4, "NV12", Generation::Ampere, 300.0, 300.0),
        (4, "NV4", Generation::Ampere, 100.0, 300.0),
        (16, "NV6", Generation::Volta, 150.0, 150.0),
        (4, "NV2", Generation::Volta, 50.0, 150.0),
        (4, "PHB", Generation::Unknown, 31.5, 31.5),
    ] {
        let node = read(&uniform(gpus, cell), 1);
        let found = (
            node.description().node.generation,
            peak(&node, 0, 1),
            cut_peak(&node, "node0/gpu0"),
        );
        assert_eq!(found, (generation, to_one, to_all), "{gpus} with {cell}");
    }
    assert_eq!(read(&uniform(1, ""), 1).gpus(), 1);
}

#[test]
fn a_pasted_matrix_reads_the_same() {
    let underlined = |on: &str, off: &str| {
        BRIDGED
            .replacen("GPU0", &format!("{on}GPU0"), 1)
            .replace(" ID", &format!(" ID{off}"))
    };
    for pasted in [
        BRIDGED.replace('\t', "    "),
        BRIDGED.replace('\t', " | "),
        BRIDGED.replace('\n', "\r\n\r\n"),
        BRIDGED.replace('\n', "\nnode01: "),
        BRIDGED.replace('\n', "\n[1,0]<stdout>:"),
        BRIDGED.replace("NIC", "mlx5_").replace("SYS", "SOC"),
        BRIDGED.replace('\n', "\r"),
        BRIDGED.to_lowercase(),
        BRIDGED.repeat(2),
        format!("Is GPU0 GPU1 slow?\n{}{BRIDGED}", uniform(4, "OK")),
        underlined("\x1b[4m", "\x1b[0m"),
        underlined("\u{fffd}[4m", "\u{fffd}[0m"),
        format!("\u{feff}$ nvidia-smi topo -m\n{}", BRIDGED.trim()),
        BRIDGED.lines().take(5).join("\n"),
    ] {
        assert_eq!(parsed(&pasted), parsed(BRIDGED), "{pasted}");
    }
}

#[test]
fn a_damaged_matrix_is_refused() {
    for (text, message) in [
        (
            BRIDGED.lines().take(3).join("\n"),
            "the row of GPU2 is missing",
        ),
        (
            BRIDGED.replacen("PXB", "PBX", 1),
            "line 3: the header has 6 devices, but this row has 4",
        ),
        (
            BRIDGED.replacen(" X \tNV12", "NV12\tX", 1),
            "not on the diagonal",
        ),
        (BRIDGED.lines().skip(1).join("\n"), "no line has the header"),
        (uniform(2, "OK"), "before `OK`"),
    ] {
        assert_refused(MachineSpec::parse("file", &text), message);
    }
}
