//! From the language's values to Rust's, and back.

use anyhow::anyhow;
use quadrille_schedule::{Members, Param};
use starlark::collections::SmallMap;
use starlark::values::list::ListRef;
use starlark::values::range::Range;
use starlark::values::tuple::TupleRef;
use starlark::values::{Heap, UnpackValue, Value};

/// The option `name`, which must be what `expected` says.
pub(crate) fn option<'v, T: UnpackValue<'v>>(
    options: &SmallMap<&str, Value<'v>>,
    name: &str,
    expected: &str,
) -> anyhow::Result<Option<T>> {
    let unpack = |&value| {
        T::unpack_value(value)
            .ok()
            .flatten()
            .ok_or_else(|| anyhow!("`{name}` must be {expected}"))
    };
    options.get(&name).map(unpack).transpose()
}

pub(crate) fn param(value: Value) -> anyhow::Result<Param> {
    let int = i64::unpack_value(value).ok().flatten().map(Param::Int);
    let text = value.unpack_str().map(|text| Param::Text(text.to_owned()));
    let param = int.or(text).or(value.unpack_bool().map(Param::Bool));
    param.ok_or_else(|| {
        anyhow!(
            "a parameter is a 64-bit integer, a bool or a string, not this {}",
            value.get_type()
        )
    })
}

/// Parameters as keyword arguments.
pub(crate) fn keywords<'a, 'v>(
    params: &'a [(String, Param)],
    heap: Heap<'v>,
) -> Vec<(&'a str, Value<'v>)> {
    let value = |param: &Param| match param {
        Param::Bool(flag) => Value::new_bool(*flag),
        Param::Int(number) => heap.alloc(*number),
        Param::Text(text) => heap.alloc(text.as_str()),
    };
    let pairs = params.iter().map(|(name, it)| (name.as_str(), value(it)));
    pairs.collect()
}

/// What a list or a tuple holds.
#[inline]
pub(crate) fn items<'v>(value: Value<'v>) -> Option<&'v [Value<'v>]> {
    let list = ListRef::from_value(value).map(ListRef::content);
    list.or_else(|| TupleRef::from_value(value).map(TupleRef::content))
}

/// An integer of any size, clamped: one that is out of range is the checker's to report.
#[inline]
pub(crate) fn wide_integer(value: Value, what: &str) -> anyhow::Result<i128> {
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
pub(crate) fn integer(value: Value, what: &str) -> anyhow::Result<i64> {
    wide_integer(value, what).map(|wide| wide.clamp(i64::MIN.into(), i64::MAX.into()) as i64)
}

/// A list of ranks. A `range` takes constant time and memory.
pub(crate) fn members<'v>(ranks: Value<'v>, heap: Heap<'v>) -> starlark::Result<Members> {
    if Range::from_value(ranks).is_some() {
        let at = |index: i32| ranks.at(heap.alloc(index), heap).ok()?.unpack_i32();
        let [first, second] = [0, 1].map(|index| at(index).map_or(0, i64::from));
        let size = ranks.length()? as u32;
        return Ok(Members::strided(first, second - first, size));
    }
    let listed = ranks.iterate(heap)?.map(|rank| integer(rank, "a rank"));
    Ok(listed.collect::<Result<_, _>>()?)
}
