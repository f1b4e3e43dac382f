//! Algorithms that call algorithms.

use crate::{Ran, quadrille_in};

/// Checks `f.star`, beside `g.star`.
fn check(caller: &str, callee: &str, flags: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("f.star"), caller).unwrap();
    std::fs::write(folder.path().join("g.star"), callee).unwrap();
    let command = format!("check f.star --json {flags}");
    quadrille_in(
        folder.path(),
        &command.split_whitespace().collect::<Vec<_>>(),
    )
}

#[test]
fn a_callee_that_averages_is_not_taken_for_a_sum() {
    let allreduce = |arguments: &str| {
        format!(
            "def f(comm, data):\n    comm.allreduce(data, {arguments})\nalgorithm(f, implements = 'allreduce')"
        )
    };
    let caller = allreduce("algorithm = 'g.star'");
    assert_eq!(
        check(&caller, &allreduce("average = False"), "--ranks 3").status,
        0
    );
    assert_eq!(
        check(&caller, &allreduce("average = True"), "--ranks 3").kinds(),
        "selection"
    );
    assert!(
        check(&allreduce("average = True"), "", "--ranks 3")
            .stdout
            .contains("as an average")
    );
}

#[test]
fn groups_that_lie_differently_still_bracket_alike() {
    let grid = "def f(comm, data):
    grid = comm.mesh(y = -1, x = 2)
    grid.x.allreduce(data)
    grid.y.allreduce(data, algorithm = ALGORITHM)
algorithm(f, implements = 'allreduce', requires = [commutative])";
    let kinds = |algorithm| {
        check(
            &grid.replace("ALGORITHM", algorithm),
            "",
            "--ranks 6 --ranks-per-node 3",
        )
        .kinds()
    };
    assert_eq!(kinds("None"), "");
    assert_eq!(kinds("'ring'"), "");
    assert_eq!(
        kinds("'ring' if comm.rank % 2 else 'rabenseifner'"),
        "rank-dependent-order"
    );
}

#[test]
fn a_callee_s_fault_names_the_ranks_of_every_group_that_calls_it() {
    let caller = "def f(comm, data):\n    comm.mesh(y = 2, x = -1).y.broadcast(data, root = 0, algorithm = 'g.star')\nprogram(f)";
    let callee = "def g(comm, data):\n    pass\nalgorithm(g, implements = 'broadcast')";
    assert_eq!(
        check(caller, callee, "--ranks 4").json()["findings"][0]["ranks"],
        serde_json::json!([2, 3])
    );
}

#[test]
fn deep_recursion_is_checked_and_endless_recursion_is_refused() {
    let scan = "def f(comm, data):
    n, me = comm.size, comm.rank
    if me < n - 1: comm.subgroup(range(n - 1)).scan(data, algorithm = 'f.star')
    if me == n - 2: comm.send(data, n - 1)
    if me == n - 1 and n > 1: comm.reduce_from(data, n - 2)
algorithm(f, implements = 'scan')";
    assert_eq!(check(scan, "", "--ranks 24").status, 0);
    let endless = "def f(comm, data, depth):
    for root in range(comm.size):
        comm.broadcast(data, root = root, algorithm = 'f.star', params = {'depth': depth + 1})
algorithm(f, implements = 'broadcast', params = {'depth': [0]})";
    let ran = check(endless, "", "--ranks 3");
    ran.assert_refused("limit of 32 nested");
    assert_eq!(ran.json()["verdict"], "unknown");
}
