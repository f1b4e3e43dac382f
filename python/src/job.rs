//! A job, as its communicators and requests see it.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use quadrille_exec as exec;

use crate::failure::{exception, invalid};
use crate::settings::Settings;

/// The communicators that fail together.
#[pyclass(frozen, name = "Job", module = "quadrille._native")]
#[derive(Clone)]
pub struct PyJob {
    pub job: exec::Job,
    pub settings: Arc<Settings>,
    pub dumps: PathBuf,
    pub process: u32,
}

impl PyJob {
    /// A forked child has the job's memory, but none of its threads.
    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    pub fn refuse_a_fork(&self) -> PyResult<()> {
        match self.is_inherited() {
            true => Err(invalid(
                "a forked child cannot use its parent's process group",
            )),
            false => Ok(()),
        }
    }

    pub fn exception(&self, error: &exec::Error) -> PyErr {
        exception(error, Some(&self.dumps))
    }
}
