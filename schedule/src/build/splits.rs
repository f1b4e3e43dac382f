//! Works out the groups that splits make, between evaluations of the ranks.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::group::GroupOrigin;
use crate::{Case, CollectiveOp, Group, Members, Program, Rank};

/// A rank's group after a split and its rank in that; `None` for no colour.
pub(super) type SplitResult = Option<(Group, u32)>;

pub(super) struct Splits {
    world: Group,
    /// For each rank, the results of its splits so far.
    memberships: Vec<Vec<SplitResult>>,
    /// Those who have come to each group's next split.
    waiting: IndexMap<Group, Vec<SplitArguments>, FxBuildHasher>,
    groups_made: u32,
}

struct SplitArguments {
    rank: Rank,
    color: Option<i32>,
    key: i32,
}

impl Splits {
    pub fn new(case: &Case) -> Self {
        let world = Group::new(GroupOrigin::World, Members::strided(0, 1, case.ranks()));
        Self {
            world,
            memberships: Vec::new(),
            waiting: IndexMap::default(),
            groups_made: 0,
        }
    }

    pub fn world(&self) -> &Group {
        &self.world
    }

    /// The result of split number `split` of `rank`, once it is known.
    pub fn membership(&self, rank: Rank, split: usize) -> Option<&SplitResult> {
        self.memberships.get(rank.index())?.get(split)
    }

    /// Takes the ranks whose programs end at a split; returns those that can now go on.
    pub fn resolve(&mut self, suspended: &[Rank], programs: &[Program]) -> Vec<Rank> {
        let mut resumed = Vec::new();
        for &rank in suspended {
            let last = programs[rank.index()].colls.last();
            let Some(CollectiveOp::Split { group, color, key }) = last else {
                continue;
            };
            let (color, key) = (*color, *key);
            let arrivals = self.waiting.entry(group.clone()).or_default();
            arrivals.push(SplitArguments { rank, color, key });
            if arrivals.len() == group.size() as usize {
                let arrivals = std::mem::take(arrivals);
                resumed.extend(arrivals.iter().map(|arrival| arrival.rank));
                self.divide(group, arrivals);
            }
        }
        resumed.sort_unstable();
        resumed
    }

    fn divide(&mut self, parent: &Group, mut arrivals: Vec<SplitArguments>) {
        self.memberships
            .resize(self.world.size() as usize, Vec::new());
        arrivals.sort_unstable_by_key(|arrival| arrival.rank);
        let arrival = |rank| &arrivals[arrivals.partition_point(|a| a.rank < rank)];
        let mut ordered: Vec<_> = parent.members().iter().map(arrival).collect();
        // The sort is stable, so equal keys keep the parent's order, as in NCCL and MPI.
        ordered.sort_by_key(|arrival| (arrival.color, arrival.key));
        for members in ordered.chunk_by(|a, b| a.color == b.color) {
            let group = members[0].color.map(|_| {
                self.groups_made += 1;
                Group::new(
                    GroupOrigin::Split(self.groups_made),
                    members.iter().map(|a| i64::from(a.rank.0)).collect(),
                )
            });
            for (arrival, member) in members.iter().zip(0..) {
                self.memberships[arrival.rank.index()]
                    .push(group.clone().map(|group| (group, member)));
            }
        }
    }
}
