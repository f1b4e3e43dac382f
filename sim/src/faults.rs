//! Fails each rank at each step.

use quadrille_schedule::Schedule;

use crate::Report;

/// What ranks do about a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {}

/// The faults that a right schedule shows when one rank fails.
pub fn check_faults(_: &Schedule, policy: Policy) -> Report {
    match policy {}
}
