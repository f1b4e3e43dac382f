//! The cases that a file names for its sweep.

use anyhow::{bail, ensure};
use quadrille_schedule::{Case, Collective, Counts, Layout, Lengths, Rank};
use starlark::collections::SmallMap;
use starlark::values::Value;
use starlark::values::list_or_tuple::UnpackListOrTuple;

use crate::convert::option;
use crate::names;

const KEYS: [&str; 6] = [
    "ranks",
    "ranks_per_node",
    "layout",
    "levels",
    "root",
    "count",
];

/// Reads a dict such as `{"ranks": 2048, "ranks_per_node": 8}`.
pub(crate) fn named_case(
    collective: Collective,
    entries: &SmallMap<&str, Value>,
) -> anyhow::Result<Case> {
    if let Some(unknown) = entries.keys().find(|key| !KEYS.contains(key)) {
        bail!(
            "a case has {}, but no `{unknown}`{}",
            KEYS.join(", "),
            names::suggestion(unknown, KEYS)
        );
    }
    let number = |key| option::<u64>(entries, key, "an integer of 0 or more");
    let nodes: Option<UnpackListOrTuple<i64>> =
        option(entries, "layout", "a list of each rank's node")?;
    let mut layout = match (number("ranks")?, number("ranks_per_node")?, nodes) {
        (Some(ranks), per_node, None) => Layout::blocks(ranks, per_node.unwrap_or(u64::MAX))?,
        (ranks, None, Some(nodes))
            if ranks.is_none_or(|ranks| ranks == nodes.items.len() as u64) =>
        {
            Layout::from_nodes(nodes)?
        }
        _ => bail!("a case needs either `ranks`, with or without `ranks_per_node`, or a `layout`"),
    };
    let levels: Option<SmallMap<&str, UnpackListOrTuple<i64>>> = option(
        entries,
        "levels",
        "a dict from a level's name to each rank's unit",
    )?;
    for (name, units) in levels.unwrap_or_default() {
        layout = layout.with_level(name, units)?;
    }
    let mut case = Case::new(collective, layout);
    let root = number("root")?.unwrap_or(0);
    ensure!(
        root < case.ranks().into(),
        "root {root} is not one of the {} ranks",
        case.ranks()
    );
    ensure!(
        root == 0 || collective.has_root(),
        "{collective} has no root"
    );
    case.root = Rank(root as u32);
    if let Some(count) = number("count")? {
        case.lengths = Lengths::Exact(Counts::Uniform(count));
    }
    Ok(case)
}
