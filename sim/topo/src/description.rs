//! The recipe for a machine, and our TOML form of it.

use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::error::{Result, bail, ensure, error};
use crate::{Costs, Fabric, LinkCosts, NcclCosts, Node, TopologyError};

const VERSION: i64 = 1;
const FIRST_SECTIONS: [&str; 3] = ["node", "fabric", "links"];

/// A machine of any number of equal nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct MachineSpec {
    /// What it is called.
    pub name: String,
    /// The number of nodes, unless a scenario implies another.
    pub nodes: Option<u32>,
    /// What its source left out, and what was assumed instead.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notes: Vec<String>,
    /// One node.
    pub node: Node,
    /// The network between nodes.
    pub fabric: Fabric,
    /// What each kind of link achieves.
    pub links: LinkCosts,
    /// What work on a GPU costs.
    pub costs: Costs,
    /// What NCCL's own collectives cost.
    pub nccl: NcclCosts,
}

impl MachineSpec {
    /// Reads our TOML. What the text leaves out comes from its `preset`, or from the defaults.
    pub(crate) fn from_toml(text: &str) -> Result<Self> {
        let placed = |error| placed(text, &error);
        let mut table: Table = toml::from_str(text).map_err(placed)?;
        let version = table.remove("version");
        let version =
            version.ok_or_else(|| error!("a topology must begin with `version = {VERSION}`"))?;
        ensure!(
            version.as_integer() == Some(VERSION),
            "this Quadrille reads only topologies of `version = {VERSION}`, not {version}"
        );
        let mut base = match table.remove("preset") {
            Some(Value::String(name)) => Self::named(&name)?,
            Some(other) => bail!("`preset` is a name such as \"dgx-h100\", not {other}"),
            None => Self::default(),
        };
        // The merged table has no places, so mistakes are looked for in the text itself first.
        let mut spanned = toml::de::DeTable::parse(text).map_err(placed)?;
        spanned.get_mut().remove("version");
        spanned.get_mut().remove("preset");
        let own = Self::deserialize(toml::de::Deserializer::from(spanned)).map_err(placed)?;

        let names_kind = table
            .get("fabric")
            .is_some_and(|it| it.get("kind").is_some());
        if names_kind && own.fabric.kind != base.fabric.kind {
            base.set_fabric(own.fabric);
        }
        base.name = own.name;
        let mut merged = base.to_table();
        merge(&mut merged, table);
        let merged = merged.try_into();
        merged.map_err(|error: toml::de::Error| error!("{}", error.message()))
    }

    /// Puts the same nodes on another fabric.
    pub fn set_fabric(&mut self, fabric: Fabric) {
        if fabric.capacity().is_some() {
            self.nodes = None;
        }
        self.fabric = Fabric {
            port: fabric.port.or(self.fabric.port),
            ..fabric
        };
    }

    fn to_table(&self) -> Table {
        Table::try_from(self).expect("every field has a TOML form")
    }

    /// Our TOML, which depends on no preset or other file.
    pub fn to_toml(&self) -> String {
        let table = self.to_table();
        let mut text = format!("version = {VERSION}\n");
        let (mut sections, keys): (Vec<_>, Vec<_>) =
            table.iter().partition(|(_, it)| it.is_table());
        text.extend(keys.into_iter().map(line));
        let order = |name: &str| FIRST_SECTIONS.iter().position(|it| *it == name);
        sections.sort_by_key(|(name, _)| order(name).unwrap_or(usize::MAX));
        for (name, section) in sections {
            text += &format!("\n[{name}]\n");
            text.extend(section.as_table().into_iter().flatten().map(line));
        }
        text
    }
}

/// One key as people would write it: a list has an item on each line, and a table is inline.
fn line((key, value): (&String, &Value)) -> String {
    match value {
        Value::Array(items) if !items.iter().all(Value::is_integer) => {
            let items = items.iter().map(|item| format!("  {},\n", inline(item)));
            format!("{key} = [\n{}]\n", items.collect::<String>())
        }
        _ => format!("{key} = {}\n", inline(value)),
    }
}

fn inline(value: &Value) -> String {
    let Some(table) = value.as_table() else {
        return value.to_string();
    };
    let mut entries = Vec::from_iter(table);
    entries.sort_by_key(|(key, _)| !["from", "to", "name"].contains(&key.as_str()));
    let entries = entries
        .iter()
        .map(|(key, value)| format!("{key} = {value}"));
    format!("{{ {} }}", itertools::join(entries, ", "))
}

fn merge(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => merge(base, over),
            (_, value) => _ = base.insert(key, value),
        }
    }
}

fn placed(text: &str, error: &toml::de::Error) -> TopologyError {
    let before = error.span().and_then(|span| text.get(..span.start));
    let line = before.unwrap_or_default().matches('\n').count() + 1;
    error!("line {line}: {}", error.message())
}
