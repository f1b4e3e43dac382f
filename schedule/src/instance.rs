//! Which collective operations belong together: each member's `k`-th on one group.

use rustc_hash::FxHashMap;

use crate::{Action, Group, InstanceId, OpRef, Program, Rank};

/// One call, split or creation of a group, as all its members see it.
#[derive(Clone, Debug)]
pub struct CollectiveInstance {
    /// Who must take part.
    pub group: Group,
    /// The operations of those that do, with their ranks in the group, in the group's order.
    pub participants: Vec<(u32, OpRef)>,
}

impl CollectiveInstance {
    /// The participants' operations, in the group's order.
    pub fn ops(&self) -> impl Iterator<Item = OpRef> + Clone {
        self.participants.iter().map(|&(_, at)| at)
    }

    /// Whether every member takes part.
    pub fn is_complete(&self) -> bool {
        self.participants.len() == self.group.size() as usize
    }

    /// The members that never come.
    pub fn absent_ranks(&self) -> impl Iterator<Item = Rank> + '_ {
        let find = |member| self.participants.binary_search_by_key(&member, |it| it.0);
        let members = self.group.members().iter().zip(0..);
        members.filter_map(move |(rank, member)| find(member).is_err().then_some(rank))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Instances {
    pub all: Vec<CollectiveInstance>,
    /// For each collective operation of each rank, its instance and the rank's group rank.
    entries: Vec<(InstanceId, u32)>,
    first_entry: Vec<u32>,
}

/// A group's instances so far, and how many of them the `current` rank takes part in.
struct GroupSequence {
    instances: Vec<InstanceId>,
    group_ranks: FxHashMap<Rank, u32>,
    current: Rank,
    seen: usize,
}

impl Instances {
    pub fn new(programs: &[Program]) -> Self {
        let mut instances = Self::default();
        let mut sequences: FxHashMap<&Group, GroupSequence> = FxHashMap::default();
        for (program, rank) in programs.iter().zip((0..).map(Rank)) {
            instances.first_entry.push(instances.entries.len() as u32);
            if program.colls.is_empty() {
                continue;
            }
            for (op, index) in program.ops.iter().zip(0..) {
                if let Action::Collective(coll) = op.action {
                    let group = program.colls[coll as usize].group();
                    let sequence = sequences.entry(group).or_insert_with(|| GroupSequence {
                        instances: Vec::new(),
                        group_ranks: group.members().iter().zip(0..).collect(),
                        current: rank,
                        seen: 0,
                    });
                    instances.add(sequence, group, OpRef { rank, index });
                }
            }
        }
        for instance in &mut instances.all {
            instance.participants.sort_unstable();
        }
        instances
    }

    fn add(&mut self, sequence: &mut GroupSequence, group: &Group, at: OpRef) {
        if sequence.current != at.rank {
            (sequence.current, sequence.seen) = (at.rank, 0);
        }
        if sequence.seen == sequence.instances.len() {
            sequence.instances.push(InstanceId(self.all.len() as u32));
            self.all.push(CollectiveInstance {
                group: group.clone(),
                participants: Vec::new(),
            });
        }
        let instance = sequence.instances[sequence.seen];
        let member = sequence.group_ranks[&at.rank];
        sequence.seen += 1;
        self.all[instance.index()].participants.push((member, at));
        self.entries.push((instance, member));
    }

    pub fn of(&self, rank: Rank, coll: u32) -> (InstanceId, u32) {
        self.entries[(self.first_entry[rank.index()] + coll) as usize]
    }
}
