//! NCCL's and RCCL's topology XML: full dumps, and the hint files of cloud vendors.

mod gpus;
mod pci;

use std::str::FromStr;

use itertools::Itertools;
use roxmltree::{Document, Node};

use super::draft::NodeDraft;
use crate::MachineSpec;
use crate::error::{Result, ensure, error};
use crate::units::GB;
use gpus::Gpus;

pub(super) fn read(text: &str) -> Result<MachineSpec> {
    let text = &without_comments(text);
    // Whatever surrounds the element is dropped, such as a prompt; its lines still count.
    let start = text.find("<system").unwrap_or(0);
    let end = text[start..]
        .find("</system>")
        .map_or(text.len(), |end| start + end + "</system>".len());
    let xml = "\n".repeat(text[..start].matches('\n').count()) + &text[start..end];
    let document = Document::parse(&xml).map_err(|error| error!("bad XML: {error}"))?;

    let all_cpus = children(document.root_element(), "cpu").collect_vec();
    let hosts = all_cpus
        .iter()
        .map(|cpu| cpu.attribute("host_hash"))
        .unique()
        .collect_vec();
    let cpus = all_cpus
        .into_iter()
        .filter(|cpu| cpu.attribute("host_hash") == hosts[0])
        .collect_vec();
    let gpus = Gpus::find(&cpus)?;
    let mut draft = NodeDraft::new(gpus.model);
    gpus.link_to_peers(&mut draft)?;
    let sockets = pci::read(&cpus, &gpus, &mut draft)?;
    draft.join_cpus(sockets, between_cpus(cpus[0])?);

    let on_switch = draft
        .wires
        .iter()
        .filter(|wire| wire.to == "nvswitch")
        .count();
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
fn between_cpus(cpu: Node) -> Result<f64> {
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

fn children<'a>(parent: Node<'a, 'a>, name: &'static str) -> impl Iterator<Item = Node<'a, 'a>> {
    parent
        .children()
        .filter(move |child| child.has_tag_name(name))
}

fn place(element: Node) -> String {
    format!(
        "line {}",
        element.document().text_pos_at(element.range().start).row
    )
}

/// A decimal attribute, unless it is absent or empty.
fn number<T: FromStr>(element: Node, name: &str) -> Result<Option<T>> {
    let text = element.attribute(name).unwrap_or_default().trim();
    let value = text.parse().ok();
    ensure!(
        value.is_some() || text.is_empty(),
        "{}: `{name}` should be a number, not `{text}`",
        place(element)
    );
    Ok(value)
}

/// A PCI class, vendor or device.
fn id(element: Node, name: &str) -> Option<u32> {
    let text = element.attribute(name)?.trim().to_lowercase();
    u32::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}
