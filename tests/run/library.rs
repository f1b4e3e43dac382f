//! Real schedules give right numbers.

use std::path::Path;

use quadrille::{BuildError, Case, Choice, Collective, Layout, Library, instantiate};
use rayon::prelude::*;

use crate::run;

/// The first layout of `ranks` that the algorithm is for, as an argument.
fn layout_for(library: &Library, name: &str, collective: Collective, ranks: u64) -> Option<String> {
    let divisors = (2..ranks).filter(|&per_node| ranks.is_multiple_of(per_node));
    let fits = |&per_node: &u64| {
        let case = Case::new(collective, Layout::blocks(ranks, per_node).unwrap());
        !matches!(
            instantiate(library, &Choice::named(name), &case),
            Err(BuildError::Precondition(_))
        )
    };
    let per_node = divisors.chain([2, ranks, 1]).find(fits)?;
    Some(format!("--ranks {ranks} --ranks-per-node {per_node}"))
}

#[test]
fn every_algorithm_on_one_to_nine_ranks() {
    let library = Library::new();
    Library::names().par_iter().for_each(|name| {
        let implements = library.describe(name).unwrap().implements;
        let mut ran = 0;
        for ranks in 1..=9 {
            let Some(layout) = layout_for(&library, name, implements.even(), ranks) else {
                continue;
            };
            let case = format!("{name} {layout} --root {} -n 0", ranks / 2);
            run(&format!("{case} --count 0,1,7,1000003 -d uint8"));
            if implements.is_uneven() && ranks % 3 == 2 {
                run(&format!(
                    "{case} --collective {implements} -b 0 -e 64K -f 16"
                ));
            }
            ran += 1;
        }
        assert!(ran >= 3, "{name} ran on only {ran} rank counts");
    });
}

#[test]
fn every_collective_with_every_type_and_operator() {
    for collective in Collective::all().filter(|&it| it != Collective::Custom) {
        let rows = run(&format!(
            "{collective}/auto --ranks 3 --count 1031 -d all -o all -n 0"
        ));
        assert!(rows.len() >= if collective.reduces() { 12 * 4 * 2 } else { 12 });
    }
}

#[test]
fn sums_stay_exact_with_more_ranks_than_the_type_can_count() {
    run("allreduce/recursive_doubling --ranks 70 --count 100 -d bf16 -o all -n 0");
}

#[test]
#[ignore = "needs the corpus, in QUADRILLE_CORPUS"]
fn msccl_files_run_exactly_when_they_pass_the_check() {
    let folder = Path::new(&std::env::var("QUADRILLE_CORPUS").unwrap()).join("msccl");
    let paths = folder
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let mut passed = 0;
    for path in paths.filter(|path| path.extension().is_some_and(|it| it == "xml")) {
        let path = path.display();
        let verdict = crate::quadrille(&format!("check {path}")).0;
        if verdict == Some(0) {
            run(&format!("{path} --count 0,1,5000 -n 0"));
            passed += 1;
        } else {
            assert_eq!(
                crate::quadrille(&format!("run {path}")).0,
                verdict,
                "{path}"
            );
        }
    }
    assert!(passed > 10);
}
