//! The slow, simple judge that the checker is held to.
//!
//! It shares no reasoning with the checker. Counts are real, every element is a cell that holds an
//! expression, messages find their partners in queues as the run goes, and every interleaving is tried.

mod calls;
mod contract;
mod counts;
mod fates;
mod flatten;
mod machine;
mod rules;
mod run;
mod search;
mod state;
mod values;

pub use calls::{Calls, ELEMENT_BYTES};
pub use contract::Contract;
pub use counts::telling_counts;
pub use fates::{Aftermath, aftermath};
pub use flatten::flatten;
pub use machine::{At, Cells, Instruction, Machine, Queue};
pub use search::{Kinds, explore, finishes_without, sample};
