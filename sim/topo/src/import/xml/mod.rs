//! NCCL's and RCCL's topology XML: full dumps, and the hint files of cloud vendors.

mod gpus;
mod pci;
mod tree;

use itertools::Itertools;

use super::draft::NodeDraft;
use crate::MachineSpec;
use crate::error::Result;
use crate::units::GB;
use gpus::Gpus;
use tree::{XmlNode, children, number};

pub(super) fn read(text: &str) -> Result<MachineSpec> {
    let text = &without_comments(text);
    // Whatever surrounds the element is dropped, such as a prompt; its lines still count.
    let start = text.find("<system").unwrap_or(0);
    let end = text[start..]
        .find("</system>")
        .map_or(text.len(), |end| start + end + "</system>".len());
    let xml = "\n".repeat(text[..start].matches('\n').count()) + &text[start..end];
    let tags = tree::parse(&xml)?;

    let mut cpus = children(XmlNode(&tags), "cpu").collect_vec();
    let hosts = cpus.iter().map(|cpu| cpu.attribute("host_hash"));
    let hosts = hosts.unique().collect_vec();
    cpus.retain(|cpu| cpu.attribute("host_hash") == hosts[0]);
    let gpus = Gpus::find(&cpus)?;
    let mut draft = NodeDraft::new(gpus.model);
    gpus.link_to_peers(&mut draft)?;
    let sockets = pci::read(&cpus, &gpus, &mut draft)?;
    draft.join_cpus(sockets, between_cpus(cpus[0])?);

    let on_switch = draft.gpus_on_switch();
    if hosts.len() > 1 {
        draft.note(format!(
            "the file holds {} hosts: assumed that all are like the first",
            hosts.len()
        ));
    }
    let mut description = draft.finish()?;
    if hosts.len() > 1 {
        description.nodes = Some(hosts.len() as u32);
        // NCCL dumps several hosts only when NVLink joins them.
        if on_switch == gpus.cards.len() {
            description.node.domain = hosts.len() as u32;
        }
    }
    Ok(description)
}

/// NCCL takes any text in a comment, where XML forbids `--`. Lines keep their numbers.
fn without_comments(mut text: &str) -> String {
    let mut kept = String::new();
    while let Some((before, rest)) = text.split_once("<!--")
        && let Some((comment, after)) = rest.split_once("-->")
    {
        kept += before;
        kept.extend(comment.matches('\n'));
        text = after;
    }
    kept + text
}

/// What NCCL plans with.
fn between_cpus(cpu: XmlNode) -> Result<f64> {
    let gigabytes = match (cpu.attribute("vendor"), number::<u32>(cpu, "modelid")?) {
        (Some("GenuineIntel"), Some(0xcf..)) => 40.0,
        (Some("GenuineIntel"), Some(0x8f..)) => 22.0,
        (Some("GenuineIntel"), Some(0x55..)) => 10.0,
        (Some("AuthenticAMD"), _) => 16.0,
        _ if cpu.attribute("arch") == Some("ppc64") => 32.0,
        _ => 6.0,
    };
    Ok(gigabytes * GB)
}
