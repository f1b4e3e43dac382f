//! Real schedules give right numbers.

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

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

/// Runs every algorithm on those of the rank counts that its preconditions allow.
fn run_library(rank_counts: &[u64], counts: &str) {
    let (library, runs) = (Library::new(), AtomicUsize::new(0));
    let names = Library::names();
    names.par_iter().for_each(|name| {
        let implements = library.describe(name).unwrap().implements;
        let layout = |&ranks| Some((ranks, layout_for(&library, name, implements.even(), ranks)?));
        let layouts = Vec::from_iter(rank_counts.iter().filter_map(layout));
        assert!(!layouts.is_empty(), "{name} fits none of {rank_counts:?}");
        runs.fetch_add(layouts.len(), Ordering::Relaxed);
        for (ranks, layout) in layouts {
            let case = format!("{name} {layout} --root {} -n 0", ranks / 2);
            run(&format!("{case} --count {counts}"));
            if implements.is_uneven() {
                run(&format!(
                    "{case} --collective {implements} -b 0 -e 64K -f 16"
                ));
            }
        }
    });
    println!("{} algorithms in {runs:?} cases", names.len());
}

#[test]
fn every_algorithm_on_four_and_seven_ranks() {
    run_library(&[4, 7], "0,1,7,1009");
}

#[test]
#[ignore = "needs a minute"]
fn every_algorithm_on_one_to_nine_ranks() {
    run_library(&Vec::from_iter(1..=9), "0,1,7,1000003");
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
fn msccl_files_of_the_corpus_run_exactly_when_they_are_right() {
    let folder = Path::new(&std::env::var("QUADRILLE_CORPUS").unwrap()).join("msccl");
    let table = std::fs::read_to_string(folder.join("SOURCES.tsv")).unwrap();
    let mut rows = table.lines().map(|line| Vec::from_iter(line.split('\t')));
    let header = rows.next().unwrap();
    let column = header.iter().position(|&name| name == "verdict").unwrap();
    let mut passed = 0;
    for row in rows {
        let path = folder.join(row[0]).display().to_string();
        // The last two are only warnings in an imported file.
        if let "ok" | "ok-within-size-range" | "rank-dependent-order" | "writes-input" = row[column]
        {
            // Sizes are rounded down to what the file's chunks divide, as counts are not.
            run(&format!("{path} -b 4 -e 400K -f 46 -n 0"));
            passed += 1;
        } else {
            let (status, text) = crate::quadrille(&format!("run {path}"));
            assert!(status == Some(1) && text.contains("not run"), "{text}");
        }
    }
    println!("{passed} files gave right numbers");
    assert!(passed > 10);
}
