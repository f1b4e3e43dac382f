//! Holds every library algorithm to the cost that it declares.

use quadrille_algos::Library;
use quadrille_schedule::{
    Action, Buffer, BuildError, Case, Catalog, Choice, Collective, Draft, Layout, OpRef, Param,
    Rank, Schedule, Selected, instantiate,
};
use starlark::environment::{Globals, Module};
use starlark::eval::Evaluator;
use starlark::syntax::{AstModule, Dialect};

use crate::library::choices;

/// Divisible by every number of chunks below.
const COUNT: u64 = 1024 * 81;

#[test]
fn every_algorithm_costs_what_it_declares() {
    let catalog = LogarithmicCalls(Library::new());
    let mut wrong = Vec::new();
    for name in Library::names() {
        let description = catalog.0.describe(&name).unwrap();
        let Some(cost) = &description.cost else {
            panic!("{name} declares no cost")
        };
        for choice in choices(&description) {
            let is_ternary = choice.params.get("radix") == Some(&Param::Int(3));
            for (nodes, per_node) in if is_ternary {
                [(3, 3), (9, 3)]
            } else {
                [(4, 4), (8, 8)]
            } {
                let case = Case::new(
                    description.implements.even(),
                    Layout::blocks(nodes * per_node, per_node).unwrap(),
                );
                let measured = measure(&instantiate(&catalog, &choice, &case).unwrap(), &|_| {
                    Some(COUNT)
                });
                let bytes = measured.traffic.iter().flatten().max().copied().unwrap();
                let n = [Buffer::INPUT, Buffer::OUTPUT].map(|buffer| {
                    case.shape(Rank(0), buffer)
                        .elements(&|_| Some(COUNT))
                        .unwrap()
                });
                let mut symbols = format!(
                    "m, q, p, n = {nodes}, {per_node}, {}, {}\n",
                    case.ranks(),
                    n[0].max(n[1])
                );
                for (name, value) in &choice.params {
                    symbols += &format!("{name} = {value}\n");
                }
                let declared = (
                    evaluate(&symbols, &cost.steps),
                    evaluate(&symbols, &cost.bytes),
                );
                if declared != (measured.steps, bytes) {
                    wrong.push(format!(
                        "{choice} on {}: declared {declared:?}, measured ({}, {bytes})",
                        case.ranks(),
                        measured.steps
                    ));
                }
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

/// The library, with the sub-collectives that the formulas assume.
struct LogarithmicCalls(Library);

impl Catalog for LogarithmicCalls {
    fn draft(&self, choice: &Choice, case: &Case) -> Result<Draft, BuildError> {
        self.0.draft(choice, case)
    }

    fn select(&self, case: &Case, _commutative: bool) -> Result<Vec<Selected>, BuildError> {
        let name = match case.collective.even() {
            Collective::Allreduce => "rabenseifner",
            Collective::ReduceScatter => "recursive_halving",
            Collective::Allgather => "bruck",
            Collective::Alltoall => "pairwise",
            Collective::Scan | Collective::Exscan => "recursive_doubling",
            Collective::Barrier => "dissemination",
            _ => "binomial",
        };
        Ok(vec![Selected {
            bytes_min: 0,
            choice: Choice::named(format!("{}/{name}", case.collective)),
        }])
    }
}

fn evaluate(symbols: &str, formula: &str) -> u64 {
    let log = "def log(x, base):\n    return 0 if x <= 1 else 1 + log(x / base, base)\n";
    let ast = AstModule::parse(
        "cost",
        format!("{log}{symbols}int({formula} + 0.5)"),
        &Dialect::Standard,
    )
    .unwrap();
    Module::with_temp_heap(|module| {
        Evaluator::new(&module)
            .eval_module(ast, &Globals::standard())
            .unwrap()
            .to_str()
            .parse()
            .unwrap()
    })
}

struct Measured {
    steps: u64,
    /// The elements that each rank sends, and receives.
    traffic: Vec<[u64; 2]>,
}

/// Runs the schedule with a clock that a message advances by one step once both ends are posted.
fn measure(schedule: &Schedule, counts: &dyn Fn(u64) -> Option<u64>) -> Measured {
    let ranks = schedule.programs().len();
    let elements = |rank, slice| schedule.shape(rank, slice).elements(&counts).unwrap();
    let calls: Vec<Option<Measured>> = (schedule.instances().iter())
        .map(|instance| {
            let (_, first) = instance.participants[0];
            let callee = schedule.callee_at(first)?;
            let count = |index| {
                schedule
                    .count_slice(instance, index)
                    .map(|(rank, slice)| elements(rank, slice))
            };
            Some(measure(&callee.alternatives[0].schedule, &count))
        })
        .collect();

    // When each operation that a rank has reached was posted.
    let mut posted: Vec<Vec<u64>> = vec![Vec::new(); ranks];
    let finish = |posted: &[Vec<u64>], at: OpRef| {
        let time = |at: OpRef| posted[at.rank.index()].get(at.index as usize).copied();
        let Some(instance) = schedule.instance_at(at).map(|id| id.index()) else {
            return Some(time(at)?.max(time(schedule.other_end(at)?)?) + 1);
        };
        let mut participants = schedule.instances()[instance].ops();
        let start = participants.try_fold(0, |latest, at| Some(time(at)?.max(latest)))?;
        Some(start + calls[instance].as_ref().map_or(0, |call| call.steps))
    };
    let (mut clocks, mut traffic) = (vec![0; ranks], vec![[0; 2]; ranks]);
    let mut moved = true;
    while std::mem::take(&mut moved) {
        for rank in (0..ranks as u32).map(Rank) {
            let (clock, [sent, received]) = (&mut clocks[rank.index()], &mut traffic[rank.index()]);
            while let Some(op) = schedule.program(rank).ops().get(posted[rank.index()].len()) {
                match op.action {
                    Action::Send { data, .. } => *sent += elements(rank, schedule.slice(data)),
                    Action::Recv { into, .. } => *received += elements(rank, schedule.slice(into)),
                    Action::Collective(coll) => {
                        let (instance, member) = schedule.instance_of(rank, coll);
                        let [out, back] = calls[instance.index()]
                            .as_ref()
                            .map_or([0; 2], |call| call.traffic[member as usize]);
                        (*sent, *received) = (*sent + out, *received + back);
                    }
                    Action::Wait { first, count } => {
                        let mut finishes = (first..first + count)
                            .map(|index| finish(&posted, OpRef { rank, index }));
                        let Some(latest) =
                            finishes.try_fold(*clock, |latest, time| Some(time?.max(latest)))
                        else {
                            break;
                        };
                        *clock = latest;
                    }
                    _ => {}
                }
                posted[rank.index()].push(*clock);
                moved = true;
            }
        }
    }
    assert_eq!(
        posted.iter().map(Vec::len).sum::<usize>(),
        schedule.op_count(),
        "it hangs"
    );
    Measured {
        steps: clocks.into_iter().max().unwrap(),
        traffic,
    }
}
