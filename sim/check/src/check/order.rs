//! Whether a program keeps the order that its runtime needs across communicators.

use itertools::Itertools;
use quadrille_schedule::Schedule;

use super::rounds;
use crate::{Finding, Kind, Report, Witness, rank_list, words};

/// Whose rules of order a program must keep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    /// Requests make progress independently, as they also do in Quadrille's executor.
    Mpi,
    /// A GPU runs one collective, or one group of sends and receives, at a time, in the order in
    /// which they were issued, even if they are on different communicators and none is awaited yet.
    Nccl,
}

/// The further faults that a schedule which passes [`check`](crate::check) has under `runtime`.
pub fn check_order(schedule: &Schedule, runtime: Runtime) -> Report {
    const SHOWN: usize = 6;
    let cycle = match runtime {
        Runtime::Nccl => rounds::groups_in_cycle(schedule),
        Runtime::Mpi => Vec::new(),
    };
    if cycle.is_empty() {
        return Report::default();
    }
    let ranks = cycle.iter().map(|at| at.rank).dedup().collect_vec();
    let message = format!(
        "under NCCL's rules, {} issue their operations in orders that contradict each other",
        rank_list(ranks.clone())
    );
    let mut finding = Finding {
        ranks,
        witness: Some(Witness::new(schedule, cycle.clone(), false)),
        ..Finding::new(Kind::Deadlock, message)
    };
    let turns = cycle
        .chunk_by(|a, b| a.rank == b.rank)
        .flat_map(|of_rank| of_rank.iter().zip(1..));
    for (&at, turn) in turns
        .unique_by(|&(&at, turn)| (schedule.op(at).span, turn))
        .take(SHOWN)
    {
        let on = schedule
            .collective_op(at)
            .map(|coll| format!(" of {}", words::group(coll.group())))
            .unwrap_or_default();
        let when = if turn == 1 { "first" } else { "later" };
        let operation = words::operation(schedule, at);
        let text = format!("rank {} issues its {operation}{on} {when}", at.rank);
        finding = finding.label(schedule, at, text);
    }
    let finding = finding
        .note("a GPU runs one collective or one group of messages at a time, even if nothing has been awaited yet")
        .help("issue them in one order on all ranks, and group the two ends of every message alike");
    Report {
        findings: vec![finding],
        ..Report::default()
    }
}
