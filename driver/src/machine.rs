//! Loads a topology by its name or from its file.

use std::path::Path;

use anyhow::Result;
use quadrille_schedule::text;
use quadrille_topo::limits::FILE_BYTES_MAX;
use quadrille_topo::{Fabric, MachineSpec, Scenario, Topology};

/// A machine as the user names it, and a job on it.
#[derive(Clone, Debug, Default)]
pub struct NamedMachine {
    /// A preset, a fabric or a file.
    pub topo: String,
    /// A fabric or a file, instead of the machine's own network.
    pub fabric: Option<String>,
    pub scenario: Scenario,
}

impl NamedMachine {
    /// A healthy machine, with a rank on every GPU.
    pub fn new(topo: &str, nodes: Option<u32>) -> Self {
        let mut machine = Self::default();
        (machine.topo, machine.scenario.nodes) = (topo.to_owned(), nodes);
        machine
    }

    pub fn build(&self) -> Result<Topology> {
        Ok(self.description()?.build(&self.scenario)?)
    }

    /// The machine, on the fabric that was asked for.
    pub fn description(&self) -> Result<MachineSpec> {
        let mut description = match file_and_keys(&self.topo) {
            None => MachineSpec::named(&self.topo)?,
            Some((path, keys)) => {
                let mut read = MachineSpec::parse(path, &text::read(path, FILE_BYTES_MAX)?)?;
                read.fabric = read.fabric.with_keys(keys)?;
                read
            }
        };
        if let Some(given) = &self.fabric {
            let (fabric, notes) = match file_and_keys(given) {
                None => (Fabric::named(given)?, Vec::new()),
                Some((path, keys)) => {
                    let (fabric, notes) = Fabric::parse(path, &text::read(path, FILE_BYTES_MAX)?)?;
                    (fabric.with_keys(keys)?, notes)
                }
            };
            description.set_fabric(fabric);
            description.notes.extend(notes);
        }
        Ok(description)
    }

    /// The files that it reads.
    pub fn files(&self) -> impl Iterator<Item = String> {
        let given = [&self.topo].into_iter().chain(&self.fabric);
        given.filter_map(|text| Some(file_and_keys(text)?.0.to_owned()))
    }
}

/// The file that `text` means and the fabric's keys after it, unless it means a name. Names come
/// first, so that a file called `hosts` changes nothing.
fn file_and_keys(text: &str) -> Option<(&str, &str)> {
    let name = text.split(':').next().unwrap_or(text);
    if MachineSpec::named(name).is_ok() {
        return None;
    }
    let keyed = text
        .split_once(':')
        .filter(|(_, keys)| keys.contains('=') && !Path::new(text).exists());
    let (path, keys) = keyed.unwrap_or((text, ""));
    (Path::new(path).exists() || path.contains(['/', '.'])).then_some((path, keys))
}
