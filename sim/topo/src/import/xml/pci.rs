//! The PCI trees of an XML file, with their NICs.

use super::gpus::{CPU_CLASS, Gpus, gpu_of, stated_peak};
use super::tree::{XmlNode, children, id, number};
use crate::error::{Result, ensure};
use crate::import::draft::NodeDraft;
use crate::import::model::port_for;
use crate::limits::{DEPTH_MAX, NODE_GPUS_MAX};
use crate::units::GBIT;
use crate::{LinkKind, Wire};

const AMAZON: u32 = 0x1d0f;
const CRAY: u32 = 0x17db;
/// Some plugins report a speed in the wrong unit.
const PORT_MBIT_MAX: i64 = 3_200_000;

/// A device, and the peak of its link upwards.
type Branch = (String, f64);

struct PciReader<'a, 'b> {
    gpus: &'b Gpus<'a>,
    draft: &'b mut NodeDraft,
    /// The CPU whose tree is being read.
    cpu: String,
    nics: usize,
}

/// Adds the trees under `cpus` to `draft`, and gives the number of CPUs that have devices.
pub(super) fn read<'a>(
    cpus: &[XmlNode<'a>],
    gpus: &Gpus<'a>,
    draft: &mut NodeDraft,
) -> Result<usize> {
    let mut reader = PciReader {
        gpus,
        draft,
        cpu: String::new(),
        nics: 0,
    };
    let mut sockets = 0;
    for &cpu in cpus {
        reader.cpu = format!("cpu{sockets}");
        let wires_before = reader.draft.wires.len();
        let mut branches = reader.branches(cpu, 0)?;
        for nic in children(cpu, "nic") {
            branches.push(reader.nic(nic, None)?);
        }
        for (device, peak) in branches {
            reader.draft.link(&device, &reader.cpu, peak);
        }
        sockets += usize::from(reader.draft.wires.len() > wires_before);
    }
    Ok(sockets)
}

impl<'a> PciReader<'a, '_> {
    fn branches(&mut self, parent: XmlNode<'a>, depth: usize) -> Result<Vec<Branch>> {
        ensure!(
            depth <= DEPTH_MAX,
            "{}: <pci> is nested deeper than the limit of {DEPTH_MAX}",
            parent.place()
        );
        let branches =
            children(parent, "pci").filter_map(|pci| self.branch(pci, depth).transpose());
        branches.collect()
    }

    /// A switch with one device is only a longer link, and one with none is dropped.
    fn branch(&mut self, pci: XmlNode<'a>, depth: usize) -> Result<Option<Branch>> {
        let peak = stated_peak(pci)?.unwrap_or_else(|| {
            self.draft.note(format!(
                "some PCIe links have no speed: assumed that of {}",
                self.draft.model.name
            ));
            self.draft.model.pcie
        });
        if let Some(gpu) = self.gpus.name_of(pci) {
            let is_replaced = self.link_to_cpu(pci, &gpu)? && depth == 0;
            return Ok((!is_replaced).then_some((gpu, peak)));
        }
        let nic = children(pci, "nic").next();
        if nic.is_some() || id(pci, "class").is_some_and(|class| class >> 16 == 0x02) {
            match id(pci, "vendor") {
                Some(AMAZON) => self.draft.network_preset = Some("aws-p4d"),
                Some(CRAY) => self.draft.network_preset = Some("gh200-slingshot"),
                _ => {}
            }
            return self.nic(nic.unwrap_or(pci), Some(peak)).map(Some);
        }
        if children(pci, "pcilink").next().is_some() {
            self.draft
                .note("direct links between PCIe switches were left out");
        }
        let mut below = self.branches(pci, depth + 1)?;
        if below.len() < 2 {
            return Ok(below.pop().map(|(device, own)| (device, own.min(peak))));
        }
        let switch = self.draft.pci_switch();
        for (device, peak) in below {
            self.draft.link(&device, &switch, peak);
        }
        Ok(Some((switch, peak)))
    }

    /// Adds a GPU's C2C or NVLink to its CPU, and says whether it has one.
    fn link_to_cpu(&mut self, card: XmlNode<'a>, name: &str) -> Result<bool> {
        let mut peak = 0.0;
        for link in gpu_of(card).into_iter().flat_map(|gpu| gpu.children()) {
            let each = match id(link, "tclass") {
                _ if link.has_tag_name("c2c") => {
                    f64::from(number::<u32>(link, "bw")?.unwrap_or(0)) * 1e6
                }
                Some(CPU_CLASS) => self.draft.model.link,
                _ => continue,
            };
            peak += each * f64::from(number::<u16>(link, "count")?.unwrap_or(1));
        }
        if peak > 0.0 {
            let (wire, kind) = (Wire::new(name, &self.cpu, peak), Some(LinkKind::Cpu));
            self.draft.wires.push(Wire { kind, ..wire });
        }
        Ok(peak > 0.0)
    }

    /// The ports of a card are added up. A virtual one has no `pcie` link to limit it.
    fn nic(&mut self, card: XmlNode<'a>, pcie: Option<f64>) -> Result<Branch> {
        ensure!(
            self.nics < NODE_GPUS_MAX,
            "a node may have at most {NODE_GPUS_MAX} NICs"
        );
        let is_used = |net: &XmlNode| {
            !["net", "keep"]
                .map(|it| net.attribute(it))
                .contains(&Some("0"))
        };
        let mut port = 0.0;
        for net in children(card, "net").filter(is_used) {
            let mbit =
                number::<i64>(net, "speed")?.filter(|mbit| (1..=PORT_MBIT_MAX).contains(mbit));
            port += mbit.unwrap_or(0) as f64 * GBIT / 1e3;
        }
        if port == 0.0 {
            port = port_for(pcie.unwrap_or(0.0));
            self.draft.note(format!(
                "some NICs have no usable speed: assumed {} Gb/s (`port` sets another)",
                port / GBIT
            ));
        }
        let name = format!("nic{}", self.nics);
        self.nics += 1;
        self.draft.link(&name, "network", port);
        Ok((name, pcie.unwrap_or(2.0 * port)))
    }
}
