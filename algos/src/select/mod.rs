//! Applies selection rules: the user's, and after them the built-in ones.

mod auto;
mod decide;
mod selector;

pub(crate) use auto::{auto_collective, describe_auto, draft_auto};
pub use decide::{RuleDecision, RuleOutcome, SelectionStep};
pub(crate) use selector::Selector;
