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
mod service;
mod shrink;
mod watch;
mod wires;

pub(crate) use comparison::{Claim, End};
pub(crate) use gates::is_programs_thread;
pub use gates::mark_background_thread;
pub(crate) use group::Group;
pub(crate) use recorder::Record;
pub(crate) use service::{Place, Service};
pub(crate) use watch::{Mark, Watch};
pub(crate) use wires::{channels, sockets};

use std::hash::{Hash, Hasher};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A caller's panic must not keep the other ranks from being told, so poison is ignored.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A hash that all ranks agree on, whichever compiler built them.
pub(crate) fn digest(value: impl Hash) -> u64 {
    struct Stable(blake3::Hasher);
    impl Hasher for Stable {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }
        fn finish(&self) -> u64 {
            let mut word = [0; 8];
            self.0.finalize_xof().fill(&mut word);
            u64::from_le_bytes(word)
        }
    }
    let mut hasher = Stable(blake3::Hasher::new());
    value.hash(&mut hasher);
    hasher.finish()
}
