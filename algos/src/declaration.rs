//! `algorithm(...)` and `program(...)`: what a file says about itself.

#![allow(
    unsafe_code,
    reason = "only in Starlark's derive of `ProvidesStaticType`"
)]

use std::cell::RefCell;

use anyhow::{Context, anyhow, bail, ensure};
use itertools::Itertools;
use quadrille_schedule::text::squeeze;
use quadrille_schedule::{Allowances, Case, Collective, Param};
use starlark::any::ProvidesStaticType;
use starlark::codemap::FileSpan;
use starlark::collections::SmallMap;
use starlark::docs::{DocItem, DocMember};
use starlark::environment::GlobalsBuilder;
use starlark::eval::Evaluator;
use starlark::starlark_module;
use starlark::values::list_or_tuple::UnpackListOrTuple;
use starlark::values::none::NoneType;
use starlark::values::{UnpackValue, Value};

use crate::cases::named_case;
use crate::condition::NamedCondition;
use crate::convert::{option, param};
use crate::names;

/// What an algorithm or a program says about itself.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// Its library name, or its path.
    pub name: String,
    /// The first paragraph of its function's docstring.
    pub summary: String,
    /// What it computes. A `v` form implies the even one, and a program is [`Collective::Custom`].
    pub implements: Collective,
    /// Its preconditions, by name.
    pub requires: Vec<String>,
    /// The faults that it has on purpose.
    pub allows: Allowances,
    /// Its parameters.
    pub params: Vec<Parameter>,
    /// The levels other than `node` that a layout must have.
    pub levels: Vec<String>,
    /// Cases to check besides the usual sweep.
    pub cases: Vec<Case>,
    /// What its ranks do after a fault, if it says: `abort`, `return`, `mark` or `shrink`.
    pub on_fault: Option<String>,
    /// Whose rules on the order of calls across groups it is checked under, if it says: `nccl` or `mpi`.
    pub rules: Option<String>,
    /// What it claims to cost.
    pub cost: Option<Cost>,
}

/// A parameter of an algorithm.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Parameter {
    /// The keyword that it arrives under.
    pub name: String,
    /// The values to sweep. The first is the default.
    pub values: Vec<Param>,
}

/// Formulas in the parameters, the `p` ranks as `m` nodes of `q`, and the `n` bytes of the larger buffer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Cost {
    /// Rounds of messages.
    pub steps: String,
    /// The most that any rank sends, or receives.
    pub bytes: String,
}

/// A file's declaration. Its functions are the module's extra value: the entry point, then `requires`.
pub(crate) struct Declaration {
    pub description: Description,
    /// How many buffers the entry point takes after `comm`.
    pub buffers: usize,
    /// The place of the copies that an entry point with one buffer is given.
    pub span: Option<FileSpan>,
}

/// Collects the declaration while a file's top level runs.
#[derive(ProvidesStaticType)]
pub(crate) struct Declared {
    pub name: String,
    pub declaration: RefCell<Option<Declaration>>,
}

const OPTIONS: [&str; 9] = [
    "requires", "params", "allows", "levels", "cases", "on_fault", "rules", "steps", "bytes",
];

#[starlark_module]
pub(crate) fn declarations(builder: &mut GlobalsBuilder) {
    fn algorithm<'v>(
        #[starlark(require = pos)] function: Value<'v>,
        implements: &str,
        #[starlark(kwargs)] options: SmallMap<&'v str, Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        declare(function, implements.parse()?, &options, eval)
    }

    fn program<'v>(
        #[starlark(require = pos)] function: Value<'v>,
        #[starlark(kwargs)] options: SmallMap<&'v str, Value<'v>>,
        eval: &mut Evaluator<'v, '_, '_>,
    ) -> anyhow::Result<NoneType> {
        declare(function, Collective::Custom, &options, eval)
    }
}

fn declare<'v>(
    function: Value<'v>,
    implements: Collective,
    options: &SmallMap<&str, Value<'v>>,
    eval: &Evaluator<'v, '_, '_>,
) -> anyhow::Result<NoneType> {
    let declared: Option<&Declared> = eval.extra.and_then(|extra| extra.downcast_ref());
    let declared = declared.context("a declaration belongs at the top level of a file")?;
    ensure!(
        declared.declaration.borrow().is_none(),
        "a file can declare only one algorithm or program"
    );
    if let Some(unknown) = options.keys().find(|option| !OPTIONS.contains(option)) {
        bail!(
            "`{unknown}` is not one of {}{}",
            OPTIONS.join(", "),
            names::suggestion(unknown, OPTIONS)
        );
    }
    let requires: Vec<Value> = list(options, "requires", "conditions")?;
    let cases: Vec<SmallMap<&str, Value>> = list(options, "cases", "dicts")?;
    let description = Description {
        name: declared.name.clone(),
        summary: summary(function).unwrap_or_default(),
        implements,
        requires: requires.iter().map(condition_name).try_collect()?,
        allows: allowances(&list(options, "allows", "strings")?)?,
        params: parameters(option(options, "params", "a dict")?.unwrap_or_default())?,
        levels: list(options, "levels", "strings")?,
        cases: cases
            .iter()
            .map(|it| named_case(implements, it))
            .try_collect()?,
        on_fault: one_of(options, "on_fault", &["abort", "return", "mark", "shrink"])?,
        rules: one_of(options, "rules", &["nccl", "mpi"])?,
        cost: match (
            option(options, "steps", "a string")?,
            option(options, "bytes", "a string")?,
        ) {
            (Some(steps), Some(bytes)) => Some(Cost { steps, bytes }),
            (None, None) => None,
            _ => bail!("a cost needs both `steps` and `bytes`"),
        },
    };
    let buffers = buffer_count(function, &description)?;
    eval.module()
        .set_extra_value(eval.heap().alloc([&[function], &requires[..]].concat()));
    declared.declaration.replace(Some(Declaration {
        description,
        buffers,
        span: eval.call_stack_top_location(),
    }));
    Ok(NoneType)
}

fn list<'v, T: UnpackValue<'v>>(
    options: &SmallMap<&str, Value<'v>>,
    name: &str,
    items: &str,
) -> anyhow::Result<Vec<T>> {
    let list: Option<UnpackListOrTuple<T>> = option(options, name, &format!("a list of {items}"))?;
    Ok(list.map(|list| list.items).unwrap_or_default())
}

fn summary(function: Value) -> Option<String> {
    match function.documentation() {
        DocItem::Member(DocMember::Function(function)) => {
            Some(function.docs?.summary.replace('\n', " "))
        }
        _ => None,
    }
}

fn condition_name(&condition: &Value) -> anyhow::Result<String> {
    if let Some(named) = NamedCondition::from_value(condition) {
        return Ok(named.to_string());
    }
    match condition.parameters_spec() {
        Some(spec) if spec.can_fill_with_args(1, &[]) => {
            match spec.signature().rsplit('.').next() {
                Some("lambda") | None => Ok("a condition of its own".to_owned()),
                Some(name) => Ok(name.to_owned()),
            }
        }
        _ => bail!(
            "`requires` takes conditions such as `commutative`, without quotes, and functions of one argument"
        ),
    }
}

fn allowances(names: &[&str]) -> anyhow::Result<Allowances> {
    let mut allows = Allowances::default();
    for name in names {
        match squeeze(name).as_str() {
            "writesinput" => allows.writes_input = true,
            "rankdependentorder" => allows.rank_dependent_order = true,
            "needsbuffering" => allows.needs_buffering = true,
            _ => {
                bail!("`{name}` is not one of writes-input, rank-dependent-order, needs-buffering")
            }
        }
    }
    Ok(allows)
}

fn one_of(
    options: &SmallMap<&str, Value>,
    name: &str,
    words: &[&str],
) -> anyhow::Result<Option<String>> {
    let word = option(options, name, "a string")?.map(squeeze);
    ensure!(
        word.as_deref().is_none_or(|word| words.contains(&word)),
        "`{name}` must be one of {}",
        words.join(", ")
    );
    Ok(word)
}

fn parameters(declared: SmallMap<&str, Value>) -> anyhow::Result<Vec<Parameter>> {
    let parameter = |(name, values): (&str, Value)| {
        let values = UnpackListOrTuple::<Value>::unpack_value_opt(values)
            .map_or(vec![values], |list| list.items);
        ensure!(
            !values.is_empty(),
            "the parameter `{name}` needs at least one value"
        );
        Ok(Parameter {
            name: name.to_owned(),
            values: values.into_iter().map(param).collect::<Result<_, _>>()?,
        })
    };
    declared.into_iter().map(parameter).collect()
}

fn buffer_count(function: Value, description: &Description) -> anyhow::Result<usize> {
    let spec = function
        .parameters_spec()
        .context("the first argument must be the function that each rank runs")?;
    let keywords = description.params.iter().map(|it| &*it.name).collect_vec();
    let (counts, forms): (&[usize], _) = match description.implements {
        Collective::Barrier => (&[0], "(comm)"),
        Collective::Alltoallv => (&[2], "(comm, input, output)"),
        Collective::Custom => (&[0, 1, 2], "(comm), (comm, data) or (comm, input, output)"),
        _ => (&[1, 2], "(comm, data) or (comm, input, output)"),
    };
    let fits = |count: &usize| spec.can_fill_with_args(1 + count, &keywords);
    counts.iter().copied().find(fits).ok_or_else(|| {
        let then = if keywords.is_empty() {
            String::new()
        } else {
            format!(", and then `{}`", keywords.join("`, `"))
        };
        anyhow!(
            "the function takes ({}), but for {} it must take {forms}{then}",
            spec.parameters_str(),
            description.implements
        )
    })
}
