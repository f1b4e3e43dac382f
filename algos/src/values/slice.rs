//! Slices of buffers, and the lazy sequence that `chunks` gives.

use std::fmt;

use allocative::Allocative;
use anyhow::{Context, anyhow, bail};
use quadrille_schedule::{Buffer, Position, Rejection, Slice};
use starlark::any::ProvidesStaticType;
use starlark::environment::{Methods, MethodsBuilder};
use starlark::values::{Heap, NoSerialize, StarlarkValue, Value, starlark_value};
use starlark::{starlark_module, starlark_simple_value};

use super::current::{ask, reject};
use crate::convert::{integer, items};
use crate::limits::check_length;

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub(crate) struct SliceValue(pub Slice);
starlark_simple_value!(SliceValue);

#[derive(Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
struct Chunks {
    whole: Slice,
    count: u32,
}
starlark_simple_value!(Chunks);

impl SliceValue {
    pub fn or_none(slice: Option<Slice>, heap: Heap) -> Value {
        slice.map_or(Value::new_none(), |slice| heap.alloc(Self(slice)))
    }
}

/// The slice that an argument must be.
#[inline]
pub(super) fn slice<'v>(value: Value<'v>) -> anyhow::Result<&'v Slice> {
    match SliceValue::from_value(value) {
        Some(slice) => Ok(&slice.0),
        None if value.is_none() => bail!(
            "expected a slice, not None; a rank's `input` or `output` is None where the collective gives it none"
        ),
        None if Chunks::from_value(value).is_some() => {
            bail!("expected a slice, not all the chunks; take one with `[i]` or a run with `[a:b]`")
        }
        None => bail!("expected a slice, not this {}", value.get_type()),
    }
}

/// A list of slices, or one by itself.
pub(super) fn slices(value: Value) -> anyhow::Result<Vec<Slice>> {
    let list = items(value).unwrap_or(std::slice::from_ref(&value));
    list.iter().map(|&item| slice(item).copied()).collect()
}

/// The bounds of `[start:stop]` in `len` of `unit`. As in Python, negative ones count from the end;
/// unlike there, one past either end is a finding, since clamping would hide it.
fn bounds(
    [start, stop, stride]: [Option<Value>; 3],
    len: u64,
    unit: &'static str,
) -> anyhow::Result<(i64, i64)> {
    let bound = |value: Option<Value>, default: i64| match value.filter(|value| !value.is_none()) {
        Some(value) => integer(value, "a bound"),
        None => Ok(default),
    };
    if bound(stride, 1)? != 1 {
        bail!("a slice is contiguous, so it cannot have a step; use a list of slices");
    }
    let (start, end) = (bound(start, 0)?, bound(stop, len as i64)?);
    let forwards = |bound: i64| if bound < 0 { bound + len as i64 } else { bound };
    match (forwards(start), forwards(end)) {
        (first, last) if 0 <= first && first <= last && last as u64 <= len => Ok((first, last)),
        _ => Err(reject(Rejection::range(start..end, len, unit))),
    }
}

starlark::methods_static!(SLICE_METHODS = slice_methods);

#[starlark_value(type = "slice")]
impl<'v> StarlarkValue<'v> for SliceValue {
    fn get_methods() -> Option<&'static Methods> {
        Some(SLICE_METHODS.methods())
    }

    fn equals(&self, other: Value<'v>) -> starlark::Result<bool> {
        Ok(Self::from_value(other).is_some_and(|other| other.0 == self.0))
    }

    fn slice(
        &self,
        start: Option<Value<'v>>,
        stop: Option<Value<'v>>,
        stride: Option<Value<'v>>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        let len = ask(|rank| rank.count(self.0))?;
        let (start, end) = bounds([start, stop, stride], len, "elements")?;
        Ok(heap.alloc(Self(ask(|rank| rank.elements(self.0, start, end))?)))
    }

    fn at(&self, _index: Value<'v>, _heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        Err(anyhow!(
            "a slice cannot be indexed; take a chunk with `.chunks(n)[i]`, or elements with `[a:b]`"
        )
        .into())
    }

    fn length(&self) -> starlark::Result<i32> {
        Err(anyhow!("a slice has no `len`; `.count` is its real number of elements").into())
    }
}

#[starlark_module]
fn slice_methods(builder: &mut MethodsBuilder) {
    fn chunks<'v>(this: &SliceValue, count: Value<'v>) -> anyhow::Result<Chunks> {
        let count = integer(count, "the number of chunks")?;
        if count <= 0 {
            return Err(reject(Rejection::ChunkCount { count }));
        }
        check_length("sequence of chunks", count)?;
        Ok(Chunks {
            whole: this.0,
            count: count as u32,
        })
    }

    #[starlark(attribute)]
    fn count(this: &SliceValue) -> anyhow::Result<u64> {
        ask(|rank| rank.count(this.0))
    }
}

impl Chunks {
    #[inline]
    fn run<'v>(&self, start: i64, end: i64, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        let run = self.whole.chunks(self.count, start as u32..end as u32);
        let run = run.context("a block is cut past the limit of 2^32 chunks")?;
        Ok(heap.alloc(SliceValue(run)))
    }
}

#[starlark_value(type = "chunks")]
impl<'v> StarlarkValue<'v> for Chunks {
    fn at(&self, index: Value<'v>, heap: Heap<'v>) -> starlark::Result<Value<'v>> {
        let (index, count) = (integer(index, "a chunk's index")?, i64::from(self.count));
        if !(-count..count).contains(&index) {
            let range = index..index.saturating_add(1);
            return Err(reject(Rejection::range(range, self.count.into(), "chunks")).into());
        }
        let index = if index < 0 { index + count } else { index };
        self.run(index, index + 1, heap)
    }

    fn slice(
        &self,
        start: Option<Value<'v>>,
        stop: Option<Value<'v>>,
        stride: Option<Value<'v>>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        let (start, end) = bounds([start, stop, stride], self.count.into(), "chunks")?;
        self.run(start, end, heap)
    }

    fn length(&self) -> starlark::Result<i32> {
        Ok(self.count as i32)
    }

    fn iterate_collect(&self, heap: Heap<'v>) -> starlark::Result<Vec<Value<'v>>> {
        (0..i64::from(self.count))
            .map(|index| self.run(index, index + 1, heap))
            .collect()
    }
}

impl fmt::Display for SliceValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let blocks =
            |at: Position| match (at.block, at.fraction.numerator(), at.fraction.denominator()) {
                (block, 0, _) => block.to_string(),
                (block, above, below) => format!(
                    "{}/{below}",
                    u64::from(block) * u64::from(below) + u64::from(above)
                ),
            };
        match self.0.buffer() {
            Buffer::INPUT => write!(f, "input")?,
            Buffer::OUTPUT => write!(f, "output")?,
            scratch => write!(f, "scratch{}", scratch.index() - 2)?,
        }
        write!(f, "[{}..{}]", blocks(self.0.start()), blocks(self.0.end()))
    }
}

impl fmt::Display for Chunks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.chunks({})", SliceValue(self.whole), self.count)
    }
}
