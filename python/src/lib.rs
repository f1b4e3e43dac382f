//! The native half of Quadrille's Python package. `quadrille/_native.pyi` describes it to Python,
//! and none of it is public there.

mod communicator;
mod failure;
mod job;
mod request;
mod settings;
mod termination;

use std::ffi::OsString;
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: quadrille_algos::Allocator = quadrille_algos::Allocator(std::alloc::System);

#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<communicator::Communicator>()?;
    module.add_class::<job::Job>()?;
    module.add_class::<request::Request>()?;
    module.add_function(wrap_pyfunction!(job::join, module)?)?;
    module.add_function(wrap_pyfunction!(mark_background_thread, module)?)?;
    module.add_function(wrap_pyfunction!(command, module)?)
}

/// Says that an error raised on this thread has not reached the program.
#[pyfunction]
fn mark_background_thread() {
    quadrille_exec::mark_background_thread();
}

/// Runs the `quadrille` command, and returns its exit status.
#[pyfunction]
fn command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    let status = py.detach(|| quadrille_cli::main(arguments));
    _ = std::io::stdout().flush();
    status
}

/// A panic has reached Python as an exception, and the job must still be closed.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
