//! How the survivors of a failure agree on who they are.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Cause, Failure};
use crate::Rank;

/// One rank's part in a shrink. Its view only grows, and is decided when all who remain share it.
///
/// A rank can fail when some have decided and others have not, or when only some have opened the new
/// job. So all shrinks that descend from one communicator are one conversation among its members.
///
/// Ranks that cannot reach each other at all may each decide without the other: there is no quorum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agreement {
    me: Rank,
    members: Vec<Rank>,
    view: View,
    announced: Option<View>,
    proposals: BTreeMap<Rank, View>,
}

/// What a shrink leaves of a communicator, which names the new job. The default is the original.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct View {
    /// Higher than that of any job before it.
    pub round: u32,
    /// The members that are out.
    pub excluded: BTreeSet<Rank>,
}

/// What to send to every other member.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement<D> {
    /// First, an abort for the job of the view announced before: others may be waiting in it.
    pub withdrawal: Option<(View, Failure<D>)>,
    /// Then this, for their [`Agreement::receive`].
    pub proposal: View,
}

/// The end of an [`Agreement`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// These ranks go on, in their old order, in the job of this view.
    Survivors(Vec<Rank>, View),
    /// The others go on without this rank.
    Excluded,
}

impl Agreement {
    /// Starts after the job of the view `failed`. `members` are those of the original communicator.
    pub fn new(me: Rank, members: Vec<Rank>, mut failed: View) -> Self {
        failed.round = failed.round.saturating_add(1);
        Self {
            me,
            members,
            view: failed,
            announced: None,
            proposals: BTreeMap::new(),
        }
    }

    /// What this rank would decide now.
    pub fn view(&self) -> &View {
        &self.view
    }

    /// Gives up on a rank that has failed or left.
    pub fn exclude(&mut self, rank: Rank) {
        if self.members.contains(&rank) {
            self.view.excluded.insert(rank);
        }
    }

    /// Takes a peer's [`Announcement::proposal`].
    pub fn receive(&mut self, from: Rank, proposal: View) {
        // A frozen rank that wakes up late must not vote the survivors out.
        if self.view.excluded.contains(&from) {
            return;
        }
        self.view.round = self.view.round.max(proposal.round);
        self.view.excluded.extend(&proposal.excluded);
        self.proposals.insert(from, proposal);
    }

    /// The deadline since the last announcement has passed, and all that came in time has been
    /// received: gives up on every rank that has not agreed.
    pub fn expire(&mut self) {
        // Nobody is late in agreeing to a view that they have not been told.
        if self.is_announced() {
            let late: Vec<Rank> = self.dissenters().collect();
            self.view.excluded.extend(late);
        }
    }

    /// What to send, if there is news.
    pub fn announcement<D>(&mut self) -> Option<Announcement<D>> {
        if self.is_announced() || self.view.excluded.contains(&self.me) {
            return None;
        }
        let proposal = self.view.clone();
        let withdrawal = self.announced.replace(proposal.clone()).and_then(|old| {
            let failure = Failure {
                cause: Cause::Absent,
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
    pub fn decision(&self) -> Option<Decision> {
        if self.view.excluded.contains(&self.me) {
            return Some(Decision::Excluded);
        }
        let agreed = self.is_announced() && self.dissenters().next().is_none();
        agreed.then(|| Decision::Survivors(self.remaining().collect(), self.view.clone()))
    }

    fn is_announced(&self) -> bool {
        self.announced.as_ref() == Some(&self.view)
    }

    fn remaining(&self) -> impl Iterator<Item = Rank> {
        let members = self.members.iter().copied();
        members.filter(|rank| !self.view.excluded.contains(rank))
    }

    fn dissenters(&self) -> impl Iterator<Item = Rank> {
        self.remaining()
            .filter(|rank| *rank != self.me && self.proposals.get(rank) != Some(&self.view))
    }
}
