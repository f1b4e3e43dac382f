//! Topology files of every format, told apart by their content.

mod draft;
mod model;
mod slurm;
mod smi;
mod xml;

use std::path::Path;

use crate::error::{Result, bail, ensure};
use crate::limits::FILE_BYTES_MAX;
use crate::{Fabric, MachineSpec};

enum FileFormat {
    Toml,
    Xml,
    Smi,
    Slurm,
}

impl MachineSpec {
    /// Reads the `text` of the file called `name`: our TOML, NCCL's or RCCL's topology XML, the
    /// output of `nvidia-smi topo -m`, or Slurm's `topology.conf`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let read = || -> Result<Self> {
            let (format, text) = recognise(text)?;
            let mut description = match format {
                FileFormat::Toml => Self::from_toml(&text)?,
                FileFormat::Xml => xml::read(&text)?,
                FileFormat::Smi => smi::read(&text)?,
                FileFormat::Slurm => {
                    let (fabric, notes) = slurm::read(&text)?;
                    let mut description = Self::of_fabric(fabric)?;
                    description.notes.extend(notes);
                    description
                }
            };
            description.node_graph()?;
            if description.name.is_empty() {
                let stem = Path::new(name).file_stem().unwrap_or_default();
                description.name = stem.to_string_lossy().into_owned();
            }
            Ok(description)
        };
        read().map_err(|error| error.at(name))
    }
}

impl Fabric {
    /// Reads the fabric of Slurm's `topology.conf` or of our TOML, and says what was assumed.
    pub fn parse(name: &str, text: &str) -> Result<(Self, Vec<String>)> {
        let read = || {
            let (fabric, notes) = match recognise(text)? {
                (FileFormat::Toml, text) => (MachineSpec::from_toml(&text)?.fabric, Vec::new()),
                (FileFormat::Slurm, text) => slurm::read(&text)?,
                _ => bail!("this describes a node, not the fabric between nodes"),
            };
            fabric.validate().map(|()| (fabric, notes))
        };
        read().map_err(|error| error.at(name))
    }
}

/// The format, and the text with plain line ends.
fn recognise(text: &str) -> Result<(FileFormat, String)> {
    ensure!(
        text.len() as u64 <= FILE_BYTES_MAX,
        "the file is larger than the limit of {FILE_BYTES_MAX} bytes"
    );
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    let lower = text.to_lowercase();
    let lines = || lower.lines().map(slurm::without_comment);
    let is_ours = |line: &str| {
        let key = line.split('=').next().unwrap_or(line).trim();
        ["version", "preset", "[node]", "[fabric]"].contains(&key)
    };
    let format = if lines().any(is_ours) && !text.trim_start().starts_with('<') {
        FileFormat::Toml
    } else if text.contains("<system") {
        FileFormat::Xml
    } else if lines().any(|line| line.starts_with("- topology:")) {
        bail!("Slurm's topology.yaml is not read; give the output of `scontrol show topology`");
    } else if lines().any(|line| line.starts_with("ringname")) {
        bail!(
            "Slurm's rings are not read; for one ring of 8 nodes, use the fabric `torus:shape=8`"
        );
    } else if lines().any(|line| line.contains("switchname") || line.contains("blockname")) {
        FileFormat::Slurm
    } else if lower.contains("gpu0") {
        FileFormat::Smi
    } else if text.contains("<graphs") {
        bail!("this is NCCL's file of graphs; the topology is written to NCCL_TOPO_DUMP_FILE");
    } else {
        bail!(
            "not a topology: expected our TOML with `version = 1`, NCCL's XML with <system>, the output of `nvidia-smi topo -m`, or Slurm's topology.conf"
        );
    };
    Ok((format, text))
}
