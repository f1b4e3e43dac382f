//! Regular expressions that are compiled on first use.

use std::str::FromStr;

use regex::{Captures, Regex};

/// A `&'static Regex`, in which `\d`, `\w` and `\b` know only ASCII.
macro_rules! pattern {
    ($($part:expr),+ $(,)?) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> =
            std::sync::LazyLock::new(|| $crate::logs::pattern::compile(concat!($($part),+)));
        &*PATTERN
    }};
}
pub(crate) use pattern;

/// Unicode classes take many times longer to compile, and no log format needs them.
pub fn compile(source: &str) -> Regex {
    let ascii = (source.replace(r"\d", "[0-9]"))
        .replace(r"\w", "[0-9A-Za-z_]")
        .replace(r"\b", r"(?-u:\b)");
    Regex::new(&ascii).expect("our own patterns are valid")
}

/// The groups of the first match. Nearly all lines have none, which this finds without allocating.
pub fn groups<'t>(pattern: &Regex, text: &'t str) -> Option<Captures<'t>> {
    pattern.is_match(text).then(|| pattern.captures(text))?
}

/// The value of a group, if it took part and is in range.
pub fn value<T: FromStr>(found: &Captures<'_>, group: usize) -> Option<T> {
    found.get(group)?.as_str().parse().ok()
}

/// The value of the first group of the first match.
pub fn first<T: FromStr>(pattern: &Regex, text: &str) -> Option<T> {
    value(&groups(pattern, text)?, 1)
}
