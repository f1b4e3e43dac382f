//! The values and functions that the language adds to Starlark.

mod calls;
mod current;
mod functions;
mod group;
mod layout;
mod messages;
mod slice;

use std::sync::LazyLock;

use quadrille_schedule::{Members, Param};
use starlark::environment::{Globals, GlobalsBuilder, LibraryExtension};
use starlark::values::range::Range;
use starlark::values::{Heap, Value};

pub(crate) use current::{Interrupt, lend, recycle};
pub(crate) use group::GroupValue;
pub(crate) use layout::layout_methods;
pub(crate) use slice::SliceValue;

/// Every name that a file can use without loading it.
pub(crate) static GLOBALS: LazyLock<Globals> = LazyLock::new(|| {
    use LibraryExtension::{Filter, Map, Print, SetType, StructType};
    GlobalsBuilder::extended_by(&[Filter, Map, Print, SetType, StructType])
        .with(crate::limits::guards)
        .with(crate::declaration::declarations)
        .with(crate::condition::conditions)
        .with(functions::functions)
        .build()
});

pub(crate) fn param_value<'v>(param: &Param, heap: Heap<'v>) -> Value<'v> {
    match param {
        Param::Bool(flag) => Value::new_bool(*flag),
        Param::Int(number) => heap.alloc(*number),
        Param::Text(text) => heap.alloc(text.as_str()),
    }
}

/// An integer of any size, clamped: one that is out of range is the checker's to report.
#[inline]
fn wide_integer(value: Value, what: &str) -> anyhow::Result<i128> {
    match value.unpack_i32().or(value.unpack_bool().map(i32::from)) {
        Some(small) => Ok(small.into()),
        None if value.get_type() == "int" => {
            let digits = value.to_str();
            Ok(digits.parse().unwrap_or(if digits.starts_with('-') {
                i128::MIN
            } else {
                i128::MAX
            }))
        }
        None if value.get_type() == "float" => {
            anyhow::bail!("{what} must be an integer, not a float; `//` divides integers")
        }
        None => anyhow::bail!("{what} must be an integer, not this {}", value.get_type()),
    }
}

#[inline]
fn integer(value: Value, what: &str) -> anyhow::Result<i64> {
    wide_integer(value, what).map(|wide| wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// A list of ranks. A `range` takes constant time and memory.
fn members<'v>(ranks: Value<'v>, heap: Heap<'v>) -> starlark::Result<Members> {
    if Range::from_value(ranks).is_some() {
        let rank = |index: i32| {
            ranks
                .at(heap.alloc(index), heap)
                .ok()
                .and_then(Value::unpack_i32)
                .map_or(0, i64::from)
        };
        return Ok(Members::strided(
            rank(0),
            rank(1) - rank(0),
            ranks.length()? as u32,
        ));
    }
    Ok(ranks
        .iterate(heap)?
        .map(|rank| integer(rank, "a rank"))
        .collect::<Result<_, _>>()?)
}
