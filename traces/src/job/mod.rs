//! Puts the evidence of all ranks together into a job.

mod assemble;
mod identity;
mod members;
mod programs;
mod progress;
mod pseudo;
mod table;
mod view;

pub(crate) use programs::{CallOrder, CallWait, Programs};
pub(crate) use pseudo::SPLIT;
pub(crate) use table::{RankEvent, RankTable};
pub(crate) use view::*;
