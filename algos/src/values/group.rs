//! Groups of ranks: `comm`, and those made from it.

use std::fmt;

use allocative::Allocative;
use anyhow::ensure;
use quadrille_schedule::{Comm, Members, RankBuilder, Rejection, Stop};
use starlark::any::ProvidesStaticType;
use starlark::eval::Evaluator;
use starlark::starlark_simple_value;
use starlark::values::NoSerialize;

use super::current::{ask, record, reject};

#[derive(Clone, Copy, Debug, ProvidesStaticType, NoSerialize, Allocative)]
#[allocative(skip)]
pub(crate) struct GroupValue {
    pub(super) comm: Comm,
    /// `None` unless this rank is a member.
    pub(super) group_rank: Option<u32>,
    /// `None` for a null group.
    size: Option<u32>,
}
starlark_simple_value!(GroupValue);

impl GroupValue {
    pub fn world(rank: &RankBuilder<'_>) -> Self {
        Self::new(rank, Comm::WORLD)
    }

    fn new(rank: &RankBuilder<'_>, comm: Comm) -> Self {
        Self {
            comm,
            group_rank: rank.group_rank(comm),
            size: rank.members(comm).map(Members::size),
        }
    }

    pub(super) fn make(
        eval: &Evaluator,
        maker: impl FnOnce(&mut RankBuilder<'_>) -> Result<Comm, Stop>,
    ) -> anyhow::Result<Self> {
        record(eval, |rank| maker(rank).map(|comm| Self::new(rank, comm)))
    }

    pub(super) fn create(
        &self,
        ranks: &Members,
        lazy: bool,
        eval: &Evaluator,
    ) -> anyhow::Result<Self> {
        Self::make(eval, |rank| rank.create_group(self.comm, ranks, lazy))
    }

    pub(super) fn group_rank(&self) -> anyhow::Result<u32> {
        match self.group_rank {
            Some(group_rank) => Ok(group_rank),
            None => Err(reject(Rejection::ForeignGroup {
                members: self.members()?,
            })),
        }
    }

    pub(super) fn size(&self) -> anyhow::Result<u32> {
        self.size.ok_or_else(|| reject(Rejection::NullGroup))
    }

    pub(super) fn members(&self) -> anyhow::Result<Members> {
        ask(|rank| Ok(rank.members(self.comm).cloned()))?
            .ok_or_else(|| reject(Rejection::NullGroup))
    }

    pub(super) fn expect_world(&self, attribute: &str) -> anyhow::Result<()> {
        ensure!(
            self.comm == Comm::WORLD,
            "only the group that the function is given has `{attribute}`"
        );
        Ok(())
    }
}

impl fmt::Display for GroupValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.group_rank, self.size) {
            (Some(group_rank), Some(size)) => write!(f, "<rank {group_rank} of {size}>"),
            (None, Some(size)) => write!(f, "<group of {size} other ranks>"),
            _ => write!(f, "<null group>"),
        }
    }
}
