//! Holds the table of docs/reference/library.md to the library.

use itertools::Itertools;
use quadrille_algos::{Description, Library};

const HEADER: &str =
    "| Algorithm | Does | Requires | Parameters | Steps | Bytes |\n|---|---|---|---|---|---|\n";

fn row(algorithm: &Description) -> String {
    let Description { name, summary, .. } = algorithm;
    let form = if algorithm.implements.is_uneven() {
        " (v)"
    } else {
        ""
    };
    let requires = algorithm
        .requires
        .iter()
        .map(|it| format!("`{it}`"))
        .join(", ");
    let params = algorithm
        .params
        .iter()
        .map(|it| format!("`{}={}`", it.name, it.values[0]))
        .join(", ");
    let cost = algorithm.cost.as_ref().unwrap();
    format!(
        "| [`{name}`](../../algos/library/{name}.star){form} | {} | {requires} | {params} | `{}` | `{}` |\n",
        summary.split_whitespace().join(" "),
        cost.steps,
        cost.bytes
    )
}

/// `QUADRILLE_UPDATE_DOCS=1` rewrites the table, which ends the page.
#[test]
fn the_table_is_what_the_algorithms_declare() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/library.md");
    let library = Library::new();
    let table = Library::names()
        .iter()
        .map(|name| row(&library.describe(name).unwrap()))
        .join("");
    let page = std::fs::read_to_string(path).unwrap().replace('\r', "");
    let (introduction, written) = page.split_once(HEADER).unwrap();
    if std::env::var_os("QUADRILLE_UPDATE_DOCS").is_some() {
        return std::fs::write(path, [introduction, HEADER, &table].concat()).unwrap();
    }
    assert!(
        written == table,
        "run this test with QUADRILLE_UPDATE_DOCS=1"
    );
}
