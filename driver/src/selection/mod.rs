//! What commands say about the selection of algorithms.

mod calls;
mod explain;

pub use calls::inlined_ops;
pub(crate) use calls::{callees, check_selected, point_at_rules};
pub(crate) use explain::{explain, explain_target};
