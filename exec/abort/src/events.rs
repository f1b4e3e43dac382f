//! What goes into a [`Monitor`](crate::Monitor), and what comes out.

use quadrille_schedule::Rank;
use serde::{Deserialize, Serialize};

use crate::JobFailure;

/// What happens to a monitor.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MonitorEvent<D> {
    /// This rank saw an error.
    Fault {
        /// Whose error it is; usually this rank's.
        culprit: Rank,
        /// What to tell the others.
        detail: D,
    },
    /// A data or control link to this peer broke, and the peer had not said goodbye.
    LinkDown(Rank),
    /// A call is past its deadline, and waits for some of these ranks. Repeated while that lasts.
    Deadline(Vec<Rank>),
    /// The call that was past its deadline has ended after all.
    Completed,
    /// A peer's reply to [`MonitorAction::Probe`].
    Answer(Rank, RankStatus),
    /// A peer's [`MonitorAction::Send`] arrived.
    Received(MonitorMessage<D>),
    /// The time asked for by [`MonitorAction::StartTimer`] has passed.
    Expired(MonitorTimer),
}

/// What a monitor asks for.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum MonitorAction<D> {
    /// Deliver the message to this peer, if the link still works.
    Send(Rank, MonitorMessage<D>),
    /// Ask this peer for its [`RankStatus`]. A live process answers whatever its caller is doing.
    Probe(Rank),
    /// Raise [`MonitorEvent::Expired`] once a live peer has had ample time to reply.
    StartTimer(MonitorTimer),
}

/// What monitors tell each other.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum MonitorMessage<D> {
    /// The job is over. Every rank passes its first on, so that no rank's death can stop it.
    Abort(JobFailure<D>),
    /// One rank lost its link to another. Third parties pass this on to the accused.
    Suspect {
        /// The rank that lost the link.
        accuser: Rank,
        /// The other end.
        accused: Rank,
    },
}

/// What a rank is doing when probed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RankStatus {
    /// The ranks it may be waiting for; empty if it is not waiting in a call.
    pub awaited: Vec<Rank>,
    /// The collectives it has begun on the communicator whose deadline passed.
    pub calls_begun: u64,
}

/// What a timer is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum MonitorTimer {
    /// The time that an accused rank has to show that it lives.
    Suspicion(Rank),
    /// The time that ranks have to answer the probes with this number.
    Inquiry(u32),
    /// The time between two rounds of probes, in which data on its way arrives.
    Pause,
}
