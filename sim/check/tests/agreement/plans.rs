//! Runs what an executor would run: the ranks' plans, each in a placement of its own.

use itertools::Itertools;
use quadrille_check::{Kind, verify};
use quadrille_schedule::{
    Binding, Collective, Placement, Plan, Rank, Region, Schedule, Step, TransferKind,
};
use rand::Rng;
use rand::rngs::StdRng;

use crate::compare::observe;
use crate::explorer::{Contract, ELEMENT_BYTES, Instruction, Machine, Queue, sample};
use crate::random;
use crate::statistics::{Failure, Statistics, require};

/// The plans of an accepted schedule must keep its contract with no buffering and no write to an input.
pub fn run(
    schedule: &Schedule,
    rng: &mut StdRng,
    statistics: &mut Statistics,
) -> Result<(), Failure> {
    let verified = verify(schedule)
        .map_err(|report| Failure("accepted, but not verified".to_owned(), report.to_string()))?;
    let (case, spec) = (schedule.case(), schedule.spec());
    for _ in 0..2 {
        let counts = random::counts(case, rng);
        let placement = |_| match case.collective.has_in_place_form() && rng.random() {
            true => Placement::InPlace,
            false => Placement::OutOfPlace,
        };
        let placements = (0..case.ranks()).map(placement).collect_vec();
        let plan = |(&placement, rank)| {
            verified.plan(&Binding {
                rank: Rank(rank),
                counts: counts.clone(),
                element_bytes: ELEMENT_BYTES,
                placement,
            })
        };
        let plans: Result<Vec<Plan>, _> = placements.iter().zip(0..).map(plan).collect();
        let plans =
            plans.map_err(|error| Failure("no plan".to_owned(), format!("{error} at {counts}")))?;
        let mut machine = Machine::new(Contract::new(case, &counts), &placements);
        machine.commutative = spec.commutative;
        add_lanes(&mut machine, &plans)?;
        let mut found = match case.collective {
            Collective::Barrier => observe(&machine, rng, statistics),
            _ => sample(&machine, None, rng),
        };
        found.retain(|&kind| {
            kind != Kind::RankDependentOrder
                || !(spec.allows.rank_dependent_order || spec.is_imported())
        });
        require!(
            found.is_empty(),
            "a wrong plan",
            "{found:?} at {counts}, {placements:?}"
        );
        require!(
            machine.finishes_in_rounds(),
            "plans that form no rounds",
            "at {counts}"
        );
        statistics.note("plans run");
    }
    Ok(())
}

/// A communicator: the number and colour of each split that leads to it.
type Path = Vec<(usize, Option<i32>)>;

fn add_lanes(machine: &mut Machine, plans: &[Plan]) -> Result<(), Failure> {
    let paths = plans.iter().map(paths).collect_vec();
    let communicators = paths.iter().flatten().unique().collect_vec();
    for (rank, plan) in plans.iter().enumerate() {
        for path in &paths[rank][1..] {
            let (parent, turn) = (&path[..path.len() - 1], path[path.len() - 1].0);
            let mut fingerprints = members(plans, &paths, parent).into_iter().map(|member| {
                let is_same = |other: &Path| {
                    other
                        .split_last()
                        .is_some_and(|(last, rest)| (last.0, rest) == (turn, parent))
                };
                paths[member]
                    .iter()
                    .position(is_same)
                    .map(|number| plans[member].splits[number - 1].fingerprint)
            });
            require!(
                fingerprints.all_equal(),
                "plans that split differently",
                "{path:?}"
            );
        }
        let buffers = [
            machine.inputs[rank].clone(),
            machine.outputs[rank].clone(),
            machine.allocate(plan.scratch_len),
        ];
        require!(
            [plan.input_len, plan.output_len] == [buffers[0].len(), buffers[1].len()],
            "a plan's lengths",
            "rank {rank}"
        );
        let cells = |region: Region| {
            let buffer = &buffers[region.memory as usize];
            assert!(
                region.start + region.len <= buffer.len(),
                "{region:?} is out of bounds"
            );
            buffer.start + region.start..buffer.start + region.start + region.len
        };
        let mut code = vec![Instruction::After(Vec::new())];
        for step in &plan.steps {
            match *step {
                Step::Copy { from, into } => code.push(Instruction::Copy {
                    from: cells(from),
                    into: cells(into),
                }),
                Step::Reduce { left, right, into } => code.push(Instruction::Reduce {
                    left: cells(left),
                    right: cells(right),
                    into: cells(into),
                }),
                Step::Round {
                    communicator,
                    ref transfers,
                } => {
                    let path = &paths[rank][communicator];
                    let comm_id = communicators.iter().position(|&it| it == path).unwrap();
                    let members = members(plans, &paths, path);
                    let queue = |from, to| Queue { comm_id, from, to };
                    for transfer in transfers {
                        let peer = transfer.peer.index();
                        let is_named = peer != rank
                            && members.get(transfer.peer_in_communicator as usize) == Some(&peer);
                        require!(is_named, "a plan's peer", "{transfer:?} in {members:?}");
                        let (inward, outward) = (queue(peer, rank), queue(rank, peer));
                        code.push(match transfer.kind {
                            TransferKind::Send(data) => Instruction::Send {
                                queue: outward,
                                data: cells(data),
                                buffered: false,
                            },
                            TransferKind::Recv(into) => Instruction::Recv {
                                queue: inward,
                                into: cells(into),
                                with: None,
                            },
                            TransferKind::RecvReduce {
                                into,
                                with,
                                incoming,
                            } => Instruction::Recv {
                                queue: inward,
                                into: cells(into),
                                with: Some((cells(with), incoming)),
                            },
                        });
                    }
                    code.push(Instruction::Wait(code.len() - transfers.len()..code.len()));
                }
            }
        }
        machine.add_lanes(rank, vec![code]);
    }
    Ok(())
}

fn paths(plan: &Plan) -> Vec<Path> {
    let mut paths = vec![Path::new()];
    for (index, split) in plan.splits.iter().enumerate() {
        let turn = plan.splits[..index]
            .iter()
            .filter(|earlier| earlier.parent == split.parent)
            .count();
        paths.push([&paths[split.parent][..], &[(turn, split.color)]].concat());
    }
    paths
}

/// A communicator's ranks, in the order that `ncclCommSplit` gives them.
fn members(plans: &[Plan], paths: &[Vec<Path>], path: &[(usize, Option<i32>)]) -> Vec<usize> {
    let Some((_, parent)) = path.split_last() else {
        return (0..plans.len()).collect();
    };
    let key = |&rank: &usize| {
        paths[rank]
            .iter()
            .position(|other| other == path)
            .map(|number| plans[rank].splits[number - 1].key)
    };
    members(plans, paths, parent)
        .into_iter()
        .filter(|rank| key(rank).is_some())
        .sorted_by_key(key)
        .collect()
}
