//! The library's names, and those of files.

use std::path::Path;

use anyhow::Result;
use itertools::Itertools;
use quadrille_algos::{Description, Library, is_schedule_file};
use quadrille_schedule::Collective;
use rayon::prelude::*;

pub fn has_extension(path: &str, extension: &str) -> bool {
    Path::new(path)
        .extension()
        .is_some_and(|actual| actual.eq_ignore_ascii_case(extension))
}

/// Whether `path` is the kind of file that has this extension. A stored schedule may have any.
pub fn is_file_of(path: &str, extension: &str) -> bool {
    has_extension(path, extension) && !is_schedule_file(Path::new(path))
}

/// A library that selects by the `rules` file, or else by the environment's.
pub fn library(rules: Option<&str>) -> Result<Library> {
    Ok(match rules {
        Some(path) => Library::new().with_rules(path)?,
        None => Library::from_env()?,
    })
}

/// The names of the library's algorithms for a collective.
pub fn algorithms(collective: Collective) -> impl Iterator<Item = String> {
    let prefix = format!("{}/", collective.even());
    (Library::names().into_iter()).filter(move |name| name.starts_with(&prefix))
}

/// The library's algorithms, or those that implement the `wanted` form.
pub fn list(wanted: Option<Collective>) -> Result<Vec<Description>> {
    let (library, names) = (Library::new(), Library::names());
    let all = names.par_iter().map(|name| library.describe(name));
    let mut all = all.collect::<Result<Vec<_>, _>>()?;
    all.retain(|it| {
        wanted.is_none_or(|form| [it.implements, it.implements.even()].contains(&form))
    });
    Ok(all)
}

/// `word` as a shell would need it.
pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "_-./,=:+".contains(c);
    match word.chars().all(is_plain) && !word.is_empty() {
        true => word.to_owned(),
        false => {
            shlex::try_quote(word).map_or_else(|_| word.escape_default().to_string(), Into::into)
        }
    }
}

/// The even forms of the collectives that the user's rules are for.
pub(crate) fn ruled_collectives(library: &Library) -> impl Iterator<Item = Collective> {
    let rules = library.rules().rules.iter();
    let forms = rules.flat_map(|rule| &rule.collectives);
    forms.map(|form| form.even()).unique()
}
