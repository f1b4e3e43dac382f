//! Formats of other tools that are only written. Each gives its text, and what that holds in words.

mod dot;
mod goal;
pub(crate) mod plans;

pub use dot::write as dot;
pub use goal::write as goal;
pub use plans::ExportedCall;
