//! One rank's share of a lowered schedule, bound to real counts: what an executor steps through.

mod aliasing;
mod bind;
mod scratch;
mod steps;

pub use bind::{Binding, plan};
pub use steps::*;
