//! The library's algorithms, each with one slip.

use quadrille_algos::Library;
use quadrille_schedule::{
    Action, Arguments, BuildError, Choice, CollectiveOp, Layout, Length, Lengths, Rank, Schedule,
    instantiate,
};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::mutate::mutate;
use crate::random;
use crate::schedules::compare_script;
use crate::script::{Creation, RankScript, Request, Scratch, Script, Step, WORLD};
use crate::statistics::{for_seeds, require};

#[test]
fn no_mutant_of_the_library_that_hangs_or_computes_a_wrong_result_is_accepted() {
    let (library, names) = (Library::new(), Library::names());
    let statistics = for_seeds(800, |rng, statistics| {
        let name = names.choose(rng).unwrap();
        let schedule = (0..1000)
            .find_map(|_| instance(&library, name, rng))
            .expect(name);
        let mut script = transcribe(&schedule);
        let is_intact = rng.random_bool(0.1);
        if !is_intact {
            mutate(&mut script, rng);
        }
        let is_right = compare_script(&script, &library, rng, statistics)
            .map_err(|failure| failure.about(&script))?;
        require!(
            is_right || !is_intact,
            "an intact algorithm is rejected",
            "{script}"
        );
        Ok(())
    });
    statistics.assert_share(0.1, &["right"]);
    statistics.assert_share(
        0.005,
        &[
            "wrong: unmatched",
            "wrong: size-mismatch",
            "wrong: race",
            "wrong: uninitialized-read",
            "wrong: wrong-result",
        ],
    );
}

/// The algorithm in a random case, if that meets its preconditions.
fn instance(library: &Library, name: &str, rng: &mut StdRng) -> Option<Schedule> {
    let implements = library.describe(name).unwrap().implements;
    let collective = if rng.random() {
        implements
    } else {
        implements.even()
    };
    let ranks = *[2, 3, 3, 3, 4, 4, 4, 5, 6, 8].choose(rng).unwrap();
    let layout = Layout::blocks(ranks, rng.random_range(1..4)).unwrap();
    let mut case = random::call(collective, layout, rng);
    loop {
        match instantiate(library, &Choice::named(name), &case) {
            Err(BuildError::NeedsCounts) => {
                case.lengths = Lengths::Exact(random::counts(&case, rng))
            }
            Err(BuildError::Precondition(_)) => return None,
            result => return Some(result.unwrap()),
        }
    }
}

/// The same operations as a script, with a light subgroup in place of each group.
fn transcribe(schedule: &Schedule) -> Script {
    let ranks = (0..schedule.case().ranks()).map(|rank| transcribe_rank(schedule, Rank(rank)));
    Script {
        spec: schedule.spec().clone(),
        case: schedule.case().clone(),
        ranks: ranks.collect(),
    }
}

fn transcribe_rank(schedule: &Schedule, rank: Rank) -> RankScript {
    let (program, slice) = (schedule.program(rank), |id| schedule.slice(id));
    let mut script = RankScript::default();
    for buffer in program.buffers().skip(2) {
        let shape = schedule.buffer_shape(rank, buffer);
        let numbers = shape
            .lengths()
            .step_by(schedule.case().granule() as usize)
            .map(|length| match length {
                Length::Count(number) => Ok(number as i64),
                Length::Fixed(len) => Err(len),
            });
        script.scratch.push(
            numbers
                .collect::<Result<_, _>>()
                .map_or_else(Scratch::Elements, Scratch::Parts),
        );
    }
    for (name, op) in program.ops().iter().enumerate() {
        let post = |group, request| Step::Post {
            name,
            group,
            request,
            blocks: false,
        };
        let step = match op.action {
            Action::Send { peer, data, .. } => post(
                WORLD,
                Request::Send {
                    data: slice(data),
                    peer: peer.0.into(),
                },
            ),
            Action::Recv {
                peer,
                into,
                with,
                incoming,
                ..
            } => post(
                WORLD,
                Request::Recv {
                    into: slice(into),
                    with: incoming.map(|side| (slice(with), side)),
                    peer: peer.0.into(),
                },
            ),
            Action::Collective(coll) => {
                let CollectiveOp::Call(call) = &program.collective_ops()[coll as usize] else {
                    continue;
                };
                let mut arguments =
                    Arguments::new(call.collective, Some(call.input), Some(call.output));
                (arguments.root, arguments.average) = (call.root.into(), call.average);
                arguments.algorithm.clone_from(&call.algorithm);
                let group = WORLD - 1 - name;
                let members = call.group.members().iter().map(|it| it.0.into());
                script.steps.push(Step::Group {
                    name: group,
                    parent: WORLD,
                    creation: Creation::Light(members.collect()),
                });
                post(group, Request::Call(arguments))
            }
            Action::Wait { first, count } => {
                Step::Wait((first as usize..(first + count) as usize).collect())
            }
            Action::Copy { from, into } => Step::Copy {
                from: slice(from),
                into: slice(into),
            },
            Action::Reduce { left, right, into } => Step::Reduce {
                left: slice(left),
                right: slice(right),
                into: slice(into),
            },
            other => panic!("{other:?} is not expected in the library"),
        };
        script.steps.push(step);
    }
    script
}
