//! Reading plans, and making those that no schedule describes.

use quadrille_schedule::{Plan, Rank, Region, Step, Transfer, TransferKind};

/// The communicator and the transfers of each round.
pub(crate) fn rounds(plan: &Plan) -> impl Iterator<Item = (usize, &[Transfer])> {
    plan.steps.iter().filter_map(|step| match step {
        Step::Round {
            communicator,
            transfers,
        } => Some((*communicator, &transfers[..])),
        _ => None,
    })
}

#[inline]
pub(crate) fn is_send(transfer: &Transfer) -> bool {
    matches!(transfer.kind, TransferKind::Send(_))
}

/// What is sent or where the result goes, and what a received message is reduced with.
#[inline]
pub(crate) fn operands(transfer: &Transfer) -> (Region, Option<Region>) {
    match transfer.kind {
        TransferKind::Send(data) | TransferKind::Recv(data) => (data, None),
        TransferKind::RecvReduce { into, with, .. } => (into, Some(with)),
    }
}

/// A round on the caller's own communicator.
pub(crate) fn simple_round(ends: impl IntoIterator<Item = (Rank, TransferKind)>) -> Step {
    let transfer = |(peer, kind): (Rank, _)| Transfer {
        peer,
        peer_in_communicator: peer.0,
        kind,
    };
    Step::Round {
        communicator: 0,
        transfers: ends.into_iter().map(transfer).collect(),
    }
}

/// A plan that was not made from a schedule, and so has no scratch memory and no splits.
pub(crate) fn simple_plan(steps: Vec<Step>, input_len: usize, output_len: usize) -> Plan {
    Plan {
        steps,
        splits: Vec::new(),
        input_len,
        output_len,
        scratch_len: 0,
        overlap: None,
    }
}
