//! What groups and cases say about nodes and other levels.

use anyhow::Context;
use quadrille_schedule::{Layout, Level, Rank, Rejection};
use starlark::environment::MethodsBuilder;
use starlark::starlark_module;
use starlark::values::Value;

use super::current::{ask, reject};
use super::{CaseView, GroupValue};
use crate::convert::integer;

const NODE: &str = "node";

#[starlark_module]
pub(crate) fn layout_methods(builder: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn node<'v>(this: Value<'v>) -> anyhow::Result<u32> {
        let me = own_rank(this)?;
        read(this, NODE, |level| Ok(level.unit_of(me)))
    }

    #[starlark(attribute)]
    fn local_rank<'v>(this: Value<'v>) -> anyhow::Result<u32> {
        let me = own_rank(this)?;
        read(this, NODE, |level| Ok(level.local_rank_of(me)))
    }

    #[starlark(attribute)]
    fn node_count<'v>(this: Value<'v>) -> anyhow::Result<usize> {
        read(this, NODE, |level| Ok(level.unit_sizes().len()))
    }

    fn node_of<'v>(this: Value<'v>, rank: Value<'v>) -> anyhow::Result<u32> {
        unit_of(this, NODE, rank)
    }

    fn ranks_on<'v>(this: Value<'v>, node: Value<'v>) -> anyhow::Result<Vec<u32>> {
        ranks_in(this, NODE, node)
    }

    fn unit<'v>(this: Value<'v>, level: &str) -> anyhow::Result<u32> {
        let me = own_rank(this)?;
        read(this, level, |level| Ok(level.unit_of(me)))
    }

    fn unit_count<'v>(this: Value<'v>, level: &str) -> anyhow::Result<usize> {
        read(this, level, |level| Ok(level.unit_sizes().len()))
    }

    fn unit_of<'v>(this: Value<'v>, level: &str, rank: Value<'v>) -> anyhow::Result<u32> {
        unit_of(this, level, rank)
    }

    fn ranks_in<'v>(this: Value<'v>, level: &str, unit: Value<'v>) -> anyhow::Result<Vec<u32>> {
        ranks_in(this, level, unit)
    }
}

fn own_rank(this: Value) -> anyhow::Result<Rank> {
    let group = GroupValue::from_value(this)
        .context("a precondition is about all ranks, so it has no rank of its own")?;
    group.group_rank().map(Rank)
}

fn unit_of(this: Value, level: &str, rank: Value) -> anyhow::Result<u32> {
    let peer = integer(rank, "a rank")?;
    let size = with_layout(this, Layout::ranks)?;
    match u32::try_from(peer) {
        Ok(rank) if rank < size => read(this, level, |level| Ok(level.unit_of(Rank(rank)))),
        _ => Err(reject(Rejection::Peer { peer, size })),
    }
}

fn ranks_in(this: Value, level: &str, unit: Value) -> anyhow::Result<Vec<u32>> {
    let unit = integer(unit, "a unit's number")?;
    let ranks = with_layout(this, Layout::ranks)?;
    read(this, level, |level| {
        let sizes = level.unit_sizes();
        let Some(&size) = usize::try_from(unit).ok().and_then(|unit| sizes.get(unit)) else {
            anyhow::bail!("there is no {} {unit} among {}", level.name(), sizes.len());
        };
        // In the usual layout of a large job, no search is needed.
        if level.is_balanced() && level.is_consecutive() {
            return Ok((unit as u32 * size..).take(size as usize).collect());
        }
        let members = (0..ranks).filter(|&rank| level.unit_of(Rank(rank)) == unit as u32);
        Ok(members.take(size as usize).collect())
    })
}

fn read<T>(
    this: Value,
    name: &str,
    reader: impl FnOnce(&Level) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    with_layout(this, |layout| match layout.level(name) {
        Some(level) => reader(level),
        None => anyhow::bail!(
            "this layout has no level `{name}`; declare it with `levels = [\"{name}\"]`"
        ),
    })?
}

fn with_layout<T>(this: Value, reader: impl FnOnce(&Layout) -> T) -> anyhow::Result<T> {
    match (GroupValue::from_value(this), CaseView::from_value(this)) {
        (Some(group), _) => group
            .size()
            .and_then(|_| ask(|rank| rank.layout(group.comm).map(reader))),
        (_, Some(case)) => Ok(reader(case.layout())),
        _ => anyhow::bail!("this {} has no layout", this.get_type()),
    }
}
