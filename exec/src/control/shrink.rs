//! Runs the survivors' agreement, and begins a new job among them.

use std::time::{Duration, Instant};

use quadrille_schedule::Rank;
use quadrille_schedule::abort::{Agreement, Decision};

use super::node::{Job, State};
use super::wires::GroupNote;
use super::{Group, digest, lock};
use crate::{Error, ErrorKind};

impl Group {
    /// Agrees with the other members on who is left, and calls `open` on the group of those.
    /// If one of them fails meanwhile, tries again without it. The job must have failed.
    pub fn shrink<T>(&self, mut open: impl FnMut(Group) -> Result<T, Error>) -> Result<T, Error> {
        let mut agreement = Agreement::new(self.node().me, self.members().to_vec());
        let mut casualty = self.casualty();
        loop {
            casualty.inspect(|&rank| agreement.exclude(rank));
            let Decision::Survivors(survivors) = self.agree(&mut agreement) else {
                let error = Error::new(ErrorKind::Aborted, "the others go on without this rank");
                return Err(error.blaming(self.node().me));
            };
            let id = digest((self.id(), "shrunk", &survivors));
            if lock(&self.node().state)
                .jobs
                .get(&id)
                .is_some_and(has_begun)
            {
                return Err(Error::invalid("this communicator has been shrunk already"));
            }
            let group = Group::root(self.service().clone(), id, survivors);
            match open(group.clone()) {
                Err(_) if group.casualty().is_some() => casualty = group.casualty(),
                result => return result,
            }
        }
    }

    fn casualty(&self) -> Option<Rank> {
        match lock(&self.node().state).jobs.get(&self.job_id())? {
            Job::Running { monitor, .. } => monitor.failure()?.casualty(),
            Job::Early(_) | Job::Over => None,
        }
    }

    fn agree(&self, agreement: &mut Agreement) -> Decision {
        let node = self.node();
        let mut news_at = Instant::now();
        loop {
            let mut state = lock(&node.state);
            let State { groups, gone, .. } = &mut *state;
            let notes = groups.entry(self.id()).or_default();
            for (from, excluded) in notes.proposals.drain(..) {
                agreement.receive(from, excluded);
            }
            for &rank in gone.iter().chain(notes.closed.keys()) {
                agreement.exclude(rank);
            }
            if news_at.elapsed() >= self.timeout() {
                agreement.expire();
            }
            if let Some(excluded) = agreement.announcement() {
                self.tell_others(GroupNote::Proposal(excluded));
                news_at = Instant::now();
            }
            if let Some(decision) = agreement.decision() {
                return decision;
            }
            drop(node.changed.wait_timeout(state, Duration::from_millis(20)));
        }
    }
}

fn has_begun(job: &Job) -> bool {
    !matches!(job, Job::Early(_))
}
