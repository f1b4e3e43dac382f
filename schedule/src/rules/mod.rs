//! Selection rules: which algorithm serves a call that names none.
//!
//! A rule tests only what all ranks of a group know alike, so they choose alike without a message.

mod hierarchy;
mod parse;
mod rule;
pub(crate) mod write;

pub(crate) use hierarchy::lacks_levels;
pub use rule::{GroupLevel, Rule, RuleEntry, Rules};
