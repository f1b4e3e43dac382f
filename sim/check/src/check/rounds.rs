//! The rule that makes NCCL's groups safe: they must fit one global order of rounds.
//!
//! A group is the requests that a rank posts in a row. Groups joined by a message or a collective instance are
//! one round. No rank may have two groups in one round, and rounds must not wait for each other.

use petgraph::algo::kosaraju_scc;
use petgraph::graph::DiGraph;
use petgraph::unionfind::UnionFind;
use quadrille_schedule::{Action, OpRef, Rank, Schedule};

use crate::scan::{all_ops, ops_of};

/// Where each group of each rank starts, in order.
fn group_starts(schedule: &Schedule) -> Vec<OpRef> {
    let (mut starts, mut in_batch) = (Vec::new(), false);
    for (at, action) in all_ops(schedule) {
        let is_message = matches!(action, Action::Send { .. } | Action::Recv { .. });
        let continues = in_batch && is_message && at.index > 0;
        starts.extend((action.is_request() && !continues).then_some(at));
        in_batch = is_message;
    }
    starts
}

/// Groups that cannot be put in rounds, in order; none if the schedule keeps the rule.
pub(crate) fn groups_in_cycle(schedule: &Schedule) -> Vec<OpRef> {
    let starts = group_starts(schedule);
    let group_of = |at| starts.partition_point(|&start| start <= at) - 1;
    let mut rounds = UnionFind::<usize>::new(starts.len());
    for (at, action) in all_ops(schedule) {
        if let (Action::Send { .. }, Some(receive)) = (action, schedule.other_end(at)) {
            rounds.union(group_of(at), group_of(receive));
        }
    }
    for instance in schedule.instances() {
        let first = group_of(instance.participants[0].1);
        for at in instance.ops() {
            rounds.union(first, group_of(at));
        }
    }
    let round_of = rounds.into_labeling();
    let successive =
        (1..starts.len()).filter(|&group| starts[group - 1].rank == starts[group].rank);
    let order = DiGraph::<(), (), u32>::from_edges(
        successive.map(|group| (round_of[group - 1] as u32, round_of[group] as u32)),
    );
    let is_cycle = |rounds: &Vec<_>| rounds.len() > 1 || order.contains_edge(rounds[0], rounds[0]);
    let cycle = kosaraju_scc(&order)
        .into_iter()
        .rfind(is_cycle)
        .unwrap_or_default();
    let in_cycle: rustc_hash::FxHashSet<usize> = cycle.iter().map(|round| round.index()).collect();
    let groups = starts.into_iter().zip(round_of);
    groups
        .filter_map(|(start, round)| in_cycle.contains(&round).then_some(start))
        .collect()
}

/// The first operation of a lowered schedule that is not in the form that executors rely on: one
/// lane, and each group on one communicator, to other ranks, and awaited as a whole at once.
pub(crate) fn first_malformed(schedule: &Schedule) -> Option<OpRef> {
    let mut ranks = schedule.programs().iter().zip((0..).map(Rank));
    ranks.find_map(|(program, rank)| {
        let mut open: Option<(u32, Option<_>)> = None;
        let mut fits = |at: OpRef, action| match (action, open) {
            (Action::Send { comm_id, peer, .. } | Action::Recv { comm_id, peer, .. }, _) => {
                peer != rank && open.get_or_insert((at.index, Some(comm_id))).1 == Some(comm_id)
            }
            (Action::Collective(_), None) => open.replace((at.index, None)).is_none(),
            (Action::Wait { first, count }, Some((start, _))) => {
                open.take().is_some() && first == start && first + count == at.index
            }
            (Action::Copy { .. } | Action::Reduce { .. }, None) => program.lane_count() == 1,
            _ => false,
        };
        ops_of(rank, program)
            .find(|&(at, action)| !fits(at, action))
            .map(|(at, _)| at)
    })
}
