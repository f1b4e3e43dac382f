//! A group's attributes, and its methods that make other groups.

use anyhow::bail;
use quadrille_schedule::{Members, Rank, Rejection};
use starlark::collections::SmallMap;
use starlark::environment::{Methods, MethodsBuilder};
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::none::NoneType;
use starlark::values::structs::AllocStruct;
use starlark::values::{Heap, StarlarkValue, Value, starlark_value};

use super::calls::CollectiveMethod;
use super::current::{ask, record, reject};
use super::slice::{SliceValue, slices};
use super::{GroupValue, layout_methods, messages};
use crate::convert::{integer, members, wide_integer};

starlark::methods_static!(
    GROUP_METHODS = |builder| {
        group_attributes(builder);
        group_makers(builder);
        layout_methods(builder);
        messages::message_methods(builder);
    }
);

#[starlark_value(type = "group")]
impl<'v> StarlarkValue<'v> for GroupValue {
    fn get_methods() -> Option<&'static Methods> {
        Some(GROUP_METHODS.methods())
    }

    fn to_bool(&self) -> bool {
        self.group_rank.is_some()
    }

    fn get_attr(&self, attribute: &str, heap: Heap<'v>) -> Option<Value<'v>> {
        CollectiveMethod::named(self.comm, attribute).map(|call| heap.alloc(call))
    }

    fn dir_attr(&self) -> Vec<String> {
        CollectiveMethod::names()
    }
}

#[starlark_module]
fn group_attributes(builder: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn rank(this: &GroupValue) -> anyhow::Result<u32> {
        this.group_rank()
    }

    #[starlark(attribute)]
    fn size(this: &GroupValue) -> anyhow::Result<u32> {
        this.size()
    }

    #[starlark(attribute)]
    fn members(this: &GroupValue) -> anyhow::Result<Vec<u32>> {
        Ok(this.members()?.iter().map(|rank| rank.0).collect())
    }

    #[starlark(attribute)]
    fn root(this: &GroupValue) -> anyhow::Result<u32> {
        this.expect_world("root")?;
        ask(|rank| Ok(rank.root().0))
    }

    #[starlark(attribute)]
    fn in_place(this: &GroupValue) -> anyhow::Result<bool> {
        this.expect_world("in_place")?;
        ask(|rank| Ok(rank.in_place()))
    }

    fn scratch<'v>(
        #[starlark(this)] _this: &GroupValue,
        like: Option<Value<'v>>,
        #[starlark(require = named)] blocks: Option<Value<'v>>,
        #[starlark(require = named)] count: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<SliceValue> {
        let scratch = match (like, blocks, count) {
            (Some(like), None, None) => {
                slices(like).and_then(|like| record(eval, |rank| rank.scratch_like(&like)))
            }
            (None, Some(blocks), None) => {
                let ranks = members(blocks, eval.heap())?;
                record(eval, |rank| rank.scratch_for(&ranks))
            }
            (None, None, Some(count)) => integer(count, "`count`")
                .and_then(|count| record(eval, |rank| rank.scratch_elements(count))),
            _ => Err(anyhow::anyhow!(
                "`scratch` takes one of `like`, `blocks` and `count`"
            )),
        };
        Ok(SliceValue(scratch?))
    }

    fn expect_members<'v>(
        this: &GroupValue,
        ranks: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<NoneType> {
        let intended = members(ranks, eval.heap())?;
        record(eval, |rank| rank.expect_members(this.comm, &intended))?;
        Ok(NoneType)
    }
}

#[starlark_module]
fn group_makers(builder: &mut MethodsBuilder) {
    fn split<'v>(
        this: &GroupValue,
        color: Value<'v>,
        key: Option<Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<GroupValue> {
        let color = (!color.is_none())
            .then(|| wide_integer(color, "`color`"))
            .transpose()?;
        let key = key.map_or(Ok(0), |key| wide_integer(key, "`key`"))?;
        GroupValue::make(eval, |rank| rank.split(this.comm, color, key))
    }

    fn subgroup<'v>(
        this: &GroupValue,
        ranks: Value<'v>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<GroupValue> {
        let ranks = members(ranks, eval.heap())?;
        Ok(GroupValue::make(eval, |rank| {
            rank.subgroup(this.comm, &ranks)
        })?)
    }

    fn new_group<'v>(
        this: &GroupValue,
        ranks: Value<'v>,
        #[starlark(require = named, default = false)] lazy: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<GroupValue> {
        let ranks = members(ranks, eval.heap())?;
        Ok(this.create(&ranks, lazy, eval)?)
    }

    /// Makes a group of each of some disjoint lists, and gives this rank's.
    fn new_groups<'v>(
        this: &GroupValue,
        lists: Value<'v>,
        #[starlark(require = named, default = false)] lazy: bool,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<GroupValue> {
        let (group_rank, mut mine) = (this.group_rank()?, None);
        for list in lists.iterate(eval.heap())? {
            let ranks = members(list, eval.heap())?;
            if ranks.position(Rank(group_rank)).is_some() && mine.replace(ranks).is_some() {
                let rank = group_rank.into();
                return Err(reject(Rejection::DuplicateMember { rank }).into());
            }
        }
        let mine = mine.unwrap_or_else(|| Members::from_iter([]));
        Ok(this.create(&mine, lazy, eval)?)
    }

    /// Lays the ranks out on a grid, last dimension fastest, and gives this rank's group along each.
    fn mesh<'v>(
        this: &GroupValue,
        #[starlark(require = named, default = false)] lazy: bool,
        #[starlark(kwargs)] dimensions: SmallMap<&'v str, i32>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<Value<'v>> {
        let (group_rank, mut stride) = (i64::from(this.group_rank()?), i64::from(this.size()?));
        let mut groups = Vec::new();
        for (name, extent) in dimensions.keys().zip(mesh_extents(&dimensions, stride)?) {
            stride /= extent;
            let first = group_rank - group_rank / stride % extent * stride;
            let line = Members::strided(first, stride, extent as u32);
            groups.push((*name, this.create(&line, lazy, eval)?));
        }
        Ok(eval.heap().alloc(AllocStruct(groups)))
    }
}

/// The mesh's extents, with the one that is -1 worked out.
fn mesh_extents(dimensions: &SmallMap<&str, i32>, size: i64) -> anyhow::Result<Vec<i64>> {
    let product = |extents: &[i64]| {
        extents
            .iter()
            .map(|it| it.abs())
            .fold(1, i64::saturating_mul)
    };
    let mut extents: Vec<i64> = dimensions.values().map(|&extent| extent.into()).collect();
    let rest = size.checked_div(product(&extents));
    if let Some((free, rest)) = extents.iter_mut().find(|extent| **extent == -1).zip(rest) {
        *free = rest;
    }
    if product(&extents) != size || extents.iter().any(|&extent| extent < 1) {
        let settings = dimensions
            .iter()
            .map(|(name, extent)| format!("{name} = {extent}"));
        let shape = itertools::join(settings, ", ");
        bail!(
            "a mesh of {shape} does not have {size} ranks; say in `requires` which numbers of ranks this is for"
        );
    }
    Ok(extents)
}
