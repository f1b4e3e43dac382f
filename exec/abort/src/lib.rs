//! The abort protocol's decisions, free of clocks, threads and sockets.
//!
//! The executor runs these machines over a control network that is apart from the data path, and
//! `tests/protocol` model-checks the same code. Control links deliver in order until they break.

mod agreement;
mod blame;
mod events;
mod failure;
mod monitor;

pub use agreement::{Agreement, Announcement, Decision, View};
pub use events::{Action, Event, Message, Status, Timer};
pub use failure::{Cause, Failure};
pub use monitor::Monitor;

#[cfg(test)]
mod tests;
