//! How the survivors of a failure agree on who they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::Rank;

/// One rank's view of who is out. It only grows, and is decided when all who remain share it.
///
/// Ranks that cannot reach each other at all may each decide without the other: there is no quorum.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Agreement {
    me: Rank,
    members: Vec<Rank>,
    excluded: BTreeSet<Rank>,
    announced: bool,
    proposals: BTreeMap<Rank, BTreeSet<Rank>>,
}

/// The end of an [`Agreement`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Decision {
    /// These ranks go on, in their old order.
    Survivors(Vec<Rank>),
    /// The others go on without this rank.
    Excluded,
}

impl Agreement {
    /// Starts with nobody excluded.
    pub fn new(me: Rank, members: Vec<Rank>) -> Self {
        Self {
            me,
            members,
            excluded: BTreeSet::new(),
            announced: false,
            proposals: BTreeMap::new(),
        }
    }

    /// Gives up on a rank that has failed or left.
    pub fn exclude(&mut self, rank: Rank) {
        if self.members.contains(&rank) && self.excluded.insert(rank) {
            self.announced = false;
        }
    }

    /// Takes a peer's [`announcement`](Self::announcement).
    pub fn receive(&mut self, from: Rank, excluded: BTreeSet<Rank>) {
        // A frozen rank that wakes up late must not vote the survivors out.
        if self.excluded.contains(&from) {
            return;
        }
        excluded.iter().for_each(|&rank| self.exclude(rank));
        self.proposals.insert(from, excluded);
    }

    /// The deadline has passed: gives up on every rank that has not agreed.
    pub fn expire(&mut self) {
        let late: Vec<Rank> = self.dissenters().collect();
        late.into_iter().for_each(|rank| self.exclude(rank));
    }

    /// What to send to every other member, if there is news.
    pub fn announcement(&mut self) -> Option<BTreeSet<Rank>> {
        let due = !self.announced && !self.excluded.contains(&self.me);
        self.announced = true;
        due.then(|| self.excluded.clone())
    }

    /// The outcome, if there is one yet.
    pub fn decision(&self) -> Option<Decision> {
        if self.excluded.contains(&self.me) {
            return Some(Decision::Excluded);
        }
        let agreed = self.announced && self.dissenters().next().is_none();
        agreed.then(|| Decision::Survivors(self.remaining().collect()))
    }

    fn remaining(&self) -> impl Iterator<Item = Rank> {
        let members = self.members.iter().copied();
        members.filter(|rank| !self.excluded.contains(rank))
    }

    fn dissenters(&self) -> impl Iterator<Item = Rank> {
        self.remaining()
            .filter(|rank| *rank != self.me && self.proposals.get(rank) != Some(&self.excluded))
    }
}
