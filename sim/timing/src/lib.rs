//! Predicts the time of a Quadrille schedule on a topology.
//!
//! A [`Timer`] simulates messages as flows that share links fairly. [`Bounds`] says what no
//! algorithm can beat. This crate reads no clock: equal inputs give equal results.

mod bounds;
pub mod calibrate;
mod channels;
mod engine;
mod error;
mod expansion;
pub mod nccl;
mod options;
mod results;
mod template;
mod timer;
mod wiring;

pub use bounds::{Bound, Bounds, CutBound};
pub use error::Error;
pub use options::{Mode, Options};
pub use quadrille_schedule::Size;
pub use results::{Activity, Cause, Event, Load, Origin, Stretch, Timing};
pub use timer::Timer;
