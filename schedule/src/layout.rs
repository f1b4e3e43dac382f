//! Where ranks run: their nodes, and any other levels such as sockets or racks.

use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use crate::limits::RANKS_MAX;
use crate::{Members, Rank};

/// Each rank's place at every level of the machine. There is always a level called `node`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    levels: Arc<[Arc<Level>]>,
}

/// One way of dividing the ranks into units, such as nodes. Units are numbered by first appearance.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Level {
    name: String,
    unit_of: Vec<u32>,
    local_rank_of: Vec<u32>,
    unit_sizes: Vec<u32>,
    balanced: bool,
    consecutive: bool,
}

/// Why a layout cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum LayoutError {
    /// No ranks, or more than [`RANKS_MAX`].
    #[error("the number of ranks must be from 1 to the limit of {RANKS_MAX}, not {0}")]
    RankCount(u64),
    /// A node of no ranks.
    #[error("a node must hold at least one rank")]
    EmptyNode,
    /// A level that lists another number of ranks.
    #[error("level `{name}` lists {listed} ranks, but there are {ranks}")]
    LevelSize {
        /// The level.
        name: String,
        /// How many ranks it lists.
        listed: usize,
        /// How many there are.
        ranks: u32,
    },
}

impl Layout {
    /// All ranks on one node.
    pub fn single_node(ranks: u64) -> Result<Self, LayoutError> {
        Self::blocks(ranks, u64::MAX)
    }

    /// Consecutive ranks fill one node after another.
    pub fn blocks(ranks: u64, ranks_per_node: u64) -> Result<Self, LayoutError> {
        if ranks > u64::from(RANKS_MAX) {
            return Err(LayoutError::RankCount(ranks));
        }
        if ranks_per_node == 0 {
            return Err(LayoutError::EmptyNode);
        }
        Self::from_nodes((0..ranks).map(|rank| rank / ranks_per_node))
    }

    /// Takes each rank's node under any kind of label, such as its host name.
    pub fn from_nodes<L: Hash + Eq>(
        labels: impl IntoIterator<Item = L>,
    ) -> Result<Self, LayoutError> {
        let nodes = Level::new("node", labels);
        match nodes.unit_of.len() as u64 {
            ranks if ranks == 0 || ranks > u64::from(RANKS_MAX) => {
                Err(LayoutError::RankCount(ranks))
            }
            _ => Ok(Self {
                levels: Arc::new([Arc::new(nodes)]),
            }),
        }
    }

    /// Adds a level, such as `socket` or `rack`, or replaces the one of that name.
    pub fn with_level<L: Hash + Eq>(
        &self,
        name: &str,
        labels: impl IntoIterator<Item = L>,
    ) -> Result<Self, LayoutError> {
        let level = Arc::new(Level::new(name, labels));
        let (listed, ranks) = (level.unit_of.len(), self.ranks());
        if listed != ranks as usize {
            return Err(LayoutError::LevelSize {
                name: name.to_owned(),
                listed,
                ranks,
            });
        }
        let mut levels = self.levels.to_vec();
        match levels.iter_mut().find(|old| old.name == name) {
            Some(old) => *old = level,
            None => levels.push(level),
        }
        Ok(Self {
            levels: levels.into(),
        })
    }

    /// The number of ranks.
    pub fn ranks(&self) -> u32 {
        self.nodes().unit_of.len() as u32
    }

    /// The `node` level.
    #[doc(hidden)]
    pub fn nodes(&self) -> &Level {
        &self.levels[0]
    }

    /// The node of `rank`.
    pub fn node_of(&self, rank: Rank) -> u32 {
        self.nodes().unit_of(rank)
    }

    /// The level called `name`.
    #[doc(hidden)]
    pub fn level(&self, name: &str) -> Option<&Level> {
        self.levels().find(|level| level.name == name)
    }

    /// Every level, `node` first.
    #[doc(hidden)]
    pub fn levels(&self) -> impl Iterator<Item = &Level> {
        self.levels.iter().map(|level| &**level)
    }

    /// The layout that `members`, which are ranks of this one, see among themselves.
    #[doc(hidden)]
    pub fn restrict(&self, members: &Members) -> Self {
        let restrict = |level: &Level| {
            let units = members.iter().map(|rank| level.unit_of(rank));
            Arc::new(Level::new(&level.name, units))
        };
        Self {
            levels: self.levels().map(restrict).collect(),
        }
    }
}

impl Level {
    fn new<L: Hash + Eq>(name: &str, labels: impl IntoIterator<Item = L>) -> Self {
        let mut units = IndexSet::with_hasher(FxBuildHasher);
        let (mut unit_of, mut local_rank_of, mut unit_sizes) = (Vec::new(), Vec::new(), Vec::new());
        for label in labels {
            let (unit, _) = units.insert_full(label);
            unit_sizes.resize(units.len(), 0);
            unit_of.push(unit as u32);
            local_rank_of.push(unit_sizes[unit]);
            unit_sizes[unit] += 1;
        }
        Self {
            name: name.to_owned(),
            balanced: unit_sizes.windows(2).all(|pair| pair[0] == pair[1]),
            consecutive: unit_of.is_sorted(),
            unit_of,
            local_rank_of,
            unit_sizes,
        }
    }

    /// What the units are called.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The unit that holds `rank`.
    pub fn unit_of(&self, rank: Rank) -> u32 {
        self.unit_of[rank.index()]
    }

    /// The place of `rank` among the ranks of its unit.
    pub fn local_rank_of(&self, rank: Rank) -> u32 {
        self.local_rank_of[rank.index()]
    }

    /// The number of ranks in each unit.
    pub fn unit_sizes(&self) -> &[u32] {
        &self.unit_sizes
    }

    /// Whether all units hold equally many ranks.
    pub fn is_balanced(&self) -> bool {
        self.balanced
    }

    /// Whether each unit holds consecutive ranks.
    pub fn is_consecutive(&self) -> bool {
        self.consecutive
    }
}

/// Each rank's unit, as `--layout` takes it.
impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&itertools::join(&self.unit_of, ","))
    }
}
