//! Findings and errors as the user sees them.

pub mod chunks;
pub mod file;
pub mod graph;
mod json;
pub mod lanes;
pub mod output;
mod page;
pub mod terminal;
mod text;

use std::io::{ErrorKind, Write};
use std::sync::OnceLock;

use itertools::Itertools;
pub use json::{error_to_json, to_json};
pub use page::{finding_card, page, prose};
use quadrille_check::{Report, Severity, Verdict};
use quadrille_schedule::{BuildError, Rank};
use quadrille_traces::diagnosis::Role;
pub use text::render_findings;

use crate::Status;

/// The first write to standard output that failed.
static UNPRINTED: OnceLock<std::io::Error> = OnceLock::new();

/// Writes to standard output. A reader that has gone away, such as `head`, is no error.
pub fn print(text: impl std::fmt::Display) {
    match writeln!(anstream::stdout(), "{text}") {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => _ = UNPRINTED.set(error),
        _ => {}
    }
}

/// Fails if something that was printed is lost, as on a full disk.
pub fn check_printed() -> anyhow::Result<()> {
    match UNPRINTED.get() {
        Some(error) => anyhow::bail!("cannot write to standard output: {error}"),
        None => Ok(()),
    }
}

/// Writes to standard error, and if JSON is wanted to standard output too.
pub fn print_error(error: &anyhow::Error, wants_json: bool) {
    if wants_json {
        print(error_to_json(error));
    }
    let text = match error.downcast_ref() {
        Some(BuildError::Invalid { message, location }) => {
            text::render_error(message, location.as_ref())
        }
        _ => text::render_error(&format!("{error:#}"), None),
    };
    _ = writeln!(anstream::stderr(), "{text}");
}

/// The verdict, with warnings counted as errors if `strict`.
pub fn verdict(report: &Report, strict: bool) -> Verdict {
    if strict && !report.findings.is_empty() {
        Verdict::Fail
    } else {
        report.verdict()
    }
}

pub fn verdict_name(verdict: Verdict) -> &'static str {
    match verdict {
        Verdict::Ok => "ok",
        Verdict::Fail => "fail",
        Verdict::Unknown => "unknown",
    }
}

pub fn severity_name(severity: Severity) -> &'static str {
    if severity == Severity::Error {
        "error"
    } else {
        "warning"
    }
}

pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Culprit => "culprit",
        Role::Suspect => "suspect",
        Role::Victim => "victim",
        Role::Bystander => "bystander",
        Role::Unseen => "unseen",
    }
}

impl From<Verdict> for Status {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Ok => Self::Ok,
            Verdict::Fail => Self::Fault,
            Verdict::Unknown => Self::Unknown,
        }
    }
}

/// Up to `most` of the numbers below `total`, evenly apart.
pub fn spread(total: u64, most: usize) -> impl Iterator<Item = u64> {
    let taken = total.min(most as u64);
    (0..taken).map(move |index| (u128::from(index) * u128::from(total) / u128::from(taken)) as u64)
}

/// The ranks that get a row in a picture, in order: all of a small job; of a large one a few that
/// `matter`, the first, which show what neighbours do, and others from all over.
pub fn shown_ranks(ranks: u32, matter: impl Iterator<Item = Rank>) -> Vec<Rank> {
    let (first, others) = if ranks <= 32 { (ranks, 0) } else { (10, 6) };
    let usual = (0..first).chain(spread(ranks.into(), others).map(|rank| rank as u32));
    let matter = matter.filter(|rank| rank.0 < ranks).unique().take(4);
    let all = usual.chain([ranks - 1]).map(Rank).chain(matter);
    all.sorted().dedup().collect()
}
