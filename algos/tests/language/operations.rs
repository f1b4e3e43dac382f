//! What the language records.

use quadrille_algos::Library;
use quadrille_schedule::{
    Action, BuildError, Choice, Collective, CollectiveOp, Comm, Counts, Members, OpRef, Placement,
    Rank, Rejection, Schedule, Side, Spec, build, instantiate,
};

use crate::{assert_fails, case, program, schedule, schedule_in};

fn actions(schedule: &Schedule) -> Vec<Vec<Action>> {
    let programs = schedule.programs().iter();
    programs.map(|it| it.actions().collect()).collect()
}

/// Holds what `expression` is on rank 3 of 6 to `expected`.
#[track_caller]
fn assert_shows(expression: &str, expected: &str) {
    let body = format!("x = {expression}\nif comm.rank == 3:\n    fail('<%s>' % (x,))");
    assert_fails(schedule(&program(&body), 6), &[&format!("<{expected}>")]);
}

#[test]
fn the_rust_builder_makes_the_same_ring() {
    let written = schedule(include_str!("../../src/starter/allreduce.star"), 5).unwrap();
    let built = build(Spec::new("ring"), written.case(), |rank| {
        let (n, me, data) = (
            i64::from(rank.size()),
            i64::from(rank.rank().0),
            rank.begin_data()?,
        );
        let (right, left) = ((me + 1) % n, (me + n - 1) % n);
        for step in 0..2 * (n - 1) {
            let ready = rank.chunk(data, n, (me - step).rem_euclid(n))?;
            let arriving = rank.chunk(data, n, (me - step - 1).rem_euclid(n))?;
            let send = rank.isend(Comm::WORLD, ready, right)?;
            let receive = match step < n - 1 {
                true => rank.ireduce_from(Comm::WORLD, arriving, arriving, left, Side::Left)?,
                false => rank.irecv(Comm::WORLD, arriving, left)?,
            };
            rank.wait([send, receive])?;
        }
        rank.end_data(data)
    });
    let built = built.and_then(|draft| draft.without_calls()).unwrap();
    assert_eq!(actions(&written), actions(&built));
    assert_eq!(written.slices(), built.slices());
}

#[test]
fn chunks_nest_and_count_from_the_end() {
    assert_shows("input.chunks(4)[-1]", "input[3/4..1]");
    assert_shows("output.chunks(4)[1:-1].chunks(3)[0]", "output[1/4..5/12]");
    assert_shows(
        "len(input.chunks(1000000)), list(input.chunks(2))",
        "(1000000, [input[0..1/2], input[1/2..1]])",
    );
    assert_shows(
        "comm.scratch(blocks = range(3)).chunks(2)[1]",
        "scratch0[3/2..3]",
    );
}

#[test]
fn groups_know_their_members() {
    assert_shows(
        "comm.split(color = comm.rank % 2, key = -comm.rank).members",
        "[5, 3, 1]",
    );
    assert_shows(
        "comm.split(comm.rank > 1).split(comm.node % 2).members",
        "[2, 3]",
    );
    assert_shows(
        "bool(comm.split(None)), bool(comm.split(-1)), bool(comm.subgroup([0]))",
        "(False, False, False)",
    );
    assert_shows("comm.subgroup(range(5, 0, -2)).rank", "1");
    assert_shows(
        "comm.mesh(dp = -1, tp = 2).dp.members, comm.mesh(a = 2, b = 3).b.members",
        "([1, 3, 5], [3, 4, 5])",
    );
    assert_shows(
        "comm.new_groups([[0, 1], [4, 3]]).rank, bool(comm.new_groups([[0]]))",
        "(1, False)",
    );
}

#[test]
fn a_group_sees_the_layout_of_its_own_members() {
    assert_shows(
        "comm.node, comm.local_rank, comm.node_count, comm.node_of(5), comm.ranks_on(2)",
        "(1, 1, 3, 2, [4, 5])",
    );
    assert_shows(
        "[(g.node, g.ranks_on(1)) for g in [comm.subgroup([3, 0, 2, 1])] if g]",
        "[(0, [1, 3])]",
    );
}

#[test]
fn invalid_arguments_are_left_for_the_checker_with_their_place() {
    let range = |start, end| Rejection::range(start..end, 2, "chunks");
    for (call, expected) in [
        ("comm.send(input, 2)", Rejection::Peer { peer: 2, size: 2 }),
        (
            "comm.recv(source = 1 << 80)",
            Rejection::Peer {
                peer: i64::MAX,
                size: 2,
            },
        ),
        ("comm.node_of(-1)", Rejection::Peer { peer: -1, size: 2 }),
        (
            "comm.reduce(output, root = -1)",
            Rejection::Root { root: -1, size: 2 },
        ),
        ("input.chunks(2)[2]", range(2, 3)),
        ("input.chunks(2)[-3]", range(-3, -2)),
        ("input.chunks(2)[1:3]", range(1, 3)),
        ("input.chunks(0)", Rejection::ChunkCount { count: 0 }),
        ("comm.split(-2)", Rejection::Color(-2)),
        ("comm.split(1 << 70)", Rejection::Color(1 << 70)),
        ("comm.split(None).rank", Rejection::NullGroup),
        ("comm.split(None).node_count", Rejection::NullGroup),
        (
            "comm.subgroup([1]).rank",
            Rejection::ForeignGroup {
                members: Members::from_iter([1]),
            },
        ),
        (
            "comm.new_groups([[0], [0, 1]])",
            Rejection::DuplicateMember { rank: 0 },
        ),
    ] {
        let schedule = schedule(&program(&format!("copy(input, output)\n{call}")), 2).unwrap();
        let first = schedule.program(Rank(0));
        assert_eq!(first.rejection(), Some(&expected), "{call}");
        let last = schedule.op_refs(Rank(0)).next_back().unwrap();
        let (line, _) = schedule.location(last).unwrap().line_and_column();
        assert_eq!(line, 3, "{call}");
    }
}

#[test]
fn a_list_of_slices_is_one_message_each() {
    let sent = |how| schedule(&program(&format!("half = input.chunks(2)\n{how}")), 1).unwrap();
    let joined = sent("comm.send([half[1], half[0]], 0)");
    let apart = sent("wait(comm.isend(half[1], 0), None, [comm.isend(half[0], 0)])");
    assert_eq!(actions(&joined), actions(&apart));
    assert_eq!(joined.op_count(), 3);
}

#[test]
fn only_what_is_looked_at_counts_as_read() {
    for (expression, layout, placement) in [
        ("comm.size", false, false),
        ("comm.node", true, false),
        ("comm.in_place", false, true),
    ] {
        let reads = schedule(&program(expression), 2).unwrap().reads();
        assert_eq!(
            (reads.layout, reads.placement),
            (layout, placement),
            "{expression}"
        );
    }
}

#[test]
fn elements_need_real_counts() {
    for body in ["input.count", "input[1:]", "comm.scratch(count = 3)"] {
        assert_eq!(
            schedule(&program(body), 2).unwrap_err(),
            BuildError::NeedsCounts
        );
    }
    let exact = |collective| case(collective, 2).with_counts(Counts::Uniform(7));
    let text = program(
        "fail(input.count, input[2:-1].count, [c.count for c in input.chunks(3)], comm.scratch(count = 9).count)",
    );
    assert_fails(schedule_in(&text, exact), &["7 4 [2, 2, 3] 9"]);
}

#[test]
fn a_call_carries_its_algorithm_and_placement() {
    let text = program(
        "wait(comm.iall_reduce(output, algorithm = 'recursive_exchange', params = {'radix': 3}, average = True))",
    );
    let schedule = schedule(&text, 3).unwrap();
    let CollectiveOp::Call(call) = &schedule.program(Rank(0)).collective_ops()[0] else {
        panic!("not a call")
    };
    assert!(call.average);
    let callee = &schedule.callees()[0].alternatives[0].schedule;
    assert_eq!(callee.spec().name, "allreduce/recursive_exchange(radix=3)");
    assert_eq!(callee.case().placement, Placement::InPlace);
}

/// Large cases run on a copy of the script for each thread, whose files must keep their numbers.
#[test]
fn places_are_the_same_in_large_cases() {
    let ranks = 256;
    let choice = Choice::named("reduce/rabenseifner");
    let schedule = instantiate(
        &Library::new(),
        &choice,
        &case(Collective::Reduce, ranks.into()),
    )
    .unwrap();
    for rank in (0..ranks).map(Rank) {
        let first = schedule.location(OpRef { rank, index: 0 }).unwrap();
        assert_eq!(
            (first.file(), first.line_and_column().0),
            ("lib/halving.star", 12)
        );
    }
}

#[test]
fn shifts_keep_their_high_bits() {
    assert_shows(
        "1 << 31, comm.rank << 30, -1 << 31, 1 << 64",
        "(2147483648, 3221225472, -2147483648, 18446744073709551616)",
    );
    assert_fails(
        schedule(&program("x = [3]\nx[0] <<= 29 + 1\nfail(x)"), 1),
        &["4:5", "[3221225472]"],
    );
}
