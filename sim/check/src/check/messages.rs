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
            let request = words::operation(schedule, at);
            let message = format!("rank {} never waits for its {request}", at.rank);
            let text = "this request may still be running when the rank returns";
            Finding::new(Kind::Unmatched, message)
                .label(schedule, at, text)
                .help("pass the request to `wait`")
        });
    }
}

fn unawaited(schedule: &Schedule, rank: Rank, program: &Program) -> Vec<OpRef> {
    // No request is awaited twice, so counting is enough to see that all is well.
    let open = program.actions().fold(0_i64, |open, action| match action {
        Action::Wait { count, .. } => open - i64::from(count),
        action => open + i64::from(action.is_request()),
    });
    if open == 0 || program.is_cut_short() {
        return Vec::new();
    }
    let mut pending: Vec<bool> = program.actions().map(Action::is_request).collect();
    for action in program.actions() {
        if let Action::Wait { first, count } = action {
            pending[first as usize..][..count as usize].fill(false);
        }
    }
    let unawaited = schedule
        .op_refs(rank)
        .filter(|at| pending[at.index as usize]);
    once_per_place(schedule, unawaited, |&at| at)
}

fn describe_unmatched(schedule: &Schedule, at: OpRef) -> Finding {
    let (sender, receiver, comm_id) = match schedule.op(at).action {
        Action::Send { peer, comm_id, .. } => (at.rank, peer, comm_id),
        Action::Recv { peer, comm_id, .. } => (peer, at.rank, comm_id),
        _ => unreachable!("only messages are matched"),
    };
    let connection = |at| match schedule.op(at).action {
        Action::Send { peer, comm_id, .. } => Some((true, peer, comm_id)),
        Action::Recv { peer, comm_id, .. } => Some((false, peer, comm_id)),
        _ => None,
    };
    let ends = |rank, sends, peer| {
        let is_end = |&at: &OpRef| connection(at) == Some((sends, peer, comm_id));
        Vec::from_iter(schedule.op_refs(rank).filter(is_end))
    };
    let (sends, receives) = (ends(sender, true, receiver), ends(receiver, false, sender));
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
    let group = schedule.communicator(comm_id);
    if let Some(name) = group.channel() {
        finding = finding.note(format!("this is on channel {name}"));
    } else if !group.is_world() {
        finding = finding.note(format!("this is on {}", words::group(group)));
    }
    finding.help("both ranks must agree on the peer, the group and the number of messages, empty ones included")
}
