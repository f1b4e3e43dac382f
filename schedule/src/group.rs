//! Groups of ranks that communicate together.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxBuildHasher;

use crate::{Layout, Members};

/// An ordered list of ranks that communicate together. Cheap to clone and to compare.
///
/// Groups are identified by content, so ranks that describe a group alike are in the same one.
#[derive(Clone, Debug)]
pub struct Group(Arc<GroupData>);

#[derive(Debug)]
struct GroupData {
    origin: GroupOrigin,
    members: Members,
    hash: u64,
    layout: OnceLock<Layout>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum GroupOrigin {
    World,
    /// Made by a split; the number is unique in the schedule.
    Split(u32),
    /// Made from a list of ranks; the number tells apart a rank's groups with equal lists.
    Created(u32),
    /// An MSCCL channel: the whole world with queues of its own.
    Channel(u32),
    /// Only a renumbering of some ranks of another group, whose queues it shares.
    Light(Group),
}

impl Group {
    pub(crate) fn new(origin: GroupOrigin, members: Members) -> Self {
        let hash = FxBuildHasher.hash_one((&origin, &members));
        Self(Arc::new(GroupData {
            origin,
            members,
            hash,
            layout: OnceLock::new(),
        }))
    }

    pub(crate) fn origin(&self) -> &GroupOrigin {
        &self.0.origin
    }

    /// The ranks, in the group's order.
    pub fn members(&self) -> &Members {
        &self.0.members
    }

    /// The number of ranks.
    pub fn size(&self) -> u32 {
        self.0.members.size()
    }

    /// Whether this is the group of all ranks that a schedule starts with.
    pub fn is_world(&self) -> bool {
        self.0.origin == GroupOrigin::World
    }

    /// The MSCCL channel that this group stands for, if it does.
    pub fn channel(&self) -> Option<u32> {
        match self.0.origin {
            GroupOrigin::Channel(channel) => Some(channel),
            _ => None,
        }
    }

    /// The group whose queues carry this one's messages: itself, unless it is a light subgroup.
    pub fn communicator(&self) -> &Group {
        match &self.0.origin {
            GroupOrigin::Light(within) => within,
            _ => self,
        }
    }

    /// Where the members are, given where all ranks of the schedule are.
    pub(crate) fn layout(&self, world: &Layout) -> &Layout {
        self.0.layout.get_or_init(|| match self.0.origin {
            GroupOrigin::World => world.clone(),
            _ => world.restrict(self.members()),
        })
    }
}

impl PartialEq for Group {
    fn eq(&self, other: &Self) -> bool {
        let (a, b) = (&self.0, &other.0);
        Arc::ptr_eq(a, b) || (a.hash == b.hash && a.origin == b.origin && a.members == b.members)
    }
}

impl Eq for Group {}

impl Hash for Group {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.0.hash);
    }
}
