//! Evaluates a declared algorithm for one case.

use std::mem::discriminant;
use std::sync::Arc;

use quadrille_schedule::{
    BuildError, Case, Choice, Draft, Lengths, Param, RankBuilder, Reads, Slice, Spec, Stop, build,
};
use starlark::environment::Module;
use starlark::eval::Evaluator;
use starlark::values::Value;
use starlark::values::list::ListRef;

use crate::Description;
use crate::condition::NamedCondition;
use crate::convert::keywords;
use crate::declaration::Declaration;
use crate::files::Files;
use crate::limits::{Budget, RANK_TICKS_MAX};
use crate::script::CompiledScript;
use crate::values::{self, CaseView, GroupValue, Interrupt, SliceValue};
use crate::workers;

/// From this many ranks on, it pays for each thread to compile the script for itself.
const OWN_COPY_RANKS_MIN: u32 = 128;

/// A script that is known to declare an algorithm or a program.
#[derive(Clone)]
pub(crate) struct Algorithm {
    script: Arc<CompiledScript>,
    declaration: Arc<Declaration>,
}

/// Places an error in the user's text, and says in which case it arose.
type Explain<'a> = &'a dyn Fn(&starlark::Error) -> BuildError;

/// What the preconditions make of a case.
#[derive(Default)]
pub(crate) struct Preconditions {
    /// The first that fails.
    unmet: Option<String>,
    pub reads: Reads,
    commutative: bool,
    divisible: bool,
}

impl Algorithm {
    pub fn new(script: Arc<CompiledScript>) -> Result<Self, BuildError> {
        let Some(declaration) = script.declaration.clone() else {
            return Err(BuildError::invalid(format!(
                "`{}` declares no algorithm; end it with a line such as `algorithm(ring, implements = \"allreduce\")`",
                script.files.name()
            )));
        };
        Ok(Self {
            script,
            declaration,
        })
    }

    pub fn description(&self) -> &Description {
        &self.declaration.description
    }

    /// The first precondition that keeps it from being selected, and what the preconditions looked at.
    pub fn lacks(
        &self,
        choice: &Choice,
        case: &Case,
        commutative: bool,
    ) -> Result<(Option<String>, Reads), BuildError> {
        let (requires, levels) = (&self.description().requires, &self.description().levels);
        if requires.is_empty() && levels.is_empty() {
            return Ok((None, Reads::default()));
        }
        let mut preconditions = self.preconditions(choice, case)?;
        preconditions.reads.layout |= !levels.is_empty();
        let unmet = preconditions.unmet.or_else(|| {
            let reorders = preconditions.commutative && !commutative && case.collective.reduces();
            reorders.then(|| NamedCondition::Commutative.meaning().to_owned())
        });
        // Only a real count can tell whether `divisible` holds.
        if unmet.is_none() && preconditions.divisible && !matches!(case.lengths, Lengths::Exact(_))
        {
            return Err(BuildError::NeedsCounts);
        }
        Ok((unmet, preconditions.reads))
    }

    /// `waived` is the index of a precondition to ignore.
    pub fn draft(
        &self,
        choice: &Choice,
        case: &Case,
        waived: Option<usize>,
        ops_max: Option<usize>,
    ) -> Result<Draft, BuildError> {
        self.on_worker(choice, case, move |this, choice, case| {
            this.build(choice, case, waived, ops_max)
        })
    }

    pub fn preconditions(&self, choice: &Choice, case: &Case) -> Result<Preconditions, BuildError> {
        self.on_worker(choice, case, |this, choice, case| {
            this.test_preconditions(case, &this.params(choice)?, None)
        })
    }

    /// All that calls [`evaluate`](Self::evaluate) goes through this.
    fn on_worker<T: Send + 'static>(
        &self,
        choice: &Choice,
        case: &Case,
        work: impl Fn(&Self, &Choice, &Case) -> Result<T, BuildError> + Send + Sync + 'static,
    ) -> Result<T, BuildError> {
        let Some(stop_slot) = &self.script.stop_slot else {
            return work(self, choice, case);
        };
        let (this, choice, case) = (self.clone(), choice.clone(), case.clone());
        workers::evaluate(stop_slot, move || work(&this, &choice, &case))
    }

    fn build(
        &self,
        choice: &Choice,
        case: &Case,
        waived: Option<usize>,
        ops_max: Option<usize>,
    ) -> Result<Draft, BuildError> {
        let description = self.description();
        let (name, implements) = (&description.name, description.implements);
        if implements.even() != case.collective.even() {
            return Err(BuildError::Precondition(format!(
                "`{name}` implements {implements}, not {}",
                case.collective
            )));
        }
        let params = self.params(choice)?;
        let preconditions = self.test_preconditions(case, &params, waived)?;
        if let Some(unmet) = preconditions.unmet {
            return Err(BuildError::Precondition(format!(
                "`{name}` requires {unmet}"
            )));
        }
        let mut case = case.clone();
        let ranks = case.ranks();
        if let Lengths::Equal { granule } = &mut case.lengths
            && preconditions.divisible
            && !granule.is_multiple_of(ranks)
        {
            *granule = granule.saturating_mul(ranks);
        }
        let mut named = choice.clone();
        named.name.clone_from(name);
        let mut spec = Spec::new(named.to_string());
        spec.commutative = preconditions.commutative;
        spec.allows = description.allows;
        spec.reads = preconditions.reads;
        spec.sources = self.script.files.sources();
        spec.ops_max = ops_max;
        build(spec, &case, |rank| self.run(rank, &params))
    }

    /// A value for every parameter.
    pub fn params(&self, choice: &Choice) -> Result<Vec<(String, Param)>, BuildError> {
        let (algorithm, declared) = (&self.description().name, &self.description().params);
        for (name, value) in &choice.params {
            let Some(parameter) = declared.iter().find(|parameter| parameter.name == *name) else {
                let known = match &declared[..] {
                    [] => "none".to_owned(),
                    all => itertools::join(all.iter().map(|it| format!("`{}`", it.name)), ", "),
                };
                return Err(BuildError::invalid(format!(
                    "`{algorithm}` has no parameter `{name}`; it has {known}"
                )));
            };
            let mut types = parameter.values.iter().map(discriminant);
            if !types.any(|declared| declared == discriminant(value)) {
                let examples = itertools::join(&parameter.values, ", ");
                return Err(BuildError::invalid(format!(
                    "`{name}` of `{algorithm}` takes values such as {examples}, not `{value}`"
                )));
            }
        }
        let value = |it: &crate::Parameter| {
            let value = choice.params.get(&it.name).unwrap_or(&it.values[0]);
            (it.name.clone(), value.clone())
        };
        Ok(declared.iter().map(value).collect())
    }

    fn test_preconditions(
        &self,
        case: &Case,
        params: &[(String, Param)],
        waived: Option<usize>,
    ) -> Result<Preconditions, BuildError> {
        let (requires, levels) = (&self.description().requires, &self.description().levels);
        let missing = levels
            .iter()
            .find(|level| case.layout.level(level).is_none());
        let mut preconditions = Preconditions {
            unmet: missing.map(|level| format!("a layout with the level `{level}`")),
            ..Preconditions::default()
        };
        let explain = |error: &starlark::Error| {
            let circumstances = format!(" (in a precondition, on {} ranks)", case.ranks());
            self.script.files.error(error, &circumstances)
        };
        self.evaluate(&self.script, &explain, |functions, eval| {
            let view = eval
                .heap()
                .alloc_typed(CaseView::new(case, params.to_vec()));
            for (index, (&condition, name)) in functions.iter().skip(1).zip(requires).enumerate() {
                if preconditions.unmet.is_some() || waived == Some(index) {
                    continue;
                }
                let named = NamedCondition::from_value(condition).copied();
                preconditions.commutative |= named == Some(NamedCondition::Commutative);
                preconditions.divisible |= named == Some(NamedCondition::Divisible);
                preconditions.unmet = match named {
                    Some(named) => {
                        (!named.holds(&view)).then(|| format!("{} (`{name}`)", named.meaning()))
                    }
                    None => {
                        let answer = eval.eval_function(condition, &[view.to_value()], &[])?;
                        (!is_true(answer, name)?).then(|| format!("`{name}`"))
                    }
                };
            }
            preconditions.reads = view.reads();
            Ok(())
        })
        .map_err(|error| match Interrupt::behind(&error) {
            Some(Interrupt::NeedsCounts) => BuildError::NeedsCounts,
            _ => explain(&error),
        })?;
        Ok(preconditions)
    }

    fn run(&self, rank: &mut RankBuilder<'_>, params: &[(String, Param)]) -> Result<(), Stop> {
        let declared_at = self.script.files.site(self.declaration.span.as_ref());
        rank.at(declared_at);
        let data = (self.declaration.buffers == 1)
            .then(|| rank.begin_data())
            .transpose()?;
        let buffers: [Option<Slice>; 2] = [data.or(rank.input()), rank.output()];
        let script = if rank.size() >= OWN_COPY_RANKS_MIN {
            self.script.for_this_thread()
        } else {
            &self.script
        };
        let (world, me, size) = (GroupValue::world(rank), rank.rank(), rank.size());
        let explain = |error: &starlark::Error| {
            (script.files).error(error, &format!(" (on rank {me} of {size})"))
        };
        let result = values::with_builder(rank, &script.files, || {
            self.evaluate(script, &explain, |functions, eval| {
                let heap = eval.heap();
                let positional = [
                    heap.alloc(world),
                    SliceValue::or_none(buffers[0], heap),
                    SliceValue::or_none(buffers[1], heap),
                ];
                let positional = &positional[..=self.declaration.buffers];
                let named = keywords(params, heap);
                eval.eval_function(functions[0], positional, &named)
                    .map(drop)
            })
        });
        result.map_err(|error| stop(rank, &script.files, error, &explain))?;
        rank.at(declared_at);
        data.map_or(Ok(()), |data| rank.end_data(data))
    }

    /// Calls `work` with the declared functions of `script`, which is this one's or a copy, the entry
    /// point first, and a heap of its own.
    fn evaluate(
        &self,
        script: &CompiledScript,
        explain: Explain,
        work: impl for<'v> FnOnce(&[Value<'v>], &mut Evaluator<'v, '_, '_>) -> starlark::Result<()>,
    ) -> starlark::Result<()> {
        let stop_slot = self.script.stop_slot.as_ref();
        // Nobody waits for the other ranks of a file that has been stopped.
        (stop_slot.map_or(Ok(()), |it| it.check())).map_err(starlark::Error::new_other)?;
        let on_stop = |error| stop_slot.iter().for_each(|it| it.set(explain(&error)));
        let budget = Budget::new(RANK_TICKS_MAX, stop_slot.and(Some(&on_stop)));
        Module::with_temp_heap(|module| {
            // The script outlives this heap, so its frozen values need no further reference.
            let functions = (script.module.extra_value())
                .and_then(|list| ListRef::from_value(list.to_value()))
                .map_or(&[][..], |list| list.content());
            budget.spend(|| work(functions, &mut budget.evaluator(&module)))
        })
    }
}

/// Tells the builder why a rank's function ended early, unless it knows.
fn stop(
    rank: &mut RankBuilder<'_>,
    files: &Files,
    error: starlark::Error,
    explain: Explain,
) -> Stop {
    if rank.has_stopped() {
        values::recycle(error);
        // The builder keeps its first reason, so this one is never seen.
        return rank.fail(BuildError::NeedsCounts);
    }
    match Interrupt::behind(&error) {
        Some(Interrupt::NeedsCounts) => rank.fail(BuildError::NeedsCounts),
        Some(Interrupt::Rejected(rejection)) => {
            rank.at(files.site(error.span()));
            rank.reject(rejection.clone())
        }
        None => rank.fail(explain(&error)),
    }
}

/// A precondition that forgot to return would silently exclude every case.
fn is_true(answer: Value, name: &str) -> anyhow::Result<bool> {
    let found = answer.get_type();
    answer
        .unpack_bool()
        .ok_or_else(|| anyhow::anyhow!("`{name}` must return True or False, not this {found}"))
}
