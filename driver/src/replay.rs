//! Reads the dumps and logs of a job, and says what happened to it.

use std::path::PathBuf;

use quadrille_traces::diagnosis::Diagnosis;
use quadrille_traces::{ReadError, diagnose, read};

use crate::Listener;

pub fn replay(paths: &[PathBuf], listener: &dyn Listener) -> Result<Diagnosis, ReadError> {
    listener.progress("reading");
    let evidence = read(paths)?;
    listener.progress("diagnosing");
    let diagnosis = diagnose(evidence);
    diagnosis.warnings.iter().for_each(|it| listener.warn(it));
    Ok(diagnosis)
}
