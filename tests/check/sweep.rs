//! What `check` covers with no size, and what it says of that.

use crate::{quadrille, with_file};

/// Right only if each node's ranks are consecutive.
const BY_NODE: &str = r#"
def f(comm, input, output):
    order = [rank for node in range(comm.node_count) for rank in comm.ranks_on(node)]
    comm.subgroup(order).allgather(input, output, algorithm = "ring")

algorithm(f, implements = "allgather", requires = [out_of_place, REQUIRES])
"#;

fn by_node(requires: &str, flags: &str) -> crate::Ran {
    with_file(
        "f.star",
        &BY_NODE.replace("REQUIRES", requires),
        &format!("check f.star --json {flags}"),
    )
}

#[test]
fn the_smallest_failing_layout_comes_with_a_command_that_repeats_it() {
    let json = by_node("balanced", "").json();
    assert_eq!(
        json["findings"][0]["repeat"],
        "quadrille check f.star --ranks 4 --layout 0,1,0,1"
    );
    assert!(
        json["remarks"][0]
            .as_str()
            .unwrap()
            .contains("with `consecutive` added")
    );
    assert_eq!(
        by_node("balanced", "--ranks 4 --layout 0,1,0,1").kinds(),
        "wrong-result"
    );
    assert_eq!(
        by_node("balanced", "--ranks 4 --ranks-per-node 2").kinds(),
        ""
    );
}

#[test]
fn a_needless_precondition_is_told_from_a_needed_one() {
    let json = by_node("consecutive, even", "--loosen").json();
    assert_eq!(json["verdict"], "ok");
    assert_eq!(json["remarks"][1], "`consecutive` is needed");
    assert!(
        json["remarks"][2]
            .as_str()
            .unwrap()
            .starts_with("`even` looks stronger than needed")
    );
}

#[test]
fn a_sweep_in_which_no_case_meets_the_precondition_is_not_ok() {
    let ran = by_node("in_place", "");
    assert_eq!(
        (ran.status, ran.json()["verdict"].as_str()),
        (3, Some("unknown"))
    );
    assert_eq!(
        quadrille("check allreduce/two_level --layout 0,0,1").status,
        3
    );
}

#[test]
fn shards_share_the_cases_out() {
    let cases = |flags: &str| {
        by_node("consecutive", flags).json()["covered"]["cases"]
            .as_u64()
            .unwrap()
    };
    let shares = ["1/3", "2/3", "3/3"].map(|shard| cases(&format!("--shard {shard}")));
    assert!(shares.iter().all(|&share| share > 0));
    assert_eq!(shares.iter().sum::<u64>(), cases(""));
}

#[test]
fn layouts_are_skipped_for_an_algorithm_that_never_reads_them() {
    // 24 numbers of ranks in two placements.
    assert_eq!(
        quadrille("check allreduce/recursive_doubling --json").json()["covered"]["cases"],
        48
    );
}

#[test]
fn a_verdict_that_rests_on_real_counts_says_so() {
    let text = "def f(comm, data):\n    if data.count != 5:\n        comm.allreduce(data)\n\nalgorithm(f, implements = 'allreduce')";
    let tried = with_file("f.star", text, "check f.star --ranks 3");
    assert!(
        tried.status == 0
            && tried
                .stdout
                .contains("ONLY the real counts tried: 0, 1, 2, 3, 4, 7"),
        "{}",
        tried.stdout
    );
    assert_eq!(
        with_file("f.star", text, "check f.star --ranks 3 --count 5 --json").kinds(),
        "wrong-result"
    );
}

#[test]
fn overlapped_collectives_in_different_orders_hang_under_nccl_but_not_under_mpi() {
    let program = |rules: &str, order: &str| {
        let text = format!(
            "def f(comm, input, output):\n    groups = [comm.new_group([0, 1]), comm.new_group([0, 1])]\n    \
             wait([g.iallreduce(input, comm.scratch(like = input)) for g in {order}])\n\nprogram(f, rules = '{rules}')"
        );
        with_file("f.star", &text, "check f.star --ranks 2 --json").kinds()
    };
    let crossed = "(groups if comm.rank else reversed(groups))";
    assert_eq!(
        [
            program("nccl", "groups"),
            program("mpi", crossed),
            program("nccl", crossed)
        ],
        ["", "", "deadlock"]
    );
}

fn sweep(body: &str, declaration: &str) -> crate::Ran {
    let text = format!("def f(comm, data):\n    {body}\nalgorithm(f, implements = {declaration})");
    with_file("f.star", &text, "check f.star")
}

#[test]
fn a_named_case_is_checked_at_its_root_or_said_to_be_left_out() {
    let body = "if (comm.size, comm.root) != (20, 7): comm.broadcast(data, root = comm.root, algorithm = 'binomial')";
    assert_eq!(
        sweep(body, "'broadcast', cases = [{'ranks': 20, 'root': 6}]").status,
        0
    );
    assert_eq!(
        sweep(body, "'broadcast', cases = [{'ranks': 20, 'root': 7}]").status,
        1
    );
    let excluded = sweep(
        body,
        "'broadcast', requires = [power_of_two], cases = [{'ranks': 20}]",
    );
    assert!(
        excluded
            .stdout
            .contains("NOT the file's own case of 20 ranks")
    );
}

#[test]
fn empty_buffers_alone_earn_no_ok() {
    let multiple_of = |factor: u32| {
        sweep(
            "pass",
            &format!("'allreduce', requires = [lambda case: case.count % {factor} == 0]"),
        )
        .status
    };
    assert_eq!((multiple_of(128), multiple_of(1_000_003)), (1, 3));
}

#[test]
fn only_forms_that_were_checked_are_claimed() {
    let ran = sweep(
        "comm.allgather(data)",
        "'allgatherv', requires = [divisible]",
    );
    assert!(ran.stdout.contains("ranks: allgather;"), "{}", ran.stdout);
}

#[test]
fn a_list_of_counts_gives_the_number_of_ranks() {
    assert_eq!(
        quadrille("check allgather/ring --count 1,2,3 --json").json()["covered"]["ranks"],
        serde_json::json!([3])
    );
}
