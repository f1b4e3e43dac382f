//! Parsers of the flags' values.

use anyhow::{Context, Result};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use quadrille_schedule::Placement;

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected NAME=VALUE")?;
    Ok((name.trim().to_owned(), value.trim().to_owned()))
}

/// The items of a list such as `0,1,1,0`, `0, 1, 1, 0` or `[0 1 1 0]`.
pub fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split([',', ' ', '[', ']'])
        .filter(|item| !item.is_empty())
}

/// One of the values, each with its names and its help. All names but the first are hidden.
pub fn one_of<T: Copy + Send + Sync>(
    all: &'static [(T, &[&str], &str)],
) -> impl TypedValueParser<Value = T> {
    let possible = all.iter().map(|&(_, names, help)| {
        let value = PossibleValue::new(names[0]).aliases(&names[1..]);
        value.help(Some(help).filter(|it| !it.is_empty()))
    });
    PossibleValuesParser::new(possible).try_map(|text| {
        let is_named = |names: &[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(&text));
        let found = all.iter().find(|it| is_named(it.1)).map(|it| it.0);
        found.context("it is none of the possible values")
    })
}

/// The only placement wanted, if there is one.
pub fn placement(in_place: bool, out_of_place: bool) -> Option<Placement> {
    (in_place.then_some(Placement::InPlace)).or(out_of_place.then_some(Placement::OutOfPlace))
}
