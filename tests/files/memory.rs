//! Input that would exhaust the memory is refused.

use crate::Folder;
use crate::common::Ran;

/// Runs `line` with 8 GB of address space, on a file `f.star`.
fn capped(text: &str, line: &str) -> Ran {
    let folder = Folder::new();
    folder.write("f.star", text);
    folder.shell(&format!("ulimit -v 8000000; RAYON_NUM_THREADS=2 q {line}"))
}

fn algorithm(statement: &str, declared: &str) -> String {
    format!(
        "def f(comm, data, **params):\n    {statement}\n    comm.allreduce(data)\n\
         algorithm(f, implements = 'allreduce', {declared})\n"
    )
}

#[test]
fn one_call_of_a_built_in_cannot_pass_the_limit() {
    let with_length = |length: u32, call: &str| format!("s = 'a' * {length}; x = {call}");
    for call in [
        "s.replace('a', s)",
        "s.join(s.elems())",
        "getattr(s, 'replace')('a', s)",
        "map(lambda t: s.replace('a', t), [s])",
    ] {
        let check = |length| {
            capped(
                &algorithm(&with_length(length, call), ""),
                "check f.star --ranks 2",
            )
        };
        check(1000).assert_status(0);
        let refused = check(1_000_000);
        refused.assert_refused("past the limit of 512 MiB");
        refused.assert_refused("f.star:2:");
    }
}

#[test]
fn the_limit_holds_wherever_a_file_is_evaluated() {
    let huge = "('a' * 1000000).replace('a', 'a' * 1000000)";
    let in_body = algorithm(
        "x = ('a' * 1000000 * comm.size).replace('a', 'a' * 1000000)",
        "",
    );
    for (text, line) in [
        (
            format!("x = {huge}\n{}", algorithm("pass", "")),
            "check f.star",
        ),
        (algorithm(&format!("x = {huge}"), ""), "check f.star"),
        (
            algorithm("pass", &format!("requires = [lambda case: {huge} != '']")),
            "check f.star",
        ),
        (in_body.clone(), "run f.star --ranks 2"),
        (in_body, "sim f.star --topo hosts"),
    ] {
        capped(&text, line).assert_refused("past the limit of 512 MiB");
    }
}

#[test]
fn a_sweep_of_too_many_parameters_is_refused_but_one_set_of_them_runs() {
    let text = algorithm(
        "pass",
        "params = {'p%d' % i: list(range(8)) for i in range(10)}",
    );
    capped(&text, "check f.star").assert_refused("sets of parameters");
    capped(&text, "run f.star --ranks 2 --count 4").assert_status(0);
}

#[test]
fn an_endless_file_is_refused_by_every_command() {
    for line in [
        "replay /dev/zero",
        "replay - < /dev/zero",
        "check /dev/zero",
        "check allreduce/auto --rules /dev/zero",
        "topo /dev/zero",
        "topo hosts --fabric /dev/zero",
        "calibrate /dev/zero --topo dgx-a100",
    ] {
        capped("", line).assert_status(2);
    }
    capped("", "replay /dev/zero").assert_refused("limit of 2 GiB");
}

#[test]
fn a_log_is_read_after_the_zeros_that_a_truncation_left() {
    let log = "{ head -c 1000000 /dev/zero; cat failed_job/stderr.log; }";
    let ran = Folder::new().shell(&format!("{log} | q replay -"));
    assert!(
        ran.assert_status(1).stdout.contains("rank 2"),
        "{}",
        ran.stdout
    );
}
