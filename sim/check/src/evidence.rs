//! What a finding about a real job rests on: facts, and where each was read.

use std::fmt;
use std::sync::Arc;

/// A fact, and where it was read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    /// The fact.
    pub text: String,
    /// Its sources. Empty only if the fact is that there is no source, as for a missing dump.
    pub citations: Vec<Citation>,
}

/// Where a fact was read.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Citation {
    /// The file.
    pub file: Arc<str>,
    /// The place in it.
    pub place: FilePlace,
}

/// A place in a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum FilePlace {
    /// The file as a whole.
    File,
    /// A line, from 1.
    Line(u32),
    /// An index into a dump's entries, from 0, or a profile's node id.
    Entry(u32),
}

impl fmt::Display for Citation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.place {
            FilePlace::File | FilePlace::Line(0) => write!(f, "{}", self.file),
            FilePlace::Line(line) => write!(f, "{}:{line}", self.file),
            FilePlace::Entry(entry) => write!(f, "{}, entry {entry}", self.file),
        }
    }
}

/// A frame of a stack.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct StackFrame {
    /// The function, demangled; may be empty.
    pub function: String,
    /// The source file or the library.
    pub file: String,
    /// The line, or 0.
    pub line: u32,
}
