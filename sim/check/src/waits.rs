//! The whole wait-for graph of a schedule that hangs, for callers that look for its cause themselves.

use indexmap::IndexMap;
use itertools::Itertools;
use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use quadrille_schedule::{Action, InstanceId, OpRef, Rank, Schedule};

use crate::interpreter::{Buffering, interpret};

/// Where the ranks of a schedule stand once none can move.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    /// What the blocked ranks wait in.
    pub stalls: Vec<StalledOp>,
    /// The sets of stalls that wait for each other, as indices.
    pub cycles: Vec<Vec<usize>>,
}

/// A collective instance or a message that ranks wait in.
#[derive(Clone, Debug)]
pub struct StalledOp {
    /// The requests of those that wait, in order.
    pub requests: Vec<OpRef>,
    /// The ranks that have not come, in order. None if all have, and the waiters halt all the same.
    pub awaited: Vec<Rank>,
}

/// Runs a schedule with one lane to a rank, under rendezvous, and says who waits for whom.
pub fn waits(schedule: &Schedule) -> Waits {
    let blocked = interpret(schedule, Buffering::Rendezvous, &mut ());
    let mut stands = vec![u32::MAX; schedule.programs().len()];
    for lane in &blocked {
        stands[lane.stands_at.rank.index()] = lane.stands_at.index;
    }
    let mut stalls: IndexMap<Result<InstanceId, OpRef>, StalledOp> = IndexMap::new();
    for lane in &blocked {
        let OpRef { rank, index } = lane.stands_at;
        let has_halted = schedule.op(lane.stands_at).action == Action::After(None);
        let index = index.saturating_sub(has_halted.into());
        let Action::Wait { first, count } = schedule.op(OpRef { rank, index }).action else {
            continue;
        };
        for request in (first..first + count).map(|index| OpRef { rank, index }) {
            let key = schedule.instance_at(request).ok_or(request);
            let stall = stalls.entry(key).or_insert_with(|| StalledOp {
                requests: Vec::new(),
                awaited: late_ranks(schedule, request, &stands),
            });
            if has_halted || !stall.awaited.is_empty() {
                stall.requests.push(request);
            }
        }
    }
    let stalls = stalls
        .into_values()
        .filter(|stall| !stall.requests.is_empty())
        .collect_vec();
    let cycles = cycles(&stalls);
    Waits { stalls, cycles }
}

fn late_ranks(schedule: &Schedule, request: OpRef, stands: &[u32]) -> Vec<Rank> {
    let is_posted = |at: OpRef| at.index < stands[at.rank.index()];
    match (schedule.op(request).action, schedule.instance_at(request)) {
        (_, Some(id)) => {
            let instance = &schedule.instances()[id.index()];
            let held_up = instance.ops().filter(|&at| !is_posted(at));
            let held_up = held_up.map(|at| at.rank);
            held_up.chain(instance.absent_ranks()).sorted().collect()
        }
        (Action::Send { peer, .. } | Action::Recv { peer, .. }, _) => {
            let partner = schedule.matching().partner(request);
            let has_come = partner.is_some_and(|index| is_posted(OpRef { rank: peer, index }));
            Vec::from_iter((!has_come).then_some(peer))
        }
        _ => Vec::new(),
    }
}

/// Stalls are the first nodes and ranks the rest, so a collective instance costs its members and not their square.
fn cycles(stalls: &[StalledOp]) -> Vec<Vec<usize>> {
    let node = |rank: Rank| stalls.len() as u32 + rank.0;
    let edges = stalls.iter().zip(0..).flat_map(|(stall, index)| {
        let into = stall.requests.iter().map(move |at| (node(at.rank), index));
        into.chain(stall.awaited.iter().map(move |&rank| (index, node(rank))))
    });
    let components = kosaraju_scc(&DiGraph::<(), ()>::from_edges(edges));
    let cycles = components
        .into_iter()
        .filter(|component| component.len() > 1)
        .map(|component| {
            let nodes = component.into_iter().map(|node| node.index());
            nodes
                .filter(|&node| node < stalls.len())
                .sorted()
                .collect_vec()
        });
    cycles.sorted().collect()
}
