//! Where an operation was written.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A text that operations were made from.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    /// The path or library name shown to the user.
    pub name: String,
    /// The contents.
    pub text: String,
}

/// A cheap note of an operation's origin, made for every operation and resolved for few.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Site {
    /// A range of bytes in one of the [`Spec`](crate::Spec)'s sources.
    Text {
        /// Which source.
        source: u32,
        /// The first byte.
        start: u32,
        /// The byte after the last.
        end: u32,
    },
    /// A call of the builder from Rust.
    Rust(&'static std::panic::Location<'static>),
    /// Added by Quadrille itself.
    Nowhere,
}

/// A place that can be shown to the user.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// A range of bytes in a text.
    Text(Arc<Source>, Range<usize>),
    /// A line of a Rust program.
    Rust(&'static std::panic::Location<'static>),
}

impl Source {
    /// A file's `text`, without the byte order mark that a caller may have left in it.
    pub(crate) fn new(name: &str, text: &str) -> Arc<Self> {
        let (name, text) = (name.to_owned(), crate::text::decode(text.as_bytes()).into());
        Arc::new(Self { name, text })
    }
}

impl Site {
    /// The place itself, given the sources that the site's number refers to.
    pub fn resolve(self, sources: &[Arc<Source>]) -> Option<Location> {
        match self {
            Self::Text { source, start, end } => {
                let (source, range) = (sources.get(source as usize)?, start as usize..end as usize);
                source.text.get(range.clone())?;
                Some(Location::Text(source.clone(), range))
            }
            Self::Rust(location) => Some(Location::Rust(location)),
            Self::Nowhere => None,
        }
    }
}

impl Location {
    /// The name of the file.
    pub fn file(&self) -> &str {
        match self {
            Self::Text(source, _) => &source.name,
            Self::Rust(location) => location.file(),
        }
    }

    /// The line and column where it starts, both counted from 1.
    pub fn line_and_column(&self) -> (usize, usize) {
        match self {
            Self::Text(source, range) => {
                let before = source.text.get(..range.start).unwrap_or_default();
                let last_line = before.rsplit('\n').next().unwrap_or_default();
                let line = before.matches('\n').count() + 1;
                (line, last_line.chars().count() + 1)
            }
            Self::Rust(location) => (location.line() as usize, location.column() as usize),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (line, column) = self.line_and_column();
        write!(f, "{}:{line}:{column}", self.file())
    }
}
