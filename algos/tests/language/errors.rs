//! Bad files get an error that names the place and the cause.

use crate::{assert_fails, program, schedule};

fn check(cases: &[(&str, &str, &str)]) {
    for (body, place, cause) in cases {
        assert_fails(
            schedule(&program(body), 3),
            &[&format!("test.star:{place}"), cause],
        );
    }
}

#[test]
fn syntax_errors_advise_python_users() {
    check(&[
        ("x = (1,\n", "2:9", "never closed"),
        ("x = 1 2", "2:11", "Parse error"),
        ("while True:\n    pass", "2:5", "only `for` loops"),
        ("import math", "2:5", "use `load("),
        ("x = input is None", "2:15", "use `==`"),
        ("x = 2 ** comm.rank", "2:11", "1 << n"),
        ("x = 0 <= comm.rank < 2", "2:24", "cannot be chained"),
        ("waitt()", "2:5", "did you mean `wait`"),
    ]);
}

#[test]
fn misused_calls_say_what_was_expected() {
    check(&[
        ("comm.send(1, input)", "2:5", "the slice comes first"),
        ("comm.send(1)", "2:5", "the peer is missing"),
        (
            "comm.send(input, comm.size / 2)",
            "2:5",
            "`//` divides integers",
        ),
        ("comm.send(None, 0)", "2:5", "not None"),
        ("comm.send(input.chunks(2), 0)", "2:5", "not all the chunks"),
        (
            "comm.reduce_from(output, 0, incoming = 'up')",
            "2:5",
            "\"left\" or \"right\"",
        ),
        (
            "comm.reduce_from([output], 0, local = [])",
            "2:5",
            "0 slices for 1 messages",
        ),
        ("comm.isnd(input, 0)", "2:5", "did you mean `isend`"),
        ("wait(input)", "2:5", "`wait` takes requests"),
        ("x = []\nx.append(x)\nwait(x)", "4:5", "nested lists"),
        ("input[0]", "2:5", ".chunks(n)[i]"),
        ("input.chunks(4)[::2]", "2:5", "cannot have a step"),
        ("comm.scratch()", "2:5", "one of `like`"),
        ("comm.broadcast(output)", "2:5", "needs `root"),
        ("comm.allreduce(output, root = 0)", "2:5", "has no root"),
        (
            "comm.allreduce(output, algoritm = 'ring')",
            "2:5",
            "did you mean `algorithm`",
        ),
        (
            "comm.allreduce(output, algorithm = 'rnig')",
            "2:5",
            "did you mean `allreduce/ring`",
        ),
        ("comm.mesh(dp = -1, tp = 2)", "2:5", "does not have 3 ranks"),
        ("comm.unit('rack')", "2:5", "levels = [\"rack\"]"),
        ("comm.ranks_on(2)", "2:5", "no node 2"),
        ("powers(1, below = 8)", "2:5", "at least 2"),
        ("algorithm(f, implements = 'scan')", "2:5", "top level"),
    ]);
}

#[test]
fn a_run_time_error_names_the_first_rank_that_has_it() {
    check(&[
        ("x = 1 // (comm.rank - 1)", "2:9", "on rank 1 of 3"),
        ("fail('too few')", "2:5", "too few"),
    ]);
}

#[test]
fn an_error_in_a_library_helper_names_its_caller() {
    let text = format!(
        "load('lib/blocks.star', 'cyclic')\n{}",
        program("cyclic(input, 0, 1)")
    );
    assert_fails(
        schedule(&text, 2),
        &["lib/blocks.star:", "called from test.star:3:5"],
    );
}

#[test]
fn places_are_those_of_the_users_text_despite_guards() {
    check(&[(
        "a = [1]\na += a + a\na *= 2\nb = a + a + nothing",
        "5:17",
        "`nothing`",
    )]);
}

#[test]
fn guards_do_not_change_results() {
    let body = "a, b = [1], 3\na += (a + a)\na *= (b) - (1)\nb *= b + b\na.extend((7, 8))\n\
                fail(a, b, ((a[:1]) + a[-1:]) * 2, '%s-%s' % (b, 'x' + 'y'), ','.join(['p'] + ['q']), ((b), 1) + (2,), f'{b}!')";
    check(&[(
        body,
        "7:5",
        "[1, 1, 1, 1, 1, 1, 7, 8] 18 [1, 8, 1, 8] 18-xy p,q (18, 1, 2) 18!",
    )]);
}

#[test]
fn endless_work_meets_a_limit() {
    check(&[
        (
            "for i in range(2000000000):\n    pass",
            "2:14",
            "the limit is 16777216",
        ),
        (
            "for i in range(99999):\n    for j in range(99999):\n        pass",
            "3:",
            "is a loop endless",
        ),
        ("f(comm, input, output)", "2:5", "is the recursion endless"),
        ("input.chunks(2000000000)", "2:5", "the limit is"),
        (
            "for i in range(40):\n    input = input.chunks(3)[1]",
            "3:17",
            "2^32 chunks",
        ),
    ]);
    assert_fails(
        schedule("x = [0 for i in range(99999) for j in range(99999)]", 1),
        &["test.star:1", "is a loop endless"],
    );
}

#[test]
fn huge_values_meet_a_limit() {
    check(&[
        ("x = [0] * 2000000000", "2:9", "the limit is"),
        ("x = 2000000000 * 'ab'", "2:9", "the limit is"),
        ("x = [0]\nx *= 2000000000", "3:10", "the limit is"),
        ("x = list(range(2000000000))", "2:14", "the limit is"),
        (
            "x = 3\nfor i in range(64):\n    x *= x",
            "4:14",
            "4096 bits",
        ),
        ("x = 'a'\nfor i in range(64):\n    x = x + x", "4:9", "MiB"),
        ("x = [0]\nfor i in range(64):\n    x += x", "4:9", "MiB"),
        (
            "x = [0]\nfor i in range(64):\n    x.extend(x)",
            "4:9",
            "MiB",
        ),
        (
            "x = [0] * 16000000\ny = [list(x) for i in range(900)]",
            "3:5",
            "MiB",
        ),
        ("x = 'a' * 1000000\nx.replace('a', x)", "3:5", "MiB"),
    ]);
    // A thread that was stopped does not keep the process from evaluating other files.
    schedule(&program("x = 'a' * 1000\nx.replace('a', x)"), 64).unwrap();
}

#[test]
fn deep_text_is_refused_before_it_is_parsed() {
    let times = 50_000;
    let ifs: String = (0..600)
        .map(|depth| format!("{}if input:\n", " ".repeat(depth)))
        .collect();
    for deep in [
        format!("x = {}1{}", "(".repeat(times), ")".repeat(times)),
        format!("x = {}", "[".repeat(times)),
        format!("x = 1{}", " + 1".repeat(times)),
        format!("x = {}1", "-".repeat(times)),
        format!("x = input{}", ".chunks(1)[0]".repeat(times)),
        format!("x = {}1", "lambda a, b: ".repeat(times)),
        format!("x = [1{}]", " for a, b in []".repeat(times)),
        format!(
            "if input:\n    pass\n{}",
            "elif input:\n    pass\n".repeat(5000)
        ),
        ifs,
    ] {
        assert_fails(
            schedule(&program(&deep), 1),
            &["test.star:", "nested more deeply"],
        );
    }
}

#[test]
fn long_flat_text_and_nesting_within_the_limit_are_fine() {
    for body in [
        format!("x = [{}]", "(1, -2), ".repeat(5000)),
        "if input:\n    pass\nelif output:\n    pass\n".repeat(1000),
        format!("x = {}input{}", "[".repeat(200), "]".repeat(200)),
        format!("x = comm.rank{}", " + comm.rank".repeat(120)),
    ] {
        schedule(&program(&body), 2).unwrap();
    }
}

#[test]
fn deep_values_do_not_overflow_the_stack() {
    let deep = "x, y = [], []\nfor i in range(300000):\n    x, y = [x], [y]\n";
    for usage in [
        "str(x)",
        "print(1, x)",
        "'%s' % x",
        "f'{x}'",
        "'{}'.format(struct(a = {1: x}))",
    ] {
        check(&[(&format!("{deep}{usage}"), "5:", "nested more deeply")]);
    }
    check(&[(&format!("{deep}x == y"), "5:", "recursion")]);
    check(&[(
        "x = []\nfor i in range(64):\n    x = [x, x]\nfail(x)",
        "5:",
        "the limit is",
    )]);
    schedule(&format!("{deep}{}", program("pass")), 1).unwrap();
}
