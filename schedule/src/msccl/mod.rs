//! MSCCL XML schedules, with the meaning that their runtimes give them.
//!
//! How a runtime cuts steps into messages depends on the size of the call, so one file is a family
//! of schedules: one for each [`SizeClass`].

mod elements;
mod file;
mod load;
mod translate;
mod write;

pub use write::{Dialect, write};

pub use file::{MscclFile, SharedEnd, SizeClass};
