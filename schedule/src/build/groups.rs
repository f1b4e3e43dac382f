//! A rank's groups.

use super::comm::{Comm, CommState};
use super::rank::StopReason;
use super::{RankBuilder, Stop};
use crate::group::GroupOrigin;
use crate::limits::{RANK_OPS_MAX, RANK_SPLITS_MAX};
use crate::{CollectiveOp, CommId, Group, Layout, Members, Rank, Rejection};

/// The colour that means "no group", as in NCCL.
const NO_COLOR: i128 = -1;

impl RankBuilder<'_> {
    /// Divides `comm` by colour, and orders each part by key and then by rank in `comm`. Every member
    /// must call it. No colour, or -1, gives a null group.
    #[track_caller]
    pub fn split(&mut self, comm: Comm, color: Option<i128>, key: i128) -> Result<Comm, Stop> {
        self.enter(comm)?;
        let color = match color.filter(|&color| color != NO_COLOR) {
            Some(color) if !(0..=i32::MAX.into()).contains(&color) => {
                return Err(self.reject(Rejection::Color(color)));
            }
            color => color.map(|color| color as i32),
        };
        let Ok(key) = i32::try_from(key) else {
            return Err(self.reject(Rejection::Key(key)));
        };
        if self.split_count == RANK_SPLITS_MAX {
            let message = format!(
                "a rank is past the limit of {RANK_SPLITS_MAX} splits; make groups from lists of ranks"
            );
            return Err(self.invalid(message));
        }
        self.post_and_wait(comm, |group| CollectiveOp::Split { group, color, key })?;
        self.split_count += 1;
        match self.splits.membership(self.rank, self.split_count - 1) {
            None => Err(self.halt(StopReason::Suspended)),
            Some(None) => Ok(Comm::NULL),
            Some(Some((group, member))) => self.hold(group.clone(), Some(*member), None),
        }
    }

    /// A light subgroup: `members`, which are ranks of `comm`, renumbered. Nothing is exchanged, and
    /// its messages share the queues of `comm`. A rank outside it gets a handle that it must not use.
    #[track_caller]
    pub fn subgroup(&mut self, comm: Comm, members: &Members) -> Result<Comm, Stop> {
        let (within, members) = self.select(comm, members)?;
        let member = members.position(self.rank);
        let lazy = self.handle(comm).and_then(|handle| handle.lazy);
        let origin = GroupOrigin::Light(within.communicator().clone());
        self.hold(Group::new(origin, members), member, lazy)
    }

    /// A group of `members`, which are ranks of `comm`, with queues of its own. Its members set it up
    /// in a hidden collective: now, or if it is `lazy`, each at its first use of it.
    #[track_caller]
    pub fn create_group(
        &mut self,
        comm: Comm,
        members: &Members,
        lazy: bool,
    ) -> Result<Comm, Stop> {
        let (_, members) = self.select(comm, members)?;
        let member = members.position(self.rank);
        let twin = |handle: &CommState| match handle.group.origin() {
            GroupOrigin::Created(serial) if *handle.group.members() == members => Some(serial + 1),
            _ => None,
        };
        let serial = member
            .and_then(|_| self.handles.iter().rev().find_map(twin))
            .unwrap_or(0);
        let itself = Comm(self.handles.len() as u32);
        let group = Group::new(GroupOrigin::Created(serial), members);
        let created = self.hold(group, member, Some(itself))?;
        if !lazy && member.is_some() {
            self.enter(created)?;
        }
        Ok(created)
    }

    /// States that the members of `comm` are `intended`: ranks among all, in the group's order.
    #[track_caller]
    #[doc(hidden)]
    pub fn expect_members(&mut self, comm: Comm, intended: &Members) -> Result<(), Stop> {
        let actual = self.members(comm).cloned();
        let actual = actual.unwrap_or_else(|| Members::from_iter([]));
        match actual == *intended {
            true => Ok(()),
            false => Err(self.reject(Rejection::UnintendedGroup {
                intended: intended.clone(),
                actual,
            })),
        }
    }

    /// The ranks, among all, that make up `comm`; `None` for a null group.
    pub fn members(&self, comm: Comm) -> Option<&Members> {
        self.group(comm).map(Group::members)
    }

    /// This rank's number in `comm`; `None` if the group is null or this rank is not in it.
    #[doc(hidden)]
    pub fn group_rank(&self, comm: Comm) -> Option<u32> {
        if comm == Comm::WORLD {
            Some(self.rank.0)
        } else {
            self.handle(comm)?.member
        }
    }

    /// This rank's number in `comm`, of which it must be a member.
    #[track_caller]
    pub fn rank_in(&mut self, comm: Comm) -> Result<u32, Stop> {
        match (self.group_rank(comm), self.members(comm)) {
            (Some(member), _) => Ok(member),
            (None, None) => Err(self.reject(Rejection::NullGroup)),
            (None, Some(members)) => Err(self.reject(Rejection::ForeignGroup {
                members: members.clone(),
            })),
        }
    }

    /// The number of ranks in `comm`, which must not be null.
    #[track_caller]
    pub fn size_of(&mut self, comm: Comm) -> Result<u32, Stop> {
        match self.group(comm) {
            Some(group) => Ok(group.size()),
            None => Err(self.reject(Rejection::NullGroup)),
        }
    }

    /// Where the members of `comm` are, by their ranks in it. Asking makes a sweep vary the layout.
    #[track_caller]
    pub fn layout(&mut self, comm: Comm) -> Result<&Layout, Stop> {
        self.size_of(comm)?;
        self.reads.layout = true;
        let all = &self.case.layout;
        Ok(self.group(comm).map_or(all, |group| group.layout(all)))
    }

    /// The whole world with queues of its own, as an MSCCL channel has.
    pub(crate) fn channel(&mut self, channel: u32) -> Result<Comm, Stop> {
        let group = Group::new(
            GroupOrigin::Channel(channel),
            self.splits.world().members().clone(),
        );
        self.hold(group, Some(self.rank.0), None)
    }

    /// A handle on a group that a stored schedule lists.
    pub(crate) fn adopt(&mut self, group: &Group) -> Result<Comm, Stop> {
        match group.is_world() {
            true => Ok(Comm::WORLD),
            false => self.hold(group.clone(), group.members().position(self.rank), None),
        }
    }

    /// Takes part in a split or a creation of `comm`, and waits for it.
    #[track_caller]
    pub(crate) fn post_and_wait(
        &mut self,
        comm: Comm,
        coll: impl FnOnce(Group) -> CollectiveOp,
    ) -> Result<(), Stop> {
        let (group, _) = self.enter(comm)?;
        let request = self.post_collective(coll(group))?;
        self.wait([request])
    }

    /// The queues and the rank, among all, for a message to or from `peer`.
    #[track_caller]
    pub(crate) fn address(&mut self, comm: Comm, peer: i64) -> Result<(CommId, Rank), Stop> {
        let size = self.size_of(comm)?;
        self.rank_in(comm)?;
        if !(0..i64::from(size)).contains(&peer) {
            return Err(self.reject(Rejection::Peer { peer, size }));
        }
        self.create_if_lazy(comm)?;
        let Some(handle) = self.handles.get_mut(comm.0 as usize) else {
            return Ok((CommId::WORLD, Rank(peer as u32)));
        };
        let comm_id = *handle
            .comm_id
            .get_or_insert_with(|| self.tables.communicator(handle.group.communicator()));
        Ok((comm_id, handle.group.members().get(peer as u32)))
    }

    /// Begins a use of `comm` by all its members.
    #[track_caller]
    pub(super) fn enter(&mut self, comm: Comm) -> Result<(Group, u32), Stop> {
        let member = self.rank_in(comm)?;
        self.create_if_lazy(comm)?;
        let group = self.group(comm).unwrap_or(self.splits.world());
        Ok((group.clone(), member))
    }

    #[track_caller]
    fn create_if_lazy(&mut self, comm: Comm) -> Result<(), Stop> {
        let Some(Comm(lazy)) = self.handle(comm).and_then(|handle| handle.lazy) else {
            return Ok(());
        };
        let handle = &mut self.handles[lazy as usize];
        if handle.lazy.take().is_some() {
            let creation = CollectiveOp::Create(handle.group.clone());
            let request = self.post_collective(creation)?;
            self.wait([request])?;
        }
        Ok(())
    }

    #[track_caller]
    fn select(&mut self, comm: Comm, members: &Members) -> Result<(Group, Members), Stop> {
        let size = self.size_of(comm)?;
        self.check_members(members, size)?;
        let within = self.group(comm).unwrap_or(self.splits.world());
        Ok((within.clone(), within.members().select(members)))
    }

    #[track_caller]
    pub(super) fn check_members(&mut self, members: &Members, size: u32) -> Result<(), Stop> {
        match (members.outsider(size), members.duplicate()) {
            (Some(peer), _) => Err(self.reject(Rejection::Peer { peer, size })),
            (_, Some(rank)) => Err(self.reject(Rejection::DuplicateMember { rank })),
            _ => Ok(()),
        }
    }

    #[track_caller]
    fn hold(
        &mut self,
        group: Group,
        member: Option<u32>,
        lazy: Option<Comm>,
    ) -> Result<Comm, Stop> {
        if self.handles.len() >= RANK_OPS_MAX {
            return Err(self.too_many("groups"));
        }
        self.handles.push(CommState {
            group,
            member,
            comm_id: None,
            lazy,
        });
        Ok(Comm(self.handles.len() as u32 - 1))
    }

    fn handle(&self, comm: Comm) -> Option<&CommState> {
        self.handles.get(comm.0 as usize)
    }

    fn group(&self, comm: Comm) -> Option<&Group> {
        if comm == Comm::WORLD {
            Some(self.splits.world())
        } else {
            self.handle(comm).map(|handle| &handle.group)
        }
    }
}
