//! The result of `list`.

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_algos::Description;
use serde::Serialize;

use crate::json;

pub fn text(algorithms: &[Description]) -> String {
    let width = algorithms.iter().map(|it| it.name.len()).max().unwrap_or(0);
    let line = |algorithm: &Description| {
        let (name, summary) = (&algorithm.name, algorithm.summary.lines().next());
        let line = format!("{name:width$}  {}", summary.unwrap_or_default());
        match algorithm.requires.is_empty() {
            true => line,
            false => format!("{line} [requires {}]", algorithm.requires.join(", ")),
        }
    };
    algorithms.iter().map(line).join("\n")
}

#[derive(Serialize)]
struct AlgorithmJson<'a> {
    name: &'a str,
    collective: &'a str,
    uneven: bool,
    summary: &'a str,
    requires: &'a [String],
    params: Vec<&'a String>,
}

pub fn json(algorithms: &[Description]) -> String {
    let all = algorithms.iter().map(|it| AlgorithmJson {
        name: &it.name,
        collective: it.name.split('/').next().unwrap_or_default(),
        uneven: it.implements.is_uneven(),
        summary: &it.summary,
        requires: &it.requires,
        params: it.params.iter().map(|param| &param.name).collect(),
    });
    json::render(BTreeMap::from([("algorithms", all.collect_vec())]))
}
