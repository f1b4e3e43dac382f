//! Preconditions: the named ones, and the `case` that a file's own are given.

#![allow(
    unsafe_code,
    reason = "only in Starlark's derive of `ProvidesStaticType`"
)]

use std::fmt;

use allocative::Allocative;
use quadrille_schedule::{Counts, Lengths};
use starlark::any::ProvidesStaticType;
use starlark::environment::{GlobalsBuilder, Methods, MethodsBuilder};
use starlark::eval::{Arguments, Evaluator};
use starlark::values::dict::AllocDict;
use starlark::values::{Heap, NoSerialize, StarlarkValue, Value, starlark_value};
use starlark::{starlark_module, starlark_simple_value};

use crate::convert::keywords;
use crate::values::{CaseView, Interrupt, layout_methods};

/// A precondition that the language has a name for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ProvidesStaticType, NoSerialize, Allocative)]
pub(crate) enum NamedCondition {
    Commutative,
    Balanced,
    Consecutive,
    MultiNode,
    PowerOfTwo,
    Even,
    InPlace,
    OutOfPlace,
    Divisible,
}
starlark_simple_value!(NamedCondition);

pub(crate) fn conditions(builder: &mut GlobalsBuilder) {
    for condition in NamedCondition::ALL {
        builder.set(condition.words().0, condition);
    }
}

impl NamedCondition {
    const ALL: [Self; 9] = [
        Self::Commutative,
        Self::Balanced,
        Self::Consecutive,
        Self::MultiNode,
        Self::PowerOfTwo,
        Self::Even,
        Self::InPlace,
        Self::OutOfPlace,
        Self::Divisible,
    ];

    /// Its name, and what it asks for.
    fn words(self) -> (&'static str, &'static str) {
        match self {
            Self::Commutative => ("commutative", "a commutative operator"),
            Self::Balanced => ("balanced", "equally many ranks on every node"),
            Self::Consecutive => ("consecutive", "consecutive ranks on each node"),
            Self::MultiNode => ("multi_node", "more than one node"),
            Self::PowerOfTwo => ("power_of_two", "a number of ranks that is a power of two"),
            Self::Even => ("even", "an even number of ranks"),
            Self::InPlace => ("in_place", "an in-place call"),
            Self::OutOfPlace => ("out_of_place", "an out-of-place call"),
            Self::Divisible => (
                "divisible",
                "a count that is a multiple of the number of ranks",
            ),
        }
    }

    pub fn meaning(self) -> &'static str {
        self.words().1
    }

    /// `commutative`, and `divisible` for symbolic counts, narrow the schedule's promise instead of failing.
    pub fn holds(self, view: &CaseView) -> bool {
        let ranks = view.case.ranks();
        match self {
            Self::Commutative => true,
            Self::Balanced => view.layout().nodes().is_balanced(),
            Self::Consecutive => view.layout().nodes().is_consecutive(),
            Self::MultiNode => view.layout().nodes().unit_sizes().len() > 1,
            Self::PowerOfTwo => ranks.is_power_of_two(),
            Self::Even => ranks.is_multiple_of(2),
            Self::InPlace => view.in_place(),
            Self::OutOfPlace => !view.in_place(),
            Self::Divisible => match &view.case.lengths {
                Lengths::Equal { .. } => true,
                Lengths::Independent => false,
                Lengths::Exact(counts) => (0..view.case.count_total()).all(|index| {
                    counts
                        .get(index)
                        .is_some_and(|count| count.is_multiple_of(ranks.into()))
                }),
            },
        }
    }
}

impl fmt::Display for NamedCondition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.words().0)
    }
}

#[starlark_value(type = "condition")]
impl<'v> StarlarkValue<'v> for NamedCondition {
    fn invoke(
        &self,
        _me: Value<'v>,
        arguments: &Arguments<'v, '_>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> starlark::Result<Value<'v>> {
        arguments.no_named_args()?;
        let view = CaseView::from_value(arguments.positional1(eval.heap())?);
        match (self, view) {
            (Self::Commutative | Self::Divisible, _) => {
                Err(anyhow::anyhow!("`{self}` can only stand by itself in `requires`").into())
            }
            (_, None) => {
                Err(anyhow::anyhow!("`{self}` takes the case that a precondition is given").into())
            }
            (_, Some(view)) => Ok(Value::new_bool(self.holds(view))),
        }
    }
}

starlark::methods_static!(
    CASE_METHODS = |builder| {
        case_methods(builder);
        layout_methods(builder);
    }
);

#[starlark_value(type = "case")]
impl<'v> StarlarkValue<'v> for CaseView {
    fn get_methods() -> Option<&'static Methods> {
        Some(CASE_METHODS.methods())
    }
}

#[starlark_module]
fn case_methods(builder: &mut MethodsBuilder) {
    #[starlark(attribute)]
    fn size(this: &CaseView) -> anyhow::Result<u32> {
        Ok(this.case.ranks())
    }

    #[starlark(attribute)]
    fn root(this: &CaseView) -> anyhow::Result<u32> {
        Ok(this.case.root.0)
    }

    #[starlark(attribute)]
    fn in_place(this: &CaseView) -> anyhow::Result<bool> {
        Ok(this.in_place())
    }

    /// The count of one part; in a `v` form, of the shortest.
    #[starlark(attribute)]
    fn count(this: &CaseView) -> anyhow::Result<u64> {
        match &this.case.lengths {
            Lengths::Exact(Counts::Uniform(count)) => Ok(*count),
            Lengths::Exact(counts) => Ok((0..this.case.count_total())
                .filter_map(|index| counts.get(index))
                .min()
                .unwrap_or(0)),
            _ => Err(Interrupt::NeedsCounts.into()),
        }
    }

    #[starlark(attribute)]
    fn params<'v>(this: &CaseView, heap: Heap<'v>) -> anyhow::Result<Value<'v>> {
        Ok(heap.alloc(AllocDict(keywords(&this.params, heap))))
    }
}
