//! The abort protocol's decisions, free of clocks, threads and sockets.
//!
//! The executor runs these machines over a control network that is apart from the data path, and
//! `tests/protocol` model-checks the same code. Control links deliver in order until they break.

mod agreement;
mod blame;
mod events;
mod failure;
mod monitor;

pub use agreement::{Agreement, Announcement, ShrinkDecision, ShrinkView};
pub use events::{MonitorAction, MonitorEvent, MonitorMessage, MonitorTimer, RankStatus};
pub use failure::{FailureCause, JobFailure};
pub use monitor::Monitor;

#[cfg(test)]
mod tests;
