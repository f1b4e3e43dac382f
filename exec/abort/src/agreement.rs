//! How the survivors of a failure agree on who they are.

use std::collections::{BTreeMap, BTreeSet};

use quadrille_schedule::Rank;
use serde::{Deserialize, Serialize};

use crate::{FailureCause, JobFailure};

/// One rank's part in a shrink. Its view only grows, and is decided when all who remain share it.
///
/// A rank can fail when some have decided and others have not, or when only some have opened the new
/// job. So all shrinks that descend from one communicator are one conversation among its members.
///
/// Parts of a job that cannot reach each other each arrive at a view. Only a part with a quorum
/// decides: more than half of the voters, or half with the lowest rank among them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agreement {
    me: Rank,
    members: Vec<Rank>,
    voters: BTreeSet<Rank>,
    has_given_up: bool,
    view: ShrinkView,
    announced: Option<ShrinkView>,
    proposals: BTreeMap<Rank, ShrinkView>,
}

/// What a shrink leaves of a communicator, which names the new job. The default is the original.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ShrinkView {
    /// Higher than that of any job before it.
    pub round: u32,
    /// The members that are out.
    pub excluded: BTreeSet<Rank>,
}

/// What to send to every other member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement<D> {
    /// First, an abort for the job of the view announced before: others may be waiting in it.
    pub withdrawal: Option<(ShrinkView, JobFailure<D>)>,
    /// Then this, for their [`Agreement::receive`].
    pub proposal: ShrinkView,
}

/// The end of an [`Agreement`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum ShrinkDecision {
    /// These ranks go on, in their old order, in the job of this view.
    Survivors(Vec<Rank>, ShrinkView),
    /// The others go on without this rank.
    Excluded,
    /// Too few are left to be sure that no other part of the job goes on.
    NoQuorum,
}

impl Agreement {
    /// Starts after the job of the view `failed`. `members` are those of the original communicator,
    /// and `voters` those of the latest one that this rank has opened.
    pub fn new(me: Rank, members: Vec<Rank>, voters: &[Rank], mut failed: ShrinkView) -> Self {
        failed.round = failed.round.saturating_add(1);
        Self {
            me,
            members,
            voters: voters.iter().copied().collect(),
            has_given_up: false,
            view: failed,
            announced: None,
            proposals: BTreeMap::new(),
        }
    }

    /// What this rank would decide now.
    pub fn view(&self) -> &ShrinkView {
        &self.view
    }

    /// Gives up on a rank that has failed or left.
    pub fn exclude(&mut self, rank: Rank) {
        if self.members.contains(&rank) {
            self.view.excluded.insert(rank);
        }
    }

    /// Also takes its vote away. The rank must be known to have stopped, all that it sent must
    /// have arrived, and none of its proposals may have left this rank out. Then it has helped no
    /// other part of the job to a quorum.
    pub fn retire(&mut self, rank: Rank) {
        self.exclude(rank);
        self.voters.remove(&rank);
    }

    /// Takes a peer's [`Announcement::proposal`].
    pub fn receive(&mut self, from: Rank, proposal: ShrinkView) {
        // A frozen rank that wakes up late must not vote the survivors out.
        if self.view.excluded.contains(&from) {
            return;
        }
        self.view.round = self.view.round.max(proposal.round);
        self.view.excluded.extend(&proposal.excluded);
        self.proposals.insert(from, proposal);
    }

    /// The deadline since the last announcement has passed, and all that came in time has been
    /// received: gives up on every rank that has not agreed, or else on reaching a quorum.
    pub fn expire(&mut self) {
        if self.lacks_only_quorum() {
            self.has_given_up = true;
            self.view.excluded.insert(self.me);
        // Nobody is late in agreeing to a view that they have not been told.
        } else if self.is_announced() {
            let late: Vec<Rank> = self.yet_to_agree().collect();
            self.view.excluded.extend(late);
        }
    }

    /// Whether all who remain agree, and only news that an excluded rank has stopped can help.
    pub fn lacks_only_quorum(&self) -> bool {
        self.is_unanimous() && !self.has_quorum()
    }

    /// What to send, if there is news.
    pub fn announcement<D>(&mut self) -> Option<Announcement<D>> {
        // A rank that gives up says so, since a peer that knows of more deaths may have decided.
        if self.is_announced() || self.view.excluded.contains(&self.me) && !self.has_given_up {
            return None;
        }
        let proposal = self.view.clone();
        let withdrawal = self.announced.replace(proposal.clone()).and_then(|old| {
            let failure = JobFailure {
                cause: FailureCause::Absent,
                culprit: *proposal.excluded.difference(&old.excluded).next()?,
                witness: self.me,
            };
            Some((old, failure))
        });
        Some(Announcement {
            withdrawal,
            proposal,
        })
    }

    /// The outcome, if there is one yet.
    pub fn decision(&self) -> Option<ShrinkDecision> {
        if self.has_given_up {
            return Some(ShrinkDecision::NoQuorum);
        }
        if self.view.excluded.contains(&self.me) {
            return Some(ShrinkDecision::Excluded);
        }
        let agreed = self.is_unanimous() && self.has_quorum();
        agreed.then(|| ShrinkDecision::Survivors(self.remaining().collect(), self.view.clone()))
    }

    fn is_unanimous(&self) -> bool {
        self.is_announced() && self.yet_to_agree().next().is_none()
    }

    fn has_quorum(&self) -> bool {
        let remains = |rank: &&Rank| !self.view.excluded.contains(rank);
        let tie_break = usize::from(self.voters.first().filter(remains).is_some());
        2 * self.voters.iter().filter(remains).count() + tie_break > self.voters.len()
    }

    fn is_announced(&self) -> bool {
        self.announced.as_ref() == Some(&self.view)
    }

    fn remaining(&self) -> impl Iterator<Item = Rank> {
        let members = self.members.iter().copied();
        members.filter(|rank| !self.view.excluded.contains(rank))
    }

    fn yet_to_agree(&self) -> impl Iterator<Item = Rank> {
        self.remaining()
            .filter(|rank| *rank != self.me && self.proposals.get(rank) != Some(&self.view))
    }
}
