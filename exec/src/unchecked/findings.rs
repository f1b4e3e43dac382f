//! What a run saw, as findings.

use std::time::Duration;

use itertools::Itertools;
use quadrille_check::{Finding, Kind, Label, Report, rank_list};
use quadrille_schedule::{Action, CollectiveOp, Members, Rank, Rejection};

use super::frame::RunningOp;

/// Further places are counted, and not shown.
const LABELS_MAX: usize = 16;

/// The faults with like ones folded, and then the ranks that were left waiting.
pub(super) fn report(
    mut faults: Vec<Finding>,
    waits: &[RunningOp],
    finished: Vec<Rank>,
    deadline: Duration,
) -> Report {
    let mut report = Report::default();
    faults.sort_by(|a, b| (&a.ranks, &a.message).cmp(&(&b.ranks, &b.message)));
    for fault in faults {
        match (report.findings.iter_mut()).find(|known| known.is_like(&fault)) {
            Some(known) => {
                known.ranks = sorted(known.ranks.drain(..).chain(fault.ranks));
                known.notes = vec![format!("seen on {}", rank_list(known.ranks.clone()))];
            }
            None => report.findings.push(fault),
        }
    }
    let failed = sorted(report.findings.iter().flat_map(|it| it.ranks.clone()));
    let others = (waits.iter()).filter(|place| failed.binary_search(&place.rank()).is_err());
    let mut waits: Vec<_> = others.map(|place| (place, waiting(place))).collect();
    waits.sort_by_key(|(place, text)| (place.rank(), place.at, text.clone()));
    if waits.is_empty() {
        return report;
    }
    let ranks = rank_list(sorted(waits.iter().map(|(place, _)| place.rank())));
    let message = match report.findings.is_empty() {
        true => format!("{ranks} still waited at the deadline of {deadline:?}"),
        false => format!("that left {ranks} waiting"),
    };
    let mut hang = at_places(Kind::Deadlock, message, waits);
    if !finished.is_empty() {
        hang.notes.push(format!("{} finished", rank_list(finished)));
    }
    report.findings.push(hang);
    report
}

/// What a rank waits for: in words that like ranks share, and then whatever is its own.
fn waiting(place: &RunningOp) -> (String, String) {
    let RunningOp { frame, at } = place;
    let world = |peer: Rank| frame.world_ranks[peer.index()];
    let schedule = &frame.schedule;
    let (what, detail) = match (schedule.op(*at).action, schedule.collective_op(*at)) {
        (Action::Send { peer, .. }, _) => ("to send", format!("to rank {}", world(peer))),
        (Action::Recv { peer, .. }, _) => ("to receive", format!("from rank {}", world(peer))),
        (Action::AwaitRoom { peer, .. }, _) => {
            ("for room to send", format!("to rank {}", world(peer)))
        }
        (_, Some(join)) => {
            let detail = match absent_ranks(place) {
                absent if absent.is_empty() => "after all have come".to_owned(),
                absent => format!("for {}", rank_list(absent)),
            };
            return (format!("waiting in {}", name(join)), detail);
        }
        _ => ("for another thread block", String::new()),
    };
    (format!("waiting {what}"), detail)
}

/// The members that have not come to the collective that `place` waits in, as outermost ranks.
fn absent_ranks(RunningOp { frame, at }: &RunningOp) -> Vec<Rank> {
    let arrivals = frame.arrivals.lock().unwrap();
    let id = frame.schedule.instance_at(*at);
    let Some((id, present)) = id.and_then(|id| Some((id, arrivals.get(&id)?))) else {
        return Vec::new();
    };
    let members = frame.schedule.instances()[id.index()].group.members();
    let absent = (0..)
        .zip(members.iter())
        .filter(|it| !present.contains_key(&it.0));
    sorted(absent.map(|(_, rank)| frame.world_ranks[rank.index()]))
}

pub(super) fn name(join: &CollectiveOp) -> &'static str {
    match join {
        CollectiveOp::Call(call) => call.collective.name(),
        CollectiveOp::Split { .. } => "split",
        CollectiveOp::Create(_) => "communicator creation",
    }
}

/// One label for the ranks that stand at one line and share the first part of their text.
fn at_places(kind: Kind, message: String, places: Vec<(&RunningOp, (String, String))>) -> Finding {
    let mut finding = Finding::new(kind, message);
    finding.ranks = sorted(places.iter().map(|(place, _)| place.rank()));
    let (mut classes, mut unshown) = (Vec::<(_, String, Vec<(Rank, String)>)>::new(), 0);
    for (place, (shared, own)) in places {
        let (location, member) = (place.frame.schedule.location(place.at), (place.rank(), own));
        match (classes.iter()).position(|class| class.1 == shared && class.0 == location) {
            Some(index) => classes[index].2.push(member),
            None if classes.len() < LABELS_MAX => classes.push((location, shared, vec![member])),
            None => unshown += 1,
        }
    }
    for (location, shared, members) in classes {
        let ranks = rank_list(sorted(members.iter().map(|member| member.0)));
        let (first, own) = &members[0];
        let text = match members.iter().all(|member| member.1 == *own) {
            true => format!("{ranks}: {shared} {own}").trim_end().to_owned(),
            false => format!("{ranks}: {shared} (rank {first} {own})"),
        };
        match location {
            Some(location) => finding.labels.push(Label { location, text }),
            None => finding.notes.push(text),
        }
    }
    (finding.notes).extend((unshown > 0).then(|| format!("{unshown} more are not shown")));
    finding
}

fn at_place(kind: Kind, place: &RunningOp, what: &str) -> Finding {
    let message = format!("rank {} {what}", place.rank());
    at_places(kind, message, vec![(place, ("here".into(), String::new()))])
}

/// `views` says what each member passed, where that can be said.
pub(super) fn disagreement(
    kind: Kind,
    what: &str,
    places: &[RunningOp],
    views: Vec<Option<String>>,
) -> Finding {
    let ranks = rank_list(sorted(places.iter().map(RunningOp::rank)));
    let seen = (places.iter().zip(views))
        .filter_map(|(place, view)| Some((place, (view?, String::new()))));
    let message = format!("{ranks} met with different {what}");
    at_places(kind, message, seen.collect())
}

pub(super) fn refused(places: &[RunningOp], why: &str) -> Finding {
    let calls = (places.iter()).map(|place| (place, ("called here".into(), String::new())));
    let message = format!("no algorithm can serve a call: {why}");
    at_places(Kind::Selection, message, calls.collect())
}

/// The sender and the receiver of some data, with their lengths.
pub(super) fn unequal_ends(ends: &[(RunningOp, usize); 2]) -> Finding {
    let [(sender, given), (receiver, taken)] = ends;
    let (from, to) = (sender.rank(), receiver.rank());
    let message = format!("rank {from} gave {given} element(s) where rank {to} expected {taken}");
    let lens =
        (ends.iter()).map(|(place, len)| (place, (format!("{len} element(s)"), String::new())));
    at_places(Kind::SizeMismatch, message, lens.collect())
}

pub(super) fn unequal_operands(place: &RunningOp, [from, into]: [usize; 2]) -> Finding {
    let what = format!("put {from} element(s) into a slice of {into}");
    at_place(Kind::SizeMismatch, place, &what)
}

pub(super) fn unmatched(place: &RunningOp, what: &str) -> Finding {
    at_place(Kind::Unmatched, place, what)
}

pub(super) fn unexpected(place: &RunningOp, wrong: usize, contributors: &Members) -> Finding {
    let what =
        format!("held {wrong} element(s) that are not the sum over the ranks {contributors}");
    at_place(Kind::WrongResult, place, &what)
}

pub(super) fn early_exit(early: Vec<Rank>, late: Rank) -> Finding {
    let left = rank_list(early.clone());
    let message = format!("{left} left the barrier before rank {late} entered it");
    let mut finding = Finding::new(Kind::WrongResult, message);
    finding.ranks = sorted(early.into_iter().chain([late]));
    finding
}

pub(super) fn changed_input(rank: Rank) -> Finding {
    let mut finding = Finding::new(Kind::WritesInput, "the caller's input was changed");
    finding.notes.push(format!("seen on rank {rank}"));
    finding.ranks.push(rank);
    finding
}

pub(super) fn invalid(place: &RunningOp) -> Finding {
    use Rejection::*;
    let (kind, what) = match place.frame.schedule.program(place.at.rank).rejection() {
        Some(Peer { peer: rank, size } | Root { root: rank, size }) => {
            (Kind::InvalidPeer, format!("rank {rank} of {size}"))
        }
        Some(NoPeer) | None => (Kind::InvalidPeer, "no peer".into()),
        Some(Range {
            start,
            end,
            len,
            unit,
        }) => (Kind::OutOfBounds, format!("{unit} {start}..{end} of {len}")),
        Some(ChunkCount { count }) => (Kind::OutOfBounds, format!("{count} chunks")),
        Some(MissingBuffer { buffer, .. }) => (Kind::OutOfBounds, format!("no {buffer}")),
        Some(Color(color)) => (Kind::InvalidColor, format!("the colour {color}")),
        Some(Key(key)) => (Kind::InvalidColor, format!("the key {key}")),
        Some(NullGroup) => (Kind::WrongGroup, "a null group".into()),
        Some(ForeignGroup { members }) => (Kind::WrongGroup, format!("the group {members}")),
        Some(DuplicateMember { rank }) => (Kind::WrongGroup, format!("rank {rank} twice")),
        Some(UnintendedGroup { intended, actual }) => (
            Kind::WrongGroup,
            format!("the group {actual} for {intended}"),
        ),
    };
    let what = format!("failed on an invalid argument: {what}");
    at_place(kind, place, &what)
}

fn sorted(ranks: impl Iterator<Item = Rank>) -> Vec<Rank> {
    ranks.sorted_unstable().dedup().collect()
}
