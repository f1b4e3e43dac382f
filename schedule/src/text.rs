//! The one place where a user's bytes become text, and small phrases that messages share.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

/// UTF-8, or what a byte order mark says. The mark is left out.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

/// The text of a file of at most `bytes_max`. An error names the file.
pub fn read(path: impl AsRef<Path>, bytes_max: u64) -> io::Result<String> {
    let name = path.as_ref().display().to_string();
    let file = File::open(path).map_err(|error| cannot_read(&name, &error))?;
    read_from(file, &name, bytes_max)
}

/// Like [`read`], for a stream.
pub fn read_from(source: impl Read, name: &str, bytes_max: u64) -> io::Result<String> {
    let mut bytes = Vec::new();
    let taken = source.take(bytes_max + 1).read_to_end(&mut bytes);
    if taken.map_err(|error| cannot_read(name, &error))? as u64 > bytes_max {
        let message = format!("{name} is larger than the limit of {} MiB", bytes_max >> 20);
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, message));
    }
    Ok(decode(&bytes).into_owned())
}

fn cannot_read(name: &str, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot read {name}: {error}"))
}

/// Such as `1 rank` or `2 ranks`.
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    let count = count.try_into().unwrap_or(u64::MAX);
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `name` in lower case and without separators, so that its usual spellings are equal.
pub fn squeeze(name: &str) -> String {
    name.to_lowercase().replace(['_', '-', ' '], "")
}

/// The candidate that `name` is most likely a misspelling of, if any is close.
pub fn closest<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |other: &str| strsim::damerau_levenshtein(&squeeze(name), &squeeze(other));
    let best = candidates.into_iter().min_by_key(|other| distance(other))?;
    (distance(best) <= name.len().div_ceil(4)).then_some(best)
}
