//! Runs the survivors' agreement, and begins a new job among them.
//!
//! `abort/tests/protocol` model-checks this way of driving the agreement: change both together.

use std::time::{Duration, Instant};

use quadrille_abort::{Agreement, Announcement, Decision, Message, View};
use quadrille_schedule::Rank;

use super::group::{Descent, Group, OBITUARY};
use super::state::JobState;
use super::wires::{GroupNote, JobNote, Note};
use crate::digest::digest;
use crate::error::Detail;
use crate::sync::lock;
use crate::{Error, ErrorKind};

const NO_QUORUM: &str = "has no quorum: it reaches too few ranks to go on as the job, since the \
                         others may be doing so";

impl Group {
    /// Agrees with the other members on who is left, and calls `open` on the group of those.
    /// If one of them fails meanwhile, tries again without it. The job must have failed.
    pub fn shrink<T>(&self, mut open: impl FnMut(Group) -> Result<T, Error>) -> Result<T, Error> {
        let (me, mut casualty) = (self.node().me, self.casualty());
        let Descent { origin, mut view } = self.descent().cloned().unwrap_or_else(|| Descent {
            origin: self.clone(),
            view: View::default(),
        });
        loop {
            let mut agreement = Agreement::new(me, origin.members().to_vec(), self.members(), view);
            casualty.inspect(|&rank| agreement.exclude(rank));
            let left_out = |why| Err(Error::new(ErrorKind::Aborted, why).blaming(me));
            let (survivors, agreed) = match origin.agree(agreement) {
                Decision::Survivors(survivors, agreed) => (survivors, agreed),
                Decision::Excluded => return left_out("the others go on without this rank"),
                Decision::NoQuorum => return left_out(NO_QUORUM),
            };
            let descent = Descent {
                origin: origin.clone(),
                view: agreed.clone(),
            };
            let group = self.successor(origin.job_of(&agreed), survivors, descent);
            match open(group.clone()) {
                Err(_) if group.casualty().is_some() => {
                    (casualty, view) = (group.casualty(), agreed)
                }
                result => return result,
            }
        }
    }

    fn job_of(&self, view: &View) -> u64 {
        digest((self.id(), "shrunk", view))
    }

    fn casualty(&self) -> Option<Rank> {
        match lock(&self.node().state).jobs.get(&self.job_id())? {
            JobState::Running(job) => job.monitor.failure()?.casualty(),
            JobState::Early(_) | JobState::Over => None,
        }
    }

    fn agree(&self, mut agreement: Agreement) -> Decision {
        let node = self.node();
        let mut news_at = Instant::now();
        loop {
            let mut state = lock(&node.state);
            let known = &mut *state;
            let notes = known.groups.entry(self.id()).or_default();
            for (from, proposal) in notes.proposals.drain(..) {
                agreement.receive(from, proposal);
            }
            for &rank in known.gone.iter().chain(notes.closed.keys()) {
                let has_stopped = known.stopped.contains(&rank) || notes.closed.contains_key(&rank);
                match has_stopped && !notes.rivals.contains(&rank) {
                    true => agreement.retire(rank),
                    false => agreement.exclude(rank),
                }
            }
            let patience = match agreement.lacks_only_quorum() {
                true => OBITUARY,
                false => self.timeout(),
            };
            // Not by the clock: after a freeze, the others' answers may still be unread.
            if state.listened_since(news_at) >= patience {
                agreement.expire();
            }
            if let Some(announcement) = agreement.announcement() {
                self.announce(announcement);
                news_at = Instant::now();
            }
            if let Some(decision) = agreement.decision() {
                return decision;
            }
            drop(node.changed.wait_timeout(state, Duration::from_millis(20)));
        }
    }

    fn announce(&self, announcement: Announcement<Detail>) {
        if let Some((view, failure)) = announcement.withdrawal {
            let abort = JobNote::Monitor(Message::Abort(failure));
            (self.node()).send(self.others(), &Note::Job(self.job_of(&view), abort));
        }
        self.tell_others(GroupNote::Proposal(announcement.proposal));
    }
}
