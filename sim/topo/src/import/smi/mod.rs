//! A node from `nvidia-smi topo -m`, which gives distances but no tree and no speeds.

mod matrix;

use itertools::Itertools;
use petgraph::unionfind::UnionFind;

use super::draft::NodeDraft;
use super::model::{A40, A100, A800, GpuModel, H100, P100, UNKNOWN, V100, port_for};
use crate::MachineSpec;
use crate::error::Result;
use crate::units::{GB, GBIT, show_bandwidth};
use matrix::{Distance, Matrix};

/// No GPU has more NVLinks.
const NVLINKS_MAX: u32 = 18;
/// Within the range that NCCL plans with for recent CPUs.
const BETWEEN_CPUS: f64 = 16.0 * GB;

pub(super) fn read(text: &str) -> Result<MachineSpec> {
    let matrix = Matrix::parse(text)?;
    let mut draft = NodeDraft::new(model(&matrix));
    let model = draft.model;
    draft.note(match model.links {
        0 => "the matrix shows no NVLink, no GPU model and no speeds: assumed PCIe 4".to_owned(),
        _ => format!(
            "the matrix gives no GPU model and no speeds: from the number of NVLinks, assumed {}, with {} a link and {} of PCIe",
            model.name, show_bandwidth(model.link), show_bandwidth(model.pcie)
        ),
    });
    add_nvlinks(&matrix, &mut draft);
    let cpus = groups(&Vec::from_iter(0..matrix.devices), |a, b| {
        shares_cpu(&matrix, a, b)
    });
    for (cpu, devices) in cpus.iter().enumerate() {
        let limits = [Distance::Bridges, Distance::OneBridge];
        add_pci_tree(&matrix, &mut draft, &format!("cpu{cpu}"), devices, &limits);
    }
    draft.join_cpus(cpus.len(), BETWEEN_CPUS);
    let port = port_for(model.pcie);
    for nic in matrix.gpus..matrix.devices {
        draft.link(&name(&matrix, nic), "network", port);
        draft.note(format!(
            "NICs have no speed or role: assumed {} Gb/s (`port` sets another), and that each GPU uses its nearest",
            port / GBIT
        ));
    }
    draft.finish()
}

fn name(matrix: &Matrix, device: usize) -> String {
    match device.checked_sub(matrix.gpus) {
        Some(nic) => format!("nic{nic}"),
        None => format!("gpu{device}"),
    }
}

/// How many NVLinks a GPU has, and whether they go to a switch. Behind one, every peer shows the
/// whole count, so the row adds up to more than any GPU has.
fn nvlinks(matrix: &Matrix, gpu: usize) -> (u32, bool) {
    let row = || (0..matrix.gpus).map(|peer| matrix.nvlinks(gpu, peer));
    let (sum, most) = (row().sum(), row().max().unwrap_or(0));
    match sum > NVLINKS_MAX || most == NVLINKS_MAX {
        true => (most, true),
        false => (sum, false),
    }
}

fn model(matrix: &Matrix) -> GpuModel {
    let counts = (0..matrix.gpus).map(|gpu| nvlinks(matrix, gpu).0);
    match counts.max().unwrap_or(0) {
        0 => UNKNOWN,
        4 if (0..matrix.gpus).any(|peer| matrix.nvlinks(0, peer) == 4) => A40,
        4 if matrix.gpus >= 8 => P100,
        1..=6 => V100,
        7..=8 => A800,
        9..=12 => A100,
        _ => H100,
    }
}

fn add_nvlinks(matrix: &Matrix, draft: &mut NodeDraft) {
    let link = draft.model.link;
    for gpu in 0..matrix.gpus {
        if let (count, true) = nvlinks(matrix, gpu) {
            draft.link(&name(matrix, gpu), "nvswitch", f64::from(count) * link);
            continue;
        }
        for peer in (0..gpu).filter(|&peer| matrix.nvlinks(gpu, peer) > 0) {
            let peak = f64::from(matrix.nvlinks(gpu, peer)) * link;
            draft.link(&name(matrix, gpu), &name(matrix, peer), peak);
        }
    }
}

/// `NV#` hides the PCIe path, so such GPUs are judged by their cores and by their distances to NICs.
fn shares_cpu(matrix: &Matrix, a: usize, b: usize) -> bool {
    let is_far = |device, nic| matrix.between(device, nic) == Distance::OtherCpu;
    match matrix.between(a, b) {
        // Some drivers print `SYS` between the host bridges of one CPU too.
        _ if matrix.share_cores(a, b) => true,
        Distance::Nvlinks(_) => {
            matrix.affinities.get(a) == matrix.affinities.get(b)
                && (matrix.gpus..matrix.devices).all(|nic| is_far(a, nic) == is_far(b, nic))
        }
        cell => cell <= Distance::SameCpu,
    }
}

/// Hangs `devices` from `parent`, with a switch for each group that is within `limits[0]`.
fn add_pci_tree(
    matrix: &Matrix,
    draft: &mut NodeDraft,
    parent: &str,
    devices: &[usize],
    limits: &[Distance],
) {
    let pcie = draft.model.pcie;
    let is_near = |a, b| Some(&matrix.between(a, b)) <= limits.first();
    for group in groups(devices, is_near) {
        if let [device] = group[..] {
            draft.link(&name(matrix, device), parent, pcie);
        } else if group.len() == devices.len() && parent.starts_with("pci") {
            add_pci_tree(matrix, draft, parent, &group, &limits[1..]);
        } else {
            let switch = draft.pci_switch();
            draft.link(&switch, parent, pcie);
            add_pci_tree(matrix, draft, &switch, &group, &limits[1..]);
        }
    }
}

/// The groups that chains of near pairs make, in the order of their first devices.
fn groups(devices: &[usize], is_near: impl Fn(usize, usize) -> bool) -> Vec<Vec<usize>> {
    let mut sets = UnionFind::new(devices.len());
    for (a, b) in (0..devices.len()).tuple_combinations() {
        if is_near(devices[a], devices[b]) {
            sets.union(a, b);
        }
    }
    let labelled = devices
        .iter()
        .enumerate()
        .map(|(at, &it)| (sets.find(at), it));
    let grouped = labelled.into_group_map();
    grouped.into_values().sorted().collect()
}
