//! The bug gallery, and the other examples.

use itertools::Itertools;

use crate::{quadrille, with_file};

/// Each file, its kinds of finding, and the flags of its smallest case.
const BUGS: [(&str, &str, &str); 15] = [
    (
        "average_of_averages.star",
        "wrong-result",
        "--ranks 3 --layout 0,0,1",
    ),
    (
        "color_collision.star",
        "wrong-group",
        "--ranks 2048 --ranks-per-node 8",
    ),
    (
        "han_split_key.star",
        "wrong-result",
        "--ranks 4 --layout 0,1,1,0",
    ),
    (
        "han_wrong_level.star",
        "selection",
        "--ranks 3 --layout 0,0,1 --set level=global",
    ),
    ("han_wrong_level.toml", "selection", "--ranks 2"),
    ("lazy_group_creation.star", "deadlock", "--ranks 2"),
    (
        "multi_leader_order.star",
        "wrong-result",
        "--ranks 4 --layout 0,1,0,1",
    ),
    ("negative_color.star", "invalid-color", "--ranks 4"),
    ("operand_order.star", "operand-order", "--ranks 2 --root 1"),
    (
        "permuted_allgather.star",
        "wrong-result",
        "--ranks 3 --layout 0,1,0",
    ),
    (
        "rank_dependent_sum.star",
        "rank-dependent-order",
        "--ranks 3",
    ),
    (
        "scatter_allgather_size.star",
        "size-mismatch",
        "--ranks 3 --root 0",
    ),
    ("send_first_ring.star", "needs-buffering", "--ranks 2"),
    (
        "skipped_empty_message.star",
        "unmatched+deadlock",
        "--ranks 2 --collective alltoall --count 0",
    ),
    ("split_by_some.star", "split-mismatch", "--ranks 2"),
];
const NEEDS_FAULTS: &str = "one_rank_errors.star";

fn files(folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder).unwrap();
    let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
    names
        .filter(|name| name.ends_with(".star") || name.ends_with(".toml"))
        .sorted()
        .collect()
}

fn fixed(file: &str) -> String {
    file.replace('.', "_fixed.")
}

#[track_caller]
fn assert_passes(arguments: &str) {
    let ran = quadrille(&format!("check {arguments} --strict"));
    assert_eq!(ran.status, 0, "{arguments}\n{}{}", ran.stdout, ran.stderr);
}

#[test]
fn every_bug_is_listed_here_and_in_the_docs_and_has_a_fix() {
    let bugs = BUGS.iter().map(|bug| bug.0).chain([NEEDS_FAULTS]);
    let listed = bugs.clone().flat_map(|file| [file.to_owned(), fixed(file)]);
    assert_eq!(files("examples/bugs"), listed.sorted().collect_vec());
    let page = std::fs::read_to_string("docs/start/bugs.md").unwrap();
    for file in bugs {
        assert!(
            page.contains(&format!("$ quadrille check examples/bugs/{file}")),
            "{file}"
        );
    }
}

#[test]
fn each_bug_fails_with_a_smallest_case_that_repeats_it() {
    for (file, kinds, smallest) in BUGS {
        let ran = quadrille(&format!("check examples/bugs/{file} --json"));
        assert_eq!((ran.status, ran.kinds().as_str()), (1, kinds), "{file}");
        let repeat = ran.json()["findings"][0]["repeat"]
            .as_str()
            .unwrap()
            .to_owned();
        assert!(repeat.contains(smallest), "{repeat}");
        let again = repeat.replacen("quadrille ", "", 1);
        assert_eq!(
            quadrille(&format!("{again} --json")).kinds(),
            kinds,
            "{repeat}"
        );
    }
}

/// Some fixes are a precondition, which rules that case out.
#[test]
fn no_fix_fails_in_the_smallest_case_of_its_bug() {
    for (file, _, smallest) in BUGS {
        let ran = quadrille(&format!(
            "check examples/bugs/{} {smallest} --json",
            fixed(file)
        ));
        assert_eq!(ran.kinds(), "", "{file}");
    }
}

#[test]
fn one_bug_shows_only_under_faults() {
    assert_passes(&format!("examples/bugs/{NEEDS_FAULTS}"));
    let ran = quadrille(&format!(
        "check examples/bugs/{NEEDS_FAULTS} --faults --json"
    ));
    assert_eq!(ran.status, 1);
    assert!(ran.kinds().contains("hang-on-fault"), "{}", ran.stdout);
    let repeat = ran.json()["findings"][0]["repeat"].to_string();
    assert!(repeat.contains("--ranks 2 "), "{repeat}");
    assert_passes(&format!("examples/bugs/{} --faults", fixed(NEEDS_FAULTS)));
}

#[test]
#[ignore = "takes a minute on a release build"]
fn every_fix_and_example_passes_its_whole_sweep() {
    for file in files("examples/bugs")
        .iter()
        .filter(|file| file.contains("_fixed."))
    {
        assert_passes(&format!("examples/bugs/{file}"));
    }
    for file in files("examples") {
        assert_passes(&format!("examples/{file}"));
    }
}

#[test]
fn a_training_step_is_held_to_the_rules_of_either_runtime() {
    let kinds = |file: &str, runtime: &str| {
        quadrille(&format!(
            "check examples/{file}_step.star --ranks 8 --runtime {runtime} --json"
        ))
        .kinds()
    };
    assert_eq!(
        [kinds("training", "nccl"), kinds("training", "mpi")],
        ["", ""]
    );
    assert_eq!(
        [kinds("overlapped", "nccl"), kinds("overlapped", "mpi")],
        ["deadlock", ""]
    );
}

#[test]
fn data_that_leaks_between_colours_of_a_nested_split_is_found() {
    let kinds = |color: &str| {
        let text = format!(
            "def f(comm, data):\n    half = comm.split(color = comm.rank // 4)\n    \
             half.split(color = {color}).allreduce(data)\n    \
             expect(data, [comm.rank & ~1, comm.rank | 1])\nprogram(f)"
        );
        with_file("f.star", &text, "check f.star --ranks 8 --json").kinds()
    };
    assert_eq!(
        [kinds("half.rank // 2"), kinds("half.rank % 2")],
        ["", "wrong-result"]
    );
}

#[test]
fn no_precondition_is_suggested_for_a_fault_beyond_the_cases_that_would_test_it() {
    let json = quadrille("check examples/bugs/color_collision.star --json").json();
    assert_eq!(json["remarks"], serde_json::json!([]));
}
