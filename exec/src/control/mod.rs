//! The control plane: everything that ranks tell each other outside the data path.
//!
//! Each rank has one [`Node`](node::Node), served by a thread of its own, so it answers while its
//! caller computes or hangs. A *job* is the unit that fails: a root communicator and all that is
//! split from it. A [`Group`] is the membership of one communicator.

mod comparison;
mod dump;
mod gates;
mod group;
mod mail;
mod node;
mod recorder;
mod roster;
mod service;
mod shrink;
mod state;
mod watch;
mod wires;

pub(crate) use comparison::{Claim, End};
pub(crate) use gates::is_programs_thread;
pub use gates::mark_background_thread;
pub(crate) use group::{Group, Mark};
pub(crate) use recorder::Record;
pub(crate) use service::{Place, Service};
pub(crate) use watch::Watch;
pub(crate) use wires::{channels, sockets};
