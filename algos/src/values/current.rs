//! The builder of the rank that this thread is evaluating.
//!
//! Starlark gives attributes and indexing no access to their evaluator, so the builder is stored in
//! the thread instead.

use std::cell::{Cell, RefCell};

use quadrille_schedule::{RankBuilder, Rejection, Stop};
use scoped_tls_hkt::scoped_thread_local;
use starlark::ErrorKind;
use starlark::eval::Evaluator;

use crate::files::Files;

/// Ends an evaluation for a reason that is no error in the file. Starlark adds the place on the way out.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Interrupt {
    #[error("an invalid call")]
    Rejected(Rejection),
    #[error("real counts are needed")]
    NeedsCounts,
}

impl Interrupt {
    pub fn behind(error: &starlark::Error) -> Option<&Self> {
        match error.kind() {
            ErrorKind::Native(error) | ErrorKind::Other(error) => error.downcast_ref(),
            _ => None,
        }
    }
}

pub(super) fn reject(rejection: Rejection) -> anyhow::Error {
    Interrupt::Rejected(rejection).into()
}

/// Hides the builder's lifetimes, which a thread-local cannot name.
trait ScopedBorrow {
    fn visit(&self, visitor: &mut dyn FnMut(&mut RankBuilder<'_>, &Files));
}

impl ScopedBorrow for (RefCell<&mut RankBuilder<'_>>, &Files) {
    fn visit(&self, visitor: &mut dyn FnMut(&mut RankBuilder<'_>, &Files)) {
        visitor(&mut self.0.borrow_mut(), self.1);
    }
}

scoped_thread_local!(static CURRENT: for<'a> &'a (dyn ScopedBorrow + 'a));

/// Makes `rank` the current builder while `evaluation` runs.
pub(crate) fn with_builder<T>(
    rank: &mut RankBuilder<'_>,
    files: &Files,
    evaluation: impl FnOnce() -> T,
) -> T {
    CURRENT.set(&(RefCell::new(rank), files), evaluation)
}

/// Records operations, at the place of the call that `eval` is making.
#[inline]
pub(super) fn record<T>(
    eval: &Evaluator,
    operations: impl FnOnce(&mut RankBuilder<'_>) -> Result<T, Stop>,
) -> anyhow::Result<T> {
    let span = eval.call_stack_top_location();
    visit(|rank, files| {
        rank.at(files.site(span.as_ref()));
        operations(rank)
    })
}

/// Asks the builder something that records nothing.
pub(super) fn ask<T>(
    question: impl FnOnce(&mut RankBuilder<'_>) -> Result<T, Stop>,
) -> anyhow::Result<T> {
    visit(|rank, _| question(rank))
}

#[inline]
fn visit<T>(
    visitor: impl FnOnce(&mut RankBuilder<'_>, &Files) -> Result<T, Stop>,
) -> anyhow::Result<T> {
    let (mut visitor, mut result) = (Some(visitor), None);
    if CURRENT.is_set() {
        CURRENT.with(|borrow| {
            borrow.visit(&mut |rank, files| {
                result = visitor.take().map(|visitor| visitor(rank, files))
            })
        });
    }
    match result {
        Some(result) => result.map_err(|stop| SPARE_STOP.take().unwrap_or_else(|| stop.into())),
        None => anyhow::bail!("only a rank's function can do this"),
    }
}

thread_local! {
    /// Every rank stops once at each split. With `RUST_BACKTRACE` set, making a new error each time
    /// would take longer than all the rest.
    static SPARE_STOP: Cell<Option<anyhow::Error>> = const { Cell::new(None) };
}

/// Disposes of the error that ended a rank which the builder had stopped.
pub(crate) fn recycle(error: starlark::Error) {
    if let ErrorKind::Native(error) | ErrorKind::Other(error) = error.into_kind()
        && error.is::<Stop>()
    {
        SPARE_STOP.set(Some(error));
    }
}
