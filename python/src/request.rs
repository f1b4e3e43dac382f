//! A call that has been posted.

use std::sync::{Arc, OnceLock};

use pyo3::prelude::*;
use quadrille_exec::{self as exec, OwnedBuffers};

use crate::job::PyJob;

#[pyclass(frozen, name = "Request", module = "quadrille._native")]
pub struct PyRequest {
    status: Arc<OnceLock<Result<(), exec::Error>>>,
    job: PyJob,
}

impl PyRequest {
    /// The communicator's thread never needs Python, so calls go on while another holds the GIL.
    pub fn new(request: exec::Request<impl OwnedBuffers>, job: PyJob) -> Self {
        let status = Arc::<OnceLock<_>>::default();
        let shared = status.clone();
        request.observe(move |buffers, status| {
            // First, so that the thread which then wakes up frees the tensors.
            drop(buffers);
            _ = shared.set(status);
        });
        Self { status, job }
    }
}

#[pymethods]
impl PyRequest {
    /// Waits for the call to end, which it does by its deadline.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        self.job.refuse_a_fork()?;
        let status = py.detach(|| self.status.wait().clone());
        status.map_err(|error| self.job.exception(&error))
    }
}
