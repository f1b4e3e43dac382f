//! Writes a rank's flight record, whole or not at all, where only its owner can read it.

use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;
use std::{fs, thread};

use quadrille_schedule::Rank;
use serde_json::Value;
use tempfile::NamedTempFile;

use crate::sys;

/// How long an error waits for its record, since a network folder can hang.
const WRITE_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub(super) struct DumpFolder {
    pub path: PathBuf,
    /// The default is in the temporary directory, where anyone could have made it first.
    is_default: bool,
}

impl DumpFolder {
    pub fn new(chosen: Option<PathBuf>, job: u64) -> Self {
        let default = || std::env::temp_dir().join(format!("quadrille-{job:016x}"));
        Self {
            is_default: chosen.is_none(),
            path: chosen.unwrap_or_else(default),
        }
    }

    pub fn write(&self, record: Value, me: Rank) -> io::Result<()> {
        let folder = self.clone();
        within_timeout(move || folder.write_now(&record, me))
    }

    fn write_now(&self, record: &Value, me: Rank) -> io::Result<()> {
        (fs::DirBuilder::new().recursive(true).mode(0o700)).create(&self.path)?;
        if self.is_default && fs::symlink_metadata(&self.path)?.uid() != sys::user() {
            return Err(io::Error::other("it belongs to another user"));
        }
        let text = record.to_string();
        sys::check_file_size(text.len() as u64)?;
        let mut file = NamedTempFile::with_prefix_in(".partial_", &self.path)?;
        file.write_all(text.as_bytes())?;
        file.persist(self.path.join(format!("quadrille_trace_rank_{me}.json")))?;
        Ok(())
    }
}

/// A slow write goes on in the background.
fn within_timeout(write: impl FnOnce() -> io::Result<()> + Send + 'static) -> io::Result<()> {
    let (sender, outcome) = mpsc::channel();
    let writer = thread::Builder::new().name("quadrille-dump".into());
    writer.spawn(move || drop(sender.send(write())))?;
    (outcome.recv_timeout(WRITE_TIMEOUT)).unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

#[test]
fn a_write_that_hangs_does_not_hold_back_the_error() {
    let (_release, held) = mpsc::channel();
    let outcome = within_timeout(move || held.recv().map_err(io::Error::other));
    assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::TimedOut);
}
