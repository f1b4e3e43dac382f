//! Reads the user's files, and remembers which were looked for.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

use quadrille_schedule::BuildError;
use quadrille_schedule::text::decode;

/// It belongs to the process, because a library that fails to load is lost with its error.
static SOUGHT: Mutex<BTreeSet<PathBuf>> = Mutex::new(BTreeSet::new());

/// The scripts, schedule files and rules files that any library has read or looked for.
pub fn sought_files() -> BTreeSet<PathBuf> {
    (SOUGHT.lock().unwrap_or_else(PoisonError::into_inner)).clone()
}

pub(crate) fn note_sought(path: &Path) {
    let mut sought = SOUGHT.lock().unwrap_or_else(PoisonError::into_inner);
    sought.insert(path.to_owned());
}

pub(crate) fn read(path: &Path, bytes_max: u64) -> Result<String, BuildError> {
    note_sought(path);
    let refuse =
        |why: String| BuildError::invalid(format!("cannot read `{}`: {why}", path.display()));
    let too_large = || refuse(format!("it is past the limit of {bytes_max} bytes"));
    if path.metadata().is_ok_and(|about| about.len() > bytes_max) {
        return Err(too_large());
    }
    // A pipe or a device has no length.
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(path).and_then(|file| file.take(bytes_max + 1).read_to_end(&mut bytes));
    if read.map_err(|error| refuse(error.to_string()))? as u64 > bytes_max {
        return Err(too_large());
    }
    let text = decode(&bytes);
    match str::from_utf8(&bytes) {
        Err(error) if text.contains(char::REPLACEMENT_CHARACTER) => {
            Err(refuse(format!("it is not UTF-8 text ({error})")))
        }
        _ => Ok(text.into_owned()),
    }
}

/// Whether the file is JSON, as no script, rules file or MSCCL file is. Its name does not matter.
pub fn is_schedule_file(path: &Path) -> bool {
    let mut start = Vec::new();
    // A pipe would lose what is read here.
    let is_read = path.is_file()
        && std::fs::File::open(path).is_ok_and(|it| it.take(1024).read_to_end(&mut start).is_ok());
    is_read && decode(&start).trim_start().starts_with('{')
}
