//! Finds the evidence in files, folders and archives, and hands each file to its reader.

mod formats;
mod unpack;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use walkdir::WalkDir;

use self::unpack::Unpacker;
use crate::evidence::Evidence;

/// The most files in all folders, or in one archive.
const FILES_MAX: usize = 500_000;

/// Folders that hold code and never evidence, though the code may quote error messages.
const CODE_FOLDERS: [&str; 5] = [
    ".git",
    "site-packages",
    "node_modules",
    "__pycache__",
    "__MACOSX",
];

/// Words near the start of our own reports, which quote evidence but are none.
pub const REPORT_MARK: &str = "Written by quadrille replay";

/// Why nothing could be read.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    /// A path that was asked for is not there.
    #[error("cannot read {}", path.display())]
    Path {
        /// The path.
        path: PathBuf,
        /// The cause.
        source: io::Error,
    },
    /// The folders hold more files than the limit.
    #[error("more than {FILES_MAX} files to read; name the folder that holds the dumps and logs")]
    TooManyFiles,
    /// Every file that might be evidence is damaged.
    #[error("{}", .0.join("\n"))]
    Damaged(Vec<String>),
}

/// What came of reading some files.
#[derive(Default)]
struct Found {
    evidence: Evidence,
    /// Why files could not be read, each by name.
    damage: Vec<String>,
}

impl Found {
    fn damaged(name: &str, why: impl std::fmt::Display) -> Self {
        Self {
            damage: vec![format!("{name}: {why}")],
            ..Self::default()
        }
    }

    fn extend(&mut self, other: Self) {
        self.evidence.extend(other.evidence);
        self.damage.extend(other.damage);
    }
}

/// Reads all the evidence in `paths`: files, folders, archives, or `-` for standard input.
pub fn read(paths: &[PathBuf]) -> Result<Evidence, ReadError> {
    let (mut all, mut files) = (Found::default(), Vec::new());
    for path in paths {
        list(path, &mut files, &mut all)?;
    }
    // A file may be named as well as its folder.
    let mut seen = FxHashSet::default();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    let named: FxHashSet<&PathBuf> = paths.iter().collect();
    let found: Vec<Found> = files.par_iter().map(|file| read_file(file)).collect();
    for (file, mut found) in files.iter().zip(found) {
        let is_explained = !found.damage.is_empty() || !found.evidence.warnings.is_empty();
        if found.evidence.is_empty() && !is_explained && named.contains(file) {
            found
                .evidence
                .warnings
                .push(format!("{}: nothing in it is recognised", name_of(file)));
        }
        all.extend(found);
    }
    let Found {
        mut evidence,
        damage,
    } = all;
    if evidence.is_empty() && !damage.is_empty() {
        return Err(ReadError::Damaged(damage));
    }
    evidence.warnings.extend(damage);
    crate::logs::mark_world(&mut evidence);
    Ok(evidence)
}

/// The files that [`read`] looks at.
pub fn files(paths: &[PathBuf]) -> Result<Vec<PathBuf>, ReadError> {
    let mut files = Vec::new();
    for path in paths {
        list(path, &mut files, &mut Found::default())?;
    }
    Ok(files)
}

fn is_standard_input(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn name_of(path: &Path) -> String {
    match is_standard_input(path) {
        true => "standard input".to_owned(),
        false => path.display().to_string(),
    }
}

fn list(path: &Path, files: &mut Vec<PathBuf>, found: &mut Found) -> Result<(), ReadError> {
    let unreadable = |source| ReadError::Path {
        path: path.to_owned(),
        source,
    };
    if is_standard_input(path) || !path.metadata().map_err(unreadable)?.is_dir() {
        files.push(path.to_owned());
        return Ok(());
    }
    let walk = WalkDir::new(path)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter();
    let is_code = |entry: &walkdir::DirEntry| {
        entry.depth() > 0 && CODE_FOLDERS.iter().any(|name| entry.file_name() == *name)
    };
    for entry in walk.filter_entry(|entry| !is_code(entry)) {
        match entry {
            Ok(entry) if entry.file_type().is_file() => files.push(entry.into_path()),
            Err(error) if error.loop_ancestor().is_none() => found.damage.push(error.to_string()),
            _ => {}
        }
        if files.len() > FILES_MAX {
            return Err(ReadError::TooManyFiles);
        }
    }
    Ok(())
}

fn read_file(path: &Path) -> Found {
    let name = name_of(path);
    if is_standard_input(path) {
        return Unpacker::read(&name, &mut io::stdin().lock(), None);
    }
    match File::open(path) {
        Ok(mut file) => {
            let size = file
                .metadata()
                .ok()
                .filter(|about| about.is_file())
                .map(|about| about.len());
            Unpacker::read(&name, &mut file, size)
        }
        Err(error) => Found::damaged(&name, error),
    }
}
