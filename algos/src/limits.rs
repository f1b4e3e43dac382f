//! The bounds that keep any file from exhausting time, memory or the stack.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use starlark::codemap::{FileSpan, FileSpanRef};
use starlark::environment::{GlobalsBuilder, Module};
use starlark::eval::{BeforeStmtFunc, BeforeStmtFuncDyn, Evaluator};
use starlark::values::dict::DictRef;
use starlark::values::range::Range;
use starlark::values::structs::StructRef;
use starlark::values::{Heap, Value};
use starlark::{ErrorKind, starlark_module};

use crate::allocator;
use crate::convert::items;

/// The size of one file.
pub(crate) const FILE_BYTES_MAX: u64 = 1 << 20;
/// How deep brackets, blocks and chains of operators may go in one statement.
pub(crate) const NESTING_MAX: usize = 500;
/// How long a chain of `load`s may be.
pub(crate) const LOAD_DEPTH_MAX: usize = 32;
/// The length of a `range`, of a repeated list or string, and of `chunks`.
pub(crate) const LENGTH_MAX: i64 = 1 << 24;
/// Loop iterations and calls, for one rank.
pub(crate) const RANK_TICKS_MAX: u64 = 50_000_000;
/// Loop iterations and calls at the top level of a file.
pub(crate) const FILE_TICKS_MAX: u64 = 1_000_000;
pub(crate) const CALL_DEPTH_MAX: usize = 200;
/// Starlark's heap between two statements. Past it, an evaluation ends and gives its memory back.
const HEAP_BYTES_MAX: usize = 512 << 20;
/// All that an evaluation holds at any moment. Past it, the allocator stops the thread.
const HELD_BYTES_MAX: usize = 2 * HEAP_BYTES_MAX;
/// The size of the factors of an integer product. Starlark keeps large integers off its heap.
const FACTOR_BITS_MAX: u64 = 4096;

/// Starlark asks whether to go on after this many loop iterations and calls.
const TICKS_PER_CHECK: u64 = 1000;

/// The time and memory that one evaluation may take.
///
/// Starlark has such limits too, but it reports them without the place.
#[derive(Default)]
pub(crate) struct Budget<'r> {
    ticks_max: u64,
    ticks: Cell<u64>,
    heap_was_full: Cell<bool>,
    has_cancelled: Cell<bool>,
    on_stop: Option<&'r dyn Fn(starlark::Error)>,
    statement: Statement,
}

/// The statement that is being run.
#[derive(Clone, Default)]
struct Statement(Rc<RefCell<Option<FileSpan>>>);

impl<'r> Budget<'r> {
    /// A user's file, which must be on a [worker](crate::workers), has `on_stop`: it is given the
    /// error if the allocator stops the thread. The library's files need no such care.
    pub fn new(ticks_max: u64, on_stop: Option<&'r dyn Fn(starlark::Error)>) -> Self {
        Self {
            ticks_max,
            on_stop,
            ..Self::default()
        }
    }

    /// Runs `work`, which uses this budget's [evaluator](Self::evaluator).
    pub fn spend<T>(&self, work: impl FnOnce() -> starlark::Result<T>) -> starlark::Result<T> {
        let result = match self.on_stop {
            None => work(),
            Some(on_stop) => {
                let on_stop = || on_stop(self.statement.heap_is_full());
                allocator::limited(HELD_BYTES_MAX, &on_stop, work)
            }
        };
        result.map_err(|error| self.explain(error))
    }

    pub fn evaluator<'v, 'a, 'e>(&'a self, module: &'a Module<'v>) -> Evaluator<'v, 'a, 'e> {
        let mut eval = Evaluator::new(module);
        eval.disable_gc();
        eval.set_max_callstack_size(CALL_DEPTH_MAX)
            .expect("it is set once, and not to 0");
        // Starlark also asks on the way out, where a yes would replace an error that has a place.
        eval.set_check_cancelled(Box::new(|| {
            self.ticks.set(self.ticks.get() + TICKS_PER_CHECK);
            let heap_was_full = self.heap_was_full.replace(is_full(module.heap()));
            (heap_was_full || self.ticks.get() > self.ticks_max)
                && !self.has_cancelled.replace(true)
        }));
        if self.on_stop.is_some() {
            eval.before_stmt_for_dap(BeforeStmtFunc::from_dyn(Box::new(self.statement.clone())));
        }
        eval
    }

    /// Puts an error that is about a limit in this language's words.
    fn explain(&self, error: starlark::Error) -> starlark::Error {
        let message = match error.kind() {
            ErrorKind::StackOverflow(_) => format!(
                "this is past the limit of {CALL_DEPTH_MAX} nested calls; is the recursion endless?"
            ),
            _ if !self.has_cancelled.get() => return error,
            _ if self.heap_was_full.get() => heap_is_full(),
            _ => format!(
                "this is past the limit of {} loop iterations and calls; is a loop endless?",
                self.ticks_max
            ),
        };
        let mut explained = starlark::Error::new_other(anyhow::anyhow!(message));
        if let Some(at) = error.span() {
            explained.set_span(at.span, &at.file);
        }
        explained.set_call_stack(|| error.call_stack().clone());
        explained
    }
}

impl Statement {
    fn heap_is_full(&self) -> starlark::Error {
        let mut error = starlark::Error::new_other(anyhow::anyhow!(heap_is_full()));
        if let Some(at) = &*self.0.borrow() {
            error.set_span(at.span, &at.file);
        }
        error
    }
}

/// Starlark calls this before each statement, and after each call.
impl<'e> BeforeStmtFuncDyn<'e> for Statement {
    fn call<'v>(
        &mut self,
        next: FileSpanRef,
        _continued: bool,
        eval: &mut Evaluator<'v, '_, 'e>,
    ) -> starlark::Result<()> {
        if is_full(eval.heap()) {
            return Err(self.heap_is_full());
        }
        match &mut *self.0.borrow_mut() {
            Some(at) if at.file == *next.file => at.span = next.span,
            at => *at = Some(next.to_file_span()),
        }
        Ok(())
    }
}

/// The limits that are not on memory: on lengths, on the time of a product, and on the stack that
/// printing takes. `guard.rs` routes operators through these functions.
#[starlark_module]
pub(crate) fn guards(builder: &mut GlobalsBuilder) {
    /// Starlark's `range`, bounded so that `list`, `sorted` and the like are too.
    #[starlark(speculative_exec_safe)]
    fn range(
        #[starlark(require = pos)] first: i32,
        #[starlark(require = pos)] second: Option<i32>,
        #[starlark(require = pos, default = 1)] step: i32,
    ) -> anyhow::Result<Range> {
        let (start, stop) = second.map_or((0, first), |stop| (first, stop));
        let Some(stride) = std::num::NonZeroI32::new(step) else {
            anyhow::bail!("the step of a range cannot be 0");
        };
        let length = (i64::from(stop) - i64::from(start)) / i64::from(step);
        check_length("range", length)?;
        Ok(Range::new(start, stop, stride))
    }

    fn _multiply<'v>(
        #[starlark(require = pos)] left: Value<'v>,
        #[starlark(require = pos)] right: Value<'v>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        check_product(left, right, heap)?;
        left.mul(right, heap)
    }

    /// Starlark 0.14 loses the high bits of a small shift, so that `1 << 31` is negative.
    #[starlark(speculative_exec_safe)]
    fn _shift<'v>(
        #[starlark(require = pos)] value: Value<'v>,
        #[starlark(require = pos)] bits: Value<'v>,
        heap: Heap<'v>,
    ) -> starlark::Result<Value<'v>> {
        match (value.unpack_i32(), bits.unpack_i32()) {
            (Some(value), Some(bits @ 0..32)) => Ok(heap.alloc(i64::from(value) << bits)),
            _ => value.left_shift(bits, heap),
        }
    }

    fn _factor<'v>(
        #[starlark(require = pos)] left: Value<'v>,
        #[starlark(require = pos)] right: Value<'v>,
        heap: Heap<'v>,
    ) -> anyhow::Result<Value<'v>> {
        check_product(left, right, heap)?;
        Ok(right)
    }

    fn _shown<'v>(#[starlark(require = pos)] value: Value<'v>) -> anyhow::Result<Value<'v>> {
        if value.unpack_i32().is_none() {
            check_printable(value)?;
        }
        Ok(value)
    }
}

pub(crate) fn check_length(what: &str, length: i64) -> anyhow::Result<()> {
    anyhow::ensure!(
        length <= LENGTH_MAX,
        "this {what} would have {length} items; the limit is {LENGTH_MAX}"
    );
    Ok(())
}

fn is_full(heap: Heap) -> bool {
    heap.allocated_bytes() > HEAP_BYTES_MAX
}

fn check_product<'v>(left: Value<'v>, right: Value<'v>, heap: Heap<'v>) -> anyhow::Result<()> {
    if left.unpack_i32().is_some() && right.unpack_i32().is_some() {
        return Ok(());
    }
    for (value, times) in [(left, right), (right, left)] {
        if let (Ok(length), Some(times)) = (value.length(), times.unpack_i32()) {
            check_length(value.get_type(), i64::from(length) * i64::from(times))?;
        } else if value.get_type() == "int" {
            let high = value.right_shift(heap.alloc(FACTOR_BITS_MAX), heap);
            anyhow::ensure!(
                high.is_ok_and(|high| matches!(high.unpack_i32(), Some(0 | -1))),
                "a factor is wider than the limit of {FACTOR_BITS_MAX} bits"
            );
        }
    }
    Ok(())
}

fn heap_is_full() -> String {
    format!("values are past the limit of {} MiB", HEAP_BYTES_MAX >> 20)
}

/// Starlark turns a value into text by recursion, and repeats the parts that it shares.
fn check_printable(value: Value) -> anyhow::Result<()> {
    let (mut pending, mut length) = (vec![(value, 0)], 0);
    while let Some((value, depth)) = pending.pop() {
        anyhow::ensure!(
            depth <= NESTING_MAX,
            "this value is nested more deeply than the limit of {NESTING_MAX}"
        );
        let known = pending.len();
        let mut add = |part| pending.push((part, depth + 1));
        if let Some(items) = items(value) {
            items.iter().copied().for_each(add);
        } else if let Some(dict) = DictRef::from_value(value) {
            dict.values().for_each(add);
        } else if let Some(fields) = StructRef::from_value(value) {
            fields.iter().for_each(|(_, field)| add(field));
        }
        length += pending.len() - known + value.unpack_str().map_or(0, str::len);
        check_length("text", length as i64)?;
    }
    Ok(())
}
