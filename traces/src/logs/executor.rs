//! The errors of our own executor, in its dumps and in logs. Every rank of a job reports the same
//! error, which starts with the rank where it began.

use quadrille_schedule::Rank;
use quadrille_schedule::console::{first, groups, value};

use crate::diagnosis::Kind;
use crate::evidence::EventKind;

/// An error in any words that is marked as ours. `rank` is its writer's global rank.
pub(super) fn peer_failure(text: &str, rank: Option<u32>) -> Option<EventKind> {
    let ours = pattern!(
        r"(?:quadrille\.distributed\.Error|callback: Error|\bquadrille|aborts after): rank (\d+): "
    );
    let origin = first(ours, text).filter(|&origin| rank != Some(origin))?;
    Some(EventKind::PeerFailed {
        origin: Rank(origin),
        is_dead: false,
    })
}

/// The meaning of an error that the executor words itself.
pub(super) fn by_words(text: &str, rank: Option<u32>) -> Option<EventKind> {
    let undecided =
        pattern!(r"\brank \d+: (?:its connection to rank \d+ was cut|waits too, so the ranks)");
    let gave_up = pattern!(r"\bthe call has not ended after \d\S* s, and goes on");
    if undecided.is_match(text) {
        Some(EventKind::CommunicationError)
    } else if gave_up.is_match(text) {
        Some(EventKind::Missed(None))
    } else {
        absence(text, rank).or_else(|| conflict(text))
    }
}

/// The rank whose uncaught exception this error passes on.
pub(crate) fn raiser(text: &str) -> Option<u32> {
    first(pattern!(r"\brank (\d+): raised \w+:(?: |$)"), text)
}

/// Whether a rank printed this as it ended itself, which it does in a call or outside one.
pub(crate) fn is_abort_message(text: &str) -> bool {
    pattern!(r"\brank \d+ aborts after: ").is_match(text)
}

/// Whether the rank that is named ended in good order.
pub(crate) fn is_departure(text: &str) -> bool {
    pattern!(r"\brank \d+: left without making the call that").is_match(text)
}

fn absence(text: &str, rank: Option<u32>) -> Option<EventKind> {
    let absent = pattern!(
        r"\brank (\d+): (?:(died, or is cut off from rank|died while joining)|(does not respond; rank \d+ waited)",
        r"|did not join the job within|does not respond while joining",
        r"|is alive but not in the call; rank \d+ waited|left without making the call that)"
    );
    let found = groups(absent, text)?;
    let origin = Rank(value(&found, 1)?);
    Some(match (found.get(2), found.get(3)) {
        _ if rank == Some(origin.0) => EventKind::Terminated,
        (Some(_), _) => EventKind::PeerFailed {
            origin,
            is_dead: true,
        },
        (_, Some(_)) => EventKind::WaitedFor(vec![origin]),
        _ => EventKind::Missed(Some(origin)),
    })
}

/// Two ranks differ, and the one that is named may be the right one.
fn conflict(text: &str) -> Option<EventKind> {
    let contrast = pattern!(
        r"\brank \d+: has (?:(the call|type|operator|root|count) \S+|version \S+ .*), but rank \d+ has "
    );
    let of_size = pattern!(
        r"\brank \d+: (?:has other counts than|sends a count of \d+ where|receives \d+ \S+ with tag -?\d+ where) rank \d"
    );
    let of_call = pattern!(
        r"\brank \d+: (?:is out of step with|runs another schedule than|makes another call than) rank \d"
    );
    let field = match groups(contrast, text) {
        Some(found) => found.get(1).map_or("version", |it| it.as_str()),
        None if of_size.is_match(text) => "count",
        None if of_call.is_match(text) => "the call",
        None => return None,
    };
    Some(match field {
        "count" => EventKind::SizeConflict,
        "type" => EventKind::CallConflict(Kind::DtypeMismatch),
        "root" => EventKind::CallConflict(Kind::RootMismatch),
        _ => EventKind::CallConflict(Kind::OpMismatch),
    })
}
