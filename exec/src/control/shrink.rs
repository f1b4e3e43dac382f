//! Runs the survivors' agreement, and begins a new job among them.
//!
//! `abort/tests/protocol` model-checks this way of driving the agreement: change both together.

use std::time::{Duration, Instant};

use quadrille_abort::{Agreement, Announcement, MonitorMessage, ShrinkDecision, ShrinkView};
use quadrille_schedule::Rank;

use super::group::{CommGroup, DETECTION_DELAY, ShrinkOrigin};
use super::links::{ControlNote, GroupNote, JobNote};
use super::state::JobState;
use crate::digest::digest;
use crate::error::ErrorDetail;
use crate::sync::lock;
use crate::{Error, ErrorKind, Result};

const POLL_PERIOD: Duration = Duration::from_millis(20);

const NO_QUORUM: &str = "has no quorum: it reaches too few ranks to go on as the job, since the \
                         others may be doing so";

impl CommGroup {
    /// Agrees with the other members on who is left, and calls `open` on the group of those.
    /// If one of them fails meanwhile, tries again without it. The job must have failed.
    pub fn shrink<T>(&self, mut open: impl FnMut(CommGroup) -> Result<T>) -> Result<T> {
        let (me, mut lost_rank) = (self.control().me, self.lost_rank());
        let ShrinkOrigin { origin, mut view } =
            self.shrunk_from().cloned().unwrap_or_else(|| ShrinkOrigin {
                origin: self.clone(),
                view: ShrinkView::default(),
            });
        loop {
            let mut agreement = Agreement::new(me, origin.members().to_vec(), self.members(), view);
            lost_rank.inspect(|&rank| agreement.exclude(rank));
            let left_out = |why| Err(Error::new(ErrorKind::Aborted, why).blaming(me));
            let (survivors, agreed) = match origin.agree(agreement) {
                ShrinkDecision::Survivors(survivors, agreed) => (survivors, agreed),
                ShrinkDecision::Excluded => return left_out("the others go on without this rank"),
                ShrinkDecision::NoQuorum => return left_out(NO_QUORUM),
            };
            let shrunk_from = ShrinkOrigin {
                origin: origin.clone(),
                view: agreed.clone(),
            };
            let group = self.successor(origin.job_of(&agreed), survivors, shrunk_from);
            match open(group.clone()) {
                Err(_) if group.lost_rank().is_some() => {
                    (lost_rank, view) = (group.lost_rank(), agreed)
                }
                result => return result,
            }
        }
    }

    fn job_of(&self, view: &ShrinkView) -> u64 {
        digest((self.id(), "shrunk", view))
    }

    fn lost_rank(&self) -> Option<Rank> {
        match lock(&self.control().state).jobs.get(&self.job_id())? {
            JobState::Running(job) => job.monitor.failure()?.lost_rank(),
            JobState::Early(_) | JobState::Over => None,
        }
    }

    fn agree(&self, mut agreement: Agreement) -> ShrinkDecision {
        let control = self.control();
        let mut news_at = Instant::now();
        loop {
            let mut state = lock(&control.state);
            let known = &mut *state;
            let notes = known.groups.entry(self.id()).or_default();
            for (from, proposal) in notes.proposals.drain(..) {
                agreement.receive(from, proposal);
            }
            for &rank in known.gone.iter().chain(notes.closed.keys()) {
                let has_stopped = known.stopped.contains(&rank) || notes.closed.contains_key(&rank);
                match has_stopped && !notes.excluders.contains(&rank) {
                    true => agreement.retire(rank),
                    false => agreement.exclude(rank),
                }
            }
            let timeout = match agreement.lacks_only_quorum() {
                true => DETECTION_DELAY,
                false => self.timeout(),
            };
            // Not by the clock: after a freeze, the others' answers may still be unread.
            if state.listened_since(news_at) >= timeout {
                agreement.expire();
            }
            if let Some(announcement) = agreement.announcement() {
                self.announce(announcement);
                news_at = Instant::now();
            }
            if let Some(decision) = agreement.decision() {
                return decision;
            }
            drop(control.changed.wait_timeout(state, POLL_PERIOD));
        }
    }

    fn announce(&self, announcement: Announcement<ErrorDetail>) {
        if let Some((view, failure)) = announcement.withdrawal {
            let abort = JobNote::Monitor(MonitorMessage::Abort(failure));
            self.send_to_others(&ControlNote::Job(self.job_of(&view), abort));
        }
        self.tell_others(GroupNote::Proposal(announcement.proposal));
    }
}
