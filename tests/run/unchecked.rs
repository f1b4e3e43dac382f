//! `run --unchecked`, and programs of several collectives.

use std::fs;
use std::time::{Duration, Instant};

use quadrille::Library;
use serde_json::{Value, json};

use crate::{quadrille, run};

/// Runs `command` on a file that holds `text`.
fn on_file(command: &str, name: &str, text: &str, flags: &str) -> (Option<i32>, String) {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join(name);
    fs::write(&path, text).unwrap();
    quadrille(&format!("{command} {} {flags}", path.display()))
}

fn program(body: &str, keywords: &str) -> String {
    let body = body.replace("; ", "\n    ");
    format!("def step(comm, data):\n    me = comm.rank\n    {body}\nprogram(step, {keywords})\n")
}

#[track_caller]
fn first_finding((status, text): (Option<i32>, String)) -> Value {
    assert_eq!(status, Some(1), "{text}");
    serde_json::from_str::<Value>(&text).expect(&text)["findings"][0].take()
}

const FLAGS: &str = "--unchecked -T 0.05 --json";

#[test]
fn a_hang_ends_at_the_deadline_and_says_where_each_rank_waits() {
    let body = "if me == 1: comm.recv(data, 2); if me != 2: comm.allreduce(data)";
    let began = Instant::now();
    let (status, text) = on_file("run", "hang.star", &program(body, ""), "--unchecked -T 0.5");
    assert!(
        status == Some(1) && began.elapsed() >= Duration::from_millis(500),
        "{text}"
    );
    for line in [
        "ranks 0, 1 and 3 still waited at the deadline",
        "hang.star:4:",
        "ranks 0 and 3: waiting in allreduce for ranks 1 and 2",
        "rank 1: waiting to receive from rank 2",
        "rank 2 finished",
    ] {
        assert!(text.contains(line), "{text}");
    }
}

#[test]
fn a_faulty_program_fails_as_its_check_does() {
    let two_groups =
        "a, b = comm.new_group(range(4)), comm.new_group(range(4)); x, y = data.chunks(2)";
    let crossed = format!(
        "{two_groups}; wait(a.iallreduce(x), b.iallreduce(y)) if me else wait(b.iallreduce(y), a.iallreduce(x))"
    );
    for (body, kind) in [
        (
            "comm.allreduce(data) if me else comm.broadcast(data, root = 0)",
            "op-mismatch",
        ),
        ("comm.allreduce(data, average = me == 2)", "op-mismatch"),
        ("comm.broadcast(data, root = me // 3)", "root-mismatch"),
        (
            "comm.allreduce(data[:1] if me == 3 else data[:2])",
            "size-mismatch",
        ),
        (
            "comm.allgather(comm.scratch(count = 2), comm.scratch(count = 8 if me else 12))",
            "size-mismatch",
        ),
        (
            "comm.send(data, me + 1) if me % 2 == 0 else comm.recv(data.chunks(2)[0], me - 1)",
            "size-mismatch",
        ),
        (
            "copy(data.chunks(3)[0], comm.scratch(like = data))",
            "size-mismatch",
        ),
        ("comm.split(color = -7 if me == 2 else 0)", "invalid-color"),
        (
            "comm.split(color = 0) if me else comm.barrier()",
            "split-mismatch",
        ),
        ("comm.send(data, 4)", "invalid-peer"),
        ("comm.iallreduce(data)", "unmatched"),
        (
            "comm.mesh(a = 2, b = 2).a.allreduce(data); expect(data, [me & 2, me | 1])",
            "wrong-result",
        ),
        (&crossed, "deadlock"),
    ] {
        for (command, flags) in [("run", FLAGS), ("check", "--json --count 6")] {
            let flags = format!("--ranks 4 {flags}");
            let finding = first_finding(on_file(command, "bad.star", &program(body, ""), &flags));
            assert_eq!(finding["kind"], kind, "{command}: {body}: {finding}");
        }
    }
    let (status, text) = on_file(
        "run",
        "mpi.star",
        &program(&crossed, "rules = 'mpi'"),
        FLAGS,
    );
    assert_eq!(status, Some(0), "{text}");
}

#[test]
fn the_known_bugs_are_reproduced_and_their_fixes_are_not() {
    for (name, flags, kind) in [
        ("average_of_averages", "--layout 0,1,1", "wrong-result"),
        ("han_split_key", "--layout 0,1,1,0", "wrong-result"),
        ("han_wrong_level", "--layout 0,0,1,1", "selection"),
        ("lazy_group_creation", "", "deadlock"),
        ("negative_color", "--ranks 8", "invalid-color"),
        ("permuted_allgather", "--layout 0,1,0,1", "wrong-result"),
        ("scatter_allgather_size", "--ranks 3", "size-mismatch"),
        ("send_first_ring", "", "deadlock"),
        (
            "skipped_empty_message",
            "--ranks 2 --count 1,0,2,3",
            "deadlock",
        ),
        ("split_by_some", "--layout 0,0,1,1", "deadlock"),
    ] {
        let bad = quadrille(&format!("run examples/bugs/{name}.star {flags} {FLAGS}"));
        assert_eq!(first_finding(bad)["kind"], kind, "{name}");
        // This fix is a precondition that rules the layout out.
        let flags = if name == "average_of_averages" {
            "--layout 0,0,0,1,1,1"
        } else {
            flags
        };
        let (status, text) = quadrille(&format!(
            "run examples/bugs/{name}_fixed.star {flags} {FLAGS}"
        ));
        assert_eq!(status, Some(0), "{name}: {text}");
    }
}

#[test]
fn broken_promises_show_without_a_hang() {
    let algorithm = |parameters: &str, body: &str, rest: &str| {
        let text = format!("def f({parameters}):\n    {body}\nalgorithm(f, implements = {rest})\n");
        on_file("run", "f.star", &text, &format!("--ranks 2 {FLAGS}"))
    };
    let one_way = "comm.send(to = 1) if comm.rank == 0 else comm.recv(source = 0)";
    let finding = first_finding(algorithm("comm", "pass", "'barrier'"));
    assert_eq!(
        finding["message"],
        "rank 1 left the barrier before rank 0 entered it"
    );
    let finding = first_finding(algorithm(
        "comm",
        one_way,
        "'barrier', allows = ['needs-buffering']",
    ));
    assert_eq!(
        finding["message"],
        "rank 0 left the barrier before rank 1 entered it"
    );
    let finding = first_finding(algorithm(
        "comm",
        "comm.send(to = 1 - comm.rank)",
        "'barrier', allows = ['needs-buffering']",
    ));
    assert_eq!(
        (&finding["kind"], &finding["ranks"]),
        (&json!("unmatched"), &json!([0, 1]))
    );
    let clobber = "comm.allreduce(input); copy(input, output)";
    let finding = first_finding(algorithm("comm, input, output", clobber, "'allreduce'"));
    assert_eq!(finding["kind"], "writes-input");
    let declared = algorithm(
        "comm, input, output",
        clobber,
        "'allreduce', allows = ['writes-input']",
    );
    assert_eq!(declared.0, Some(0), "{}", declared.1);
    let finding = first_finding(algorithm("comm, input, output", "pass", "'allreduce'"));
    assert!(
        finding["notes"][0]
            .as_str()
            .unwrap()
            .contains("is undefined"),
        "{finding}"
    );
}

#[test]
fn every_library_algorithm_is_right_as_written() {
    for name in Library::names() {
        let flags = "--unchecked --count 0,1,13 --json";
        let mut outcomes = ["0,0,0,1,1,1", "0,0,1,1"]
            .into_iter()
            .map(|layout| quadrille(&format!("run {name} --layout {layout} -r 1 {flags}")));
        crate::right_rows(
            outcomes
                .find(|(status, _)| *status != Some(2))
                .unwrap_or_else(|| panic!("{name}")),
        );
    }
    run("alltoallv/pairwise --ranks 5 --unchecked");
}

#[test]
fn an_imported_file_hangs_once_its_queues_fill() {
    run("tests/check/pair.xml --unchecked -b 4M");
    let above = quadrille(&format!("run tests/check/pair.xml -b 4100K {FLAGS}"));
    let label = &first_finding(above)["labels"][0]["text"];
    assert_eq!(label, "rank 0: waiting for room to send to rank 1");
}

#[test]
fn a_right_program_runs_checked_or_not() {
    for flags in ["", "--unchecked", "--ranks 8 --backend shm"] {
        let (status, text) = quadrille(&format!(
            "run examples/training_step.star -e 64 -n 1 {flags}"
        ));
        assert_eq!(status, Some(0), "{text}");
    }
}

#[test]
fn the_ranks_follow_from_the_preconditions() {
    let text = program("comm.barrier()", "requires = [lambda case: case.size == 7]");
    let (status, said) = on_file("run", "seven.star", &text, "--unchecked");
    assert!(status == Some(0) && said.contains("ranks 7,"), "{said}");
    assert_eq!(
        on_file("run", "seven.star", &text, "--unchecked --ranks 3").0,
        Some(2)
    );
}

#[test]
fn what_it_cannot_do_is_refused() {
    for (flags, why) in [
        ("--backend nccl", "only on the `threads`"),
        ("-d int8", "cannot be used with"),
        ("--ranks 5000", "at most 4096"),
    ] {
        let (status, text) = quadrille(&format!("run barrier/linear --unchecked {flags}"));
        assert!(status == Some(2) && text.contains(why), "{text}");
    }
    let huge = program("comm.scratch(count = 1000000000)", "");
    let (status, text) = on_file("run", "huge.star", &huge, "--unchecked");
    assert!(status == Some(2) && text.contains("limit"), "{text}");
}
