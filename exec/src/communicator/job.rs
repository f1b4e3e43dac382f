//! What the PyTorch backend needs beyond the public API: its groups are made by their members
//! alone, from any thread, and each has a back end and a deadline of its own.

use std::io;
use std::net::IpAddr;
use std::sync::{Arc, Weak};
use std::time::Duration;

use quadrille_schedule::{Collective, Rank};

use super::Communicator;
use super::endpoint::{Endpoint, open_transport};
use crate::control::CallWaiter;
use crate::signature::Signature;
use crate::{Error, ErrorKind, Launch, Options, Result, bootstrap};

/// A communicator's job, for any thread. It does not keep the communicator alive.
#[doc(hidden)]
#[derive(Clone)]
pub struct Job(Weak<Endpoint>);

impl Job {
    /// Makes a communicator that fails together with the rest of the job, and waits for its members.
    ///
    /// Only they call this, with the same `name` and `members`, which are ranks of the job.
    /// `options` must be a clone of the job's, and may differ in back end, timeout and device.
    pub fn group(&self, name: &str, members: &[Rank], options: &Options) -> Result<Communicator> {
        let closed = || error!(Aborted, "the job's communicator has been closed");
        let parent = self.0.upgrade().ok_or_else(closed)?.group.clone();
        let fail = |error| {
            let error = parent.fail(error);
            parent.show_failure().unwrap_or(error)
        };
        let group = parent.subset(name, members, options).map_err(fail)?;
        let seq = group.begin_control(Signature::NEW_GROUP);
        group.check().map_err(fail)?;
        let transport = open_transport(&mut CallWaiter::new(&group, seq));
        let transport = transport.map_err(fail)?;
        group.finish(&seq);
        Communicator::new(group, transport)
    }

    /// Fails the job on every rank, unless it has failed or the communicator is gone.
    /// Streams stay held until the program has taken the error from [`failure`](Self::failure).
    pub fn abort(&self, reason: &str) {
        if let Some(endpoint) = self.0.upgrade() {
            endpoint.group.fail(Error::new(ErrorKind::Aborted, reason));
        }
    }

    /// The job's failure, if this rank has heard of one. `is_shown` says that the program gets it.
    pub fn failure(&self, is_shown: bool) -> Option<Error> {
        let group = &self.0.upgrade()?.group;
        match is_shown {
            true => group.show_failure(),
            false => group.failure().cloned(),
        }
    }

    /// If a link has broken, waits to learn whom that is blamed on. A rank that left or aborted
    /// before then would be taken for the cause.
    pub fn await_verdict(&self) {
        if let Some(endpoint) = self.0.upgrade() {
            endpoint.group.await_verdict();
        }
    }

    /// Whether a rank has gone or the job has failed. A death shows here before anyone is blamed.
    pub fn is_troubled(&self) -> bool {
        (self.0.upgrade()).is_some_and(|endpoint| endpoint.group.is_troubled())
    }
}

#[doc(hidden)]
impl Communicator {
    /// Like [`join_through`](Self::join_through), for ranks that have other numbers elsewhere.
    /// Errors and flight records name them by those, which `members` lists, and the group by `name`.
    pub fn join_as(
        launch: &Launch,
        (name, members): (&str, &[Rank]),
        ip: IpAddr,
        exchange: impl FnOnce(String) -> io::Result<Vec<String>>,
        options: &Options,
    ) -> Result<Self> {
        let group = bootstrap::through_store(launch, Some((name, members)), ip, exchange, options);
        Self::open(group?)
    }

    /// The job that this communicator is part of.
    pub fn job(&self) -> Job {
        Job(Arc::downgrade(&self.endpoint))
    }

    /// Sets how long this communicator's calls may wait, those in progress included.
    pub fn set_timeout(&self, timeout: Duration) {
        self.endpoint.group.set_timeout(timeout);
    }

    /// The algorithms that have been given calls, in the order of their first use.
    pub fn algorithms(&self) -> &[(Collective, String)] {
        &self.planner.algorithms
    }
}
