//! Checks an algorithm, an MSCCL file or selection rules, and says what that covered.

mod algorithm;
mod coverage;
mod options;
mod presets;
mod rules;

pub use algorithm::check;
pub use options::{CheckOptions, Checked, Counterexample};
pub use rules::check_rules;
