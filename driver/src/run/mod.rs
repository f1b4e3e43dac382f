//! Checks a schedule, executes it, validates every result and times it.

mod measure;
mod memory;
mod options;
mod problems;
mod reference;
mod row;
mod trials;
mod unchecked;

pub use measure::measure;
pub use options::{Average, RunOptions};
pub(crate) use problems::DEFAULT_BYTES;
pub use row::{RunRow, RunRows};
pub use trials::{RunTrial, trials};
pub use unchecked::{UncheckedRun, run_unchecked};
