//! Messages with no other end, and requests that are never awaited.

use quadrille_schedule::text::counted;
use quadrille_schedule::{Action, OpRef, Program, Rank, Schedule};

use crate::finding::Findings;
use crate::scan::{on_each_rank, once_per_place, ops_of};
use crate::{Finding, Kind, words};

pub(super) fn check(schedule: &Schedule, findings: &mut Findings<'_>) {
    let matching = schedule.matching();
    let unmatched = on_each_rank(schedule, |rank, program| {
        let without_partner = ops_of(rank, program).filter_map(|(at, action)| match action {
            Action::Send { peer, .. } | Action::Recv { peer, .. } => {
                (matching.partner(at).is_none() && !schedule.program(peer).is_cut_short())
                    .then_some((at, peer))
            }
            _ => None,
        });
        once_per_place(schedule, without_partner, |&(at, _)| at)
    });
    for (at, peer) in unmatched {
        let sort = if matches!(schedule.op(at).action, Action::Send { .. }) {
            "unreceived"
        } else {
            "unsent"
        };
        findings.add(sort, &[at], [at.rank, peer], || {
            describe_unmatched(schedule, at)
        });
    }
    for at in on_each_rank(schedule, |rank, program| unawaited(schedule, rank, program)) {
        findings.add("unawaited", &[at], [at.rank], || {
            let message = format!(
                "rank {} never waits for its {}",
                at.rank,
                words::operation(schedule, at)
            );
            Finding::new(Kind::Unmatched, message)
                .label(
                    schedule,
                    at,
                    "this request may still be running when the rank returns",
                )
                .help("pass the request to `wait`")
        });
    }
}

fn unawaited(schedule: &Schedule, rank: Rank, program: &Program) -> Vec<OpRef> {
    // No request is awaited twice, so counting is enough to see that all is well.
    let open = program
        .ops()
        .iter()
        .fold(0_i64, |open, op| match op.action {
            Action::Wait { count, .. } => open - i64::from(count),
            action => open + i64::from(action.is_request()),
        });
    if open == 0 || program.is_cut_short() {
        return Vec::new();
    }
    let mut pending: Vec<bool> = program
        .ops()
        .iter()
        .map(|op| op.action.is_request())
        .collect();
    for op in program.ops() {
        if let Action::Wait { first, count } = op.action {
            pending[first as usize..][..count as usize].fill(false);
        }
    }
    once_per_place(
        schedule,
        ops_of(rank, program)
            .map(|(at, _)| at)
            .filter(|at| pending[at.index as usize]),
        |&at| at,
    )
}

fn describe_unmatched(schedule: &Schedule, at: OpRef) -> Finding {
    let (sender, receiver, comm_id) = match schedule.op(at).action {
        Action::Send { peer, comm_id, .. } => (at.rank, peer, comm_id),
        Action::Recv { peer, comm_id, .. } => (peer, at.rank, comm_id),
        _ => unreachable!("only messages are matched"),
    };
    let ends = |rank: Rank, is_end: &dyn Fn(Action) -> bool| -> Vec<OpRef> {
        ops_of(rank, schedule.program(rank))
            .filter(|&(_, action)| is_end(action))
            .map(|(at, _)| at)
            .collect()
    };
    let sends = ends(
        sender,
        &|action| matches!(action, Action::Send { peer, comm_id: on, .. } if (peer, on) == (receiver, comm_id)),
    );
    let receives = ends(
        receiver,
        &|action| matches!(action, Action::Recv { peer, comm_id: on, .. } if (peer, on) == (sender, comm_id)),
    );
    let message = format!(
        "rank {sender} sends {} to rank {receiver}, which receives {}",
        counted(sends.len(), "message"),
        receives.len()
    );
    let (verdict, last_other) = match sends.len() > receives.len() {
        true => ("is never received", receives.last()),
        false => ("gets no message", sends.last()),
    };
    let name = |at| words::operation(schedule, at);
    let text = format!("rank {}'s {} {verdict}", at.rank, name(at));
    let mut finding = Finding::new(Kind::Unmatched, message).label(schedule, at, text);
    if let Some(&other) = last_other {
        let text = format!("rank {}'s last {}", other.rank, name(other));
        finding = finding.label(schedule, other, text);
    }
    if let Some(name) = schedule.communicator(comm_id).channel() {
        finding = finding.note(format!("this is on channel {name}"));
    } else if !schedule.communicator(comm_id).is_world() {
        finding = finding.note(format!(
            "this is on {}",
            words::group(schedule.communicator(comm_id))
        ));
    }
    finding.help("both ranks must agree on the peer, the group and the number of messages, empty ones included")
}
