//! Each kind of fault beside its nearest right neighbour.

use crate::{Ran, with_file};

/// Checks `body` as `def f(comm, input, output)` on three ranks.
fn check(declaration: &str, body: &str, flags: &str) -> Ran {
    let parameters = if declaration.contains("barrier") {
        "comm"
    } else {
        "comm, input, output"
    };
    let body = body.replace('\n', "\n    ");
    let text = format!(
        "def f({parameters}):\n    n, me = comm.size, comm.rank\n    right, left = (me + 1) % n, (me - 1) % n\n    {body}\n\n\
         algorithm(f, implements = {declaration})\n"
    );
    with_file("f.star", &text, &format!("check f.star --ranks 3 {flags}"))
}

const ALLREDUCE: &str = r#""allreduce", requires = [commutative]"#;
const ORDERED: &str = r#""allreduce""#;
const BARRIER: &str = r#""barrier""#;
const SUM: &str = "comm.allreduce(input, output)";

/// The declaration, the body, the kinds found, and words of the first message.
#[rustfmt::skip]
const CASES: &[(&str, &str, &str, &str)] = &[
    (ALLREDUCE, SUM, "", ""),
    (BARRIER, "for _ in range(2): wait(comm.isend(to = right), comm.irecv(source = left))", "", ""),
    (BARRIER, "wait(comm.isend(to = right), comm.irecv(source = left))", "wrong-result", "rank 0 can leave the barrier without waiting for rank 1"),
    (BARRIER, "comm.recv(source = left); comm.send(to = right)", "deadlock", "3 ranks wait for each other"),
    (BARRIER, "for _ in range(2): comm.send(to = right); comm.recv(source = left)", "needs-buffering", "unless their sends are buffered"),
    (r#""barrier", allows = ["needs-buffering"]"#, "for _ in range(2): comm.send(to = right); comm.recv(source = left)", "", ""),
    (BARRIER, "comm.barrier()\nif me == 0: comm.send(to = 1)", "unmatched", "rank 0 sends 1 message to rank 1, which receives 0"),
    (BARRIER, "comm.barrier()\nif me == 0: comm.recv(source = 1)", "unmatched+deadlock", "rank 1 sends 0 messages"),
    (BARRIER, "comm.barrier()\ncomm.isend(to = right); comm.recv(source = left)", "unmatched", "never waits for its send"),
    (BARRIER, "comm.send(to = me + 1)", "invalid-peer", "rank 2 names rank 3 of a group of 3"),
    (BARRIER, "comm.split(color = 0).barrier()", "", ""),
    (BARRIER, "comm.split(color = me % 2).barrier()", "wrong-result", "without waiting for rank 1"),
    (BARRIER, "comm.split(color = -2)", "invalid-color", "negative colour -2"),
    (BARRIER, "comm.split(color = 1 << 40)", "invalid-color", "does not fit"),
    (BARRIER, "comm.split(color = -1).barrier()", "wrong-group", "null group"),
    (BARRIER, "comm.subgroup([0, 1]).barrier()", "wrong-group", "rank 2 uses a group that it is not in"),
    (BARRIER, "if me: comm.split(color = 0)", "split-mismatch", "never joined by rank 0"),
    (BARRIER, "comm.split(color = 0) if me else comm.barrier()", "split-mismatch", "different calls"),
    (BARRIER, "if me: comm.barrier()", "unmatched", "never joined by rank 0"),
    (BARRIER, "for other in [right, left]: comm.subgroup(sorted([me, other])).barrier()", "deadlock", "3 ranks wait"),
    (BARRIER, "for other in [right, left]: comm.subgroup(sorted([me, other])).split(color = 0)", "deadlock", "3 ranks wait"),
    (ALLREDUCE, "comm.allreduce(input, output) if me else comm.broadcast(input, output, root = 0)", "op-mismatch", "different calls"),
    (ALLREDUCE, "comm.reduce(input, output, root = me % 2)", "root-mismatch", "different roots"),
    (ALLREDUCE, "comm.allreduce(input, output, algorithm = 'ring' if me else 'rabenseifner')", "op-mismatch", "different algorithms"),
    (ALLREDUCE, "comm.allreduce(input.chunks(2)[me % 2], output.chunks(2)[me % 2])", "size-mismatch", "different lengths"),
    (ALLREDUCE, "copy(input.chunks(2)[0], output.chunks(2)[1])", "size-mismatch", "differs in length"),
    (ALLREDUCE, "wait(comm.isend(input.chunks(3)[0], right), comm.irecv(output.chunks(3)[1], left))", "size-mismatch", "chunk 0 of 3"),
    (ALLREDUCE, "input.chunks(n)[me + 1]", "out-of-bounds", "rank 2 asks for index 3 of 3 chunks"),
    (ALLREDUCE, "comm.allreduce(output)", "uninitialized-read", "nothing has written"),
    (ALLREDUCE, "comm.allreduce(input); copy(input, output)", "writes-input", "overwrites the caller's input"),
    (r#""allreduce", allows = ["writes-input"]"#, "comm.allreduce(input); copy(input, output)", "", ""),
    (ALLREDUCE, "t = comm.scratch(like = input)\nr = comm.iallreduce(input, t); wait(r); copy(t, output)", "", ""),
    (ALLREDUCE, "t = comm.scratch(like = input)\ncopy(input, t); r = comm.iallreduce(t); copy(t, output); wait(r)", "race+wrong-result", "unfinished allreduce"),
    (ALLREDUCE, "comm.allreduce(input.chunks(2)[0], output.chunks(2)[0])", "wrong-result", "leaves chunk 1 of 2 of the output undefined"),
    (ALLREDUCE, "comm.allreduce(input, output); comm.allreduce(output)", "wrong-result", "more than once"),
    (ALLREDUCE, "comm.split(color = me // 2).allreduce(input, output)", "wrong-result", "lacks the input of rank 2"),
    (ALLREDUCE, "comm.split(color = 0, key = -me).allreduce(input, output)", "", ""),
    (ORDERED, "comm.split(color = 0, key = -me).allreduce(input, output)", "operand-order", "not in rank order"),
    (ORDERED, "comm.allreduce(input, output, algorithm = 'ring')", "operand-order", "only for commutative"),
    (ALLREDUCE, "t = comm.scratch(like = input)\ncomm.allreduce(input, t, algorithm = 'ring'); comm.allreduce(input, output)\nif me: copy(t, output)", "rank-dependent-order", "different orders"),
];

#[test]
fn each_fault_gets_its_kind_and_right_schedules_get_none() {
    for &(declaration, body, kinds, words) in CASES {
        let ran = check(declaration, body, "--json");
        assert_eq!(ran.kinds(), kinds, "{body}\n{}", ran.stdout);
        assert_eq!(ran.status, i32::from(!kinds.is_empty()), "{body}");
        let message = ran.json()["findings"][0]["message"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        assert!(message.contains(words), "{body}: {message}");
    }
}

#[test]
fn a_race_that_exists_only_in_place_is_found_there() {
    let body = "chunk = output.chunks(n)\nsends = [comm.isend(input.chunks(n)[peer], peer) for peer in range(n)]\n\
                wait(sends, [comm.irecv(chunk[peer], peer) for peer in range(n)])";
    assert_eq!(
        check(r#""alltoall""#, body, "--out-of-place --json").kinds(),
        ""
    );
    assert!(
        check(r#""alltoall""#, body, "--json")
            .kinds()
            .starts_with("race")
    );
}

#[test]
fn ranks_that_fail_alike_are_one_finding_that_reads_like_a_compiler_error() {
    let ran = check(
        BARRIER,
        "comm.recv(source = left)\ncomm.send(to = right)",
        "",
    );
    insta::assert_snapshot!(ran.stdout);
}
