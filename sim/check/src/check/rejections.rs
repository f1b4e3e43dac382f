//! Calls whose arguments were wrong on their face.

use quadrille_schedule::{OpRef, Rank, Rejection, Schedule};

use crate::finding::Findings;
use crate::{Finding, Kind};

pub(super) fn check(schedule: &Schedule, findings: &mut Findings<'_>) {
    for (program, rank) in schedule.programs().iter().zip((0..).map(Rank)) {
        if let Some(rejection) = program.rejection() {
            let at = OpRef::new(rank, program.ops().len() as u32 - 1);
            findings.add(kind(rejection).name(), &[at], [rank], || {
                let (message, label, help) = describe(rejection);
                Finding::new(kind(rejection), format!("rank {rank} {message}"))
                    .label(schedule, at, label)
                    .help(help)
            });
        }
    }
}

fn kind(rejection: &Rejection) -> Kind {
    match rejection {
        Rejection::Peer { .. } | Rejection::NoPeer | Rejection::Root { .. } => Kind::InvalidPeer,
        Rejection::Range { .. }
        | Rejection::ChunkCount { .. }
        | Rejection::MissingBuffer { .. } => Kind::OutOfBounds,
        Rejection::Color(_) | Rejection::Key(_) => Kind::InvalidColor,
        Rejection::NullGroup
        | Rejection::ForeignGroup { .. }
        | Rejection::DuplicateMember { .. }
        | Rejection::UnintendedGroup { .. } => Kind::WrongGroup,
    }
}

/// What the rank does, a label for its line, and a hint.
fn describe(rejection: &Rejection) -> (String, String, &'static str) {
    let ranks_of = |size: &u32| format!("the group's ranks are 0 to {}", size.saturating_sub(1));
    match rejection {
        Rejection::Peer { peer, size } => (
            format!("names rank {peer} of a group of {size}"),
            ranks_of(size),
            "wrap the number round with `% size`, or skip the step where there is no such rank",
        ),
        Rejection::NoPeer => (
            "has a step that communicates with nobody".into(),
            "this step's thread block names no other rank for that direction".into(),
            "set the thread block's `send` or `recv` to another rank",
        ),
        Rejection::Root { root, size } => (
            format!("names root {root} in a group of {size}"),
            ranks_of(size),
            "a root is a rank of the group that is called, not of its parent",
        ),
        Rejection::Range {
            start,
            end,
            len,
            unit,
        } => (
            match end.checked_sub(*start) {
                Some(1) => format!("asks for index {start} of {len} {unit}"),
                _ => format!("asks for {unit} {start}..{end} of {len}"),
            },
            format!("there are {len} {unit}, counted from 0"),
            "keep the index within its buffer",
        ),
        Rejection::ChunkCount { count } => (
            format!("cuts a slice into {count} chunks"),
            "cut here".into(),
            "the number of chunks must be positive",
        ),
        Rejection::MissingBuffer { collective, buffer } => (
            format!("calls {collective} with no {buffer}"),
            format!("this rank's part in the call needs an {buffer}"),
            "pass scratch memory where the caller gave this rank no buffer",
        ),
        Rejection::Color(color) if i32::try_from(*color).is_ok() => (
            format!("splits with the negative colour {color}"),
            "a colour is 0 or more, or -1 for none".into(),
            "a group's lowest rank is a safe colour; a hash is not",
        ),
        Rejection::Color(color) => (
            format!("splits with the colour {color}, which does not fit a C `int`"),
            format!("cut to 32 bits it would be {}", *color as i32),
            "a group's lowest rank is a safe colour; a hash is not",
        ),
        Rejection::Key(key) => (
            format!("splits with the key {key}, which does not fit a C `int`"),
            format!("cut to 32 bits it would be {}", *key as i32),
            "only the order of keys matters, so a rank will do",
        ),
        Rejection::NullGroup => (
            "uses a null group".into(),
            "the split gave this rank no group, because it had no colour".into(),
            "test the group before using it; note that the colour -1 also means none",
        ),
        Rejection::ForeignGroup { members } => (
            "uses a group that it is not in".into(),
            format!("the members are {members}"),
            "only members may use a group",
        ),
        Rejection::DuplicateMember { rank } => (
            format!("lists rank {rank} twice in one group"),
            "listed here".into(),
            "list each member once",
        ),
        Rejection::UnintendedGroup { intended, actual } => (
            format!("is in the group {actual}, but {intended} was intended"),
            "the intended members are stated here".into(),
            "two groups of one split merge if their colours are equal, and keys set the order within each",
        ),
    }
}
