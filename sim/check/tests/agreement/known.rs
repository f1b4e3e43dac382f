//! Schedules whose answers are known without the checker or the explorer.

use quadrille_algos::Library;
use quadrille_check::{Kind, check};
use quadrille_schedule::{
    Arguments, Case, Collective, Comm, Counts, Layout, Lengths, Placement, RankBuilder, Schedule,
    Side, Slice, Spec, Stop, build,
};
use rand::SeedableRng;
use rand::rngs::StdRng;

use crate::compare::compare;
use crate::explorer::{Calls, Kinds, explore, flatten};
use crate::statistics::Statistics;

type Outcome = Result<(), Stop>;

fn case(collective: Collective, ranks: u64, placement: Placement) -> Case {
    Case::new(collective, Layout::single_node(ranks).unwrap()).with_placement(placement)
}

fn schedule(
    spec: Spec,
    case: &Case,
    program: impl Fn(&mut RankBuilder<'_>, i64) -> Outcome + Sync,
) -> Schedule {
    let draft = build(spec, case, |rank| program(rank, rank.rank().0.into()));
    draft.unwrap().link(&Library::new()).unwrap()
}

fn on_two(
    collective: Collective,
    program: impl Fn(&mut RankBuilder<'_>, i64) -> Outcome + Sync,
) -> Schedule {
    let case = case(collective, 2, Placement::OutOfPlace);
    schedule(Spec::new("known"), &case, program)
}

/// A blocking call on all ranks.
fn call(
    rank: &mut RankBuilder<'_>,
    collective: Collective,
    input: Slice,
    output: Slice,
) -> Outcome {
    let arguments = Arguments::new(collective, Some(input), Some(output));
    let request = rank.icall(Comm::WORLD, arguments)?;
    rank.wait([request])
}

fn explored(schedule: &Schedule, count: u64) -> (Kinds, usize) {
    explore(&flatten(schedule, &Counts::Uniform(count), Calls::Inlined)).unwrap()
}

fn is_right(schedule: &Schedule, statistics: &mut Statistics) -> bool {
    compare(schedule, &mut StdRng::seed_from_u64(0), statistics)
        .unwrap_or_else(|failure| panic!("{}: {}", failure.0, failure.1))
}

/// Each rank does its letters: `s` sends a token and `r` receives one, and both block.
fn tokens(words: [&str; 2]) -> Schedule {
    on_two(Collective::Barrier, |rank, me| {
        words[me as usize].chars().try_for_each(|letter| {
            let post = if letter == 's' {
                RankBuilder::isend
            } else {
                RankBuilder::irecv
            };
            let request = post(rank, Comm::WORLD, Slice::EMPTY, 1 - me)?;
            rank.wait([request])
        })
    })
}

#[test]
fn the_explorer_tells_the_ways_of_swapping_tokens_apart() {
    // A rank stands at its start, at one of two waits, or at its end. Buffered messages allow 12 of the 16 pairs.
    assert_eq!(explored(&tokens(["sr", "rs"]), 0), (Kinds::new(), 12));
    for (words, kind) in [
        (["sr", "sr"], Kind::NeedsBuffering),
        (["rs", "rs"], Kind::Deadlock),
        (["s", "r"], Kind::WrongResult),
    ] {
        assert_eq!(
            explored(&tokens(words), 0).0,
            Kinds::from([kind]),
            "{words:?}"
        );
    }
}

#[test]
fn where_the_checker_is_stricter_the_comparison_says_why() {
    let straddling = on_two(Collective::Custom, |rank, _| {
        let input = rank.input().unwrap();
        let pair = rank.scratch_like(&[input, input])?;
        rank.copy(input, pair.chunks(4, 1..3).unwrap())
    });
    let mixed = on_two(Collective::Custom, |rank, me| {
        let (input, output) = (rank.input().unwrap(), rank.output().unwrap());
        rank.copy(input, output)?;
        let source = if me == 0 { input } else { output };
        call(rank, Collective::Allreduce, source, output)
    });
    // An allreduce does make all wait for all, but its contract does not say so.
    let unpromised = on_two(Collective::Barrier, |rank, _| {
        call(rank, Collective::Allreduce, Slice::EMPTY, Slice::EMPTY)
    });
    for (schedule, why) in [
        (straddling, "data leaves its fraction of a block"),
        (mixed, "members differ in placement"),
        (
            unpromised,
            "wrong by a call's contract, but not in an inlined run",
        ),
    ] {
        let statistics = &mut Statistics::default();
        assert!(!is_right(&schedule, statistics));
        assert_eq!(statistics.count(&format!("stricter: {why}")), 1, "{why}");
    }
}

#[test]
fn in_place_a_scatters_root_may_write_its_own_part_under_either_name() {
    let scatter = |part, allows_it| {
        let mut spec = Spec::new("scatter");
        spec.allows.writes_input = allows_it;
        schedule(
            spec,
            &case(Collective::Scatter, 2, Placement::InPlace),
            move |rank, me| {
                let output = rank.output().unwrap();
                let Some(input) = rank.input() else {
                    let receive = rank.irecv(Comm::WORLD, output, 1 - me)?;
                    return rank.wait([receive]);
                };
                let [own, theirs] = [0, 1].map(|index| input.chunk(2, index).unwrap());
                let (send, saved) = (
                    rank.isend(Comm::WORLD, theirs, 1)?,
                    rank.scratch_like(&[own])?,
                );
                rank.wait([send])?;
                rank.copy(own, saved)?;
                rank.copy(theirs, output)?;
                rank.copy(saved, own)?;
                rank.copy(saved, [own, theirs][part])
            },
        )
    };
    assert!(is_right(&scatter(0, false), &mut Statistics::default()));
    assert_eq!(
        check(&scatter(1, false)).findings[0].kind,
        Kind::WritesInput
    );
    assert!(is_right(&scatter(1, true), &mut Statistics::default()));
}

#[test]
fn writing_no_elements_leaves_the_input_alone() {
    for count in [0, 1] {
        let case = case(Collective::Custom, 1, Placement::OutOfPlace);
        let case = case.with_counts(Counts::Uniform(count));
        let doubling = schedule(Spec::new("doubling"), &case, |rank, _| {
            let input = rank.input().unwrap();
            rank.reduce(input, input, input)
        });
        assert_eq!(is_right(&doubling, &mut Statistics::default()), count == 0);
    }
}

/// Faults that random schedules have only once in thousands.
#[test]
fn rare_faults_are_found_by_both() {
    let with_lengths = |collective, lengths| Case {
        lengths,
        ..case(collective, 2, Placement::OutOfPlace)
    };
    let copy_overlaps_itself = on_two(Collective::Custom, |rank, _| {
        let input = rank.input().unwrap();
        let row = rank.scratch_like(&[input; 3])?;
        (0..2).try_for_each(|index| rank.copy(input, row.chunk(3, index).unwrap()))?;
        rank.copy(row.chunks(3, 0..2).unwrap(), row.chunks(3, 1..3).unwrap())
    });
    let two_blocks = with_lengths(Collective::Reduce, Lengths::Equal { granule: 2 });
    let blocks_are_crossed = schedule(Spec::new("crossed"), &two_blocks, |rank, _| {
        (0..2).try_for_each(|index| {
            let half = |whole: Slice, index| whole.chunk(2, index).unwrap();
            let input = rank.input().unwrap();
            let request = match rank.output() {
                Some(output) => rank.ireduce_from(
                    Comm::WORLD,
                    half(output, index),
                    half(input, index),
                    1,
                    Side::Right,
                ),
                None => rank.isend(Comm::WORLD, half(input, 1 - index), 0),
            }?;
            rank.wait([request])
        })
    });
    let workspace_is_read = on_two(Collective::Custom, |rank, _| {
        let (input, output) = (rank.input().unwrap(), rank.output().unwrap());
        rank.copy(input, output)?;
        let arguments = rank.in_place_arguments(Comm::WORLD, Collective::ReduceScatter, output)?;
        let call = rank.icall(Comm::WORLD, arguments)?;
        rank.wait([call])?;
        rank.reduce(input, output, output)
    });
    let three = with_lengths(Collective::Custom, Lengths::Exact(Counts::Uniform(3)));
    let parts_are_cut_differently = schedule(Spec::new("cut"), &three, |rank, me| {
        let own = rank.elements(rank.input().unwrap(), 0, 1 + me)?;
        let parts = [
            rank.scratch_elements(1 + me)?,
            rank.scratch_elements(2 - me)?,
        ];
        let all = rank.scratch_like(&parts)?;
        call(rank, Collective::Allgather, own, all)
    });
    for (schedule, kind) in [
        (copy_overlaps_itself, Kind::Race),
        (blocks_are_crossed, Kind::WrongResult),
        (workspace_is_read, Kind::UninitializedRead),
        (parts_are_cut_differently, Kind::SizeMismatch),
    ] {
        let statistics = &mut Statistics::default();
        assert!(!is_right(&schedule, statistics), "{kind}");
        assert_eq!(statistics.count(&format!("wrong: {kind}")), 1, "{kind}");
    }
}
