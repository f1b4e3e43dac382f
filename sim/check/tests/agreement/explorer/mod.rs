//! The slow, simple model that the checker is held to.
//!
//! It shares no reasoning with the checker. Counts are real, every element is a cell that holds an
//! expression, messages find their partners in queues as the run goes, and every interleaving is tried.

mod calls;
mod contract;
mod counts;
mod flatten;
mod machine;
mod rank_outcomes;
mod rules;
mod run;
mod search;
mod state;
mod values;

pub use calls::{Calls, ELEMENT_BYTES};
pub use contract::Contract;
pub use counts::telling_counts;
pub use flatten::flatten;
pub use machine::{At, Cells, Instruction, Machine, Queue};
pub use rank_outcomes::effects;
pub use search::{Kinds, explore, finishes_without, sample};
