//! Rules, and the calls that each is for.

use std::fmt;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::RangeInclusive;

use rustc_hash::FxBuildHasher;

use crate::{Case, Choice, Collective, Layout, Location};

/// The contents of a rules file.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Rules {
    /// The levels besides `node` that its rules mention.
    pub levels: Vec<String>,
    /// The rules, in the order in which they are tried.
    pub rules: Vec<Rule>,
}

/// Some algorithms, and the calls that they are for.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Rule {
    /// The collectives. An even form can stand for its `v` form too: see [`Rule::is_for`].
    pub collectives: Vec<Collective>,
    /// The group must lie in one of these ways, unless there are none.
    pub group_levels: Vec<GroupLevel>,
    /// The size of the group.
    pub ranks: RangeInclusive<u64>,
    /// The number of nodes that the group has ranks on.
    pub nodes: RangeInclusive<u64>,
    /// The size of the call, as [`Case::selection_bytes`] gives it.
    pub bytes: RangeInclusive<u64>,
    /// Whether the operator must be commutative, or must not be known to be.
    pub commutative: Option<bool>,
    /// The first choice, then its fallbacks.
    pub entries: Vec<RuleEntry>,
    /// Where the entries are written.
    pub location: Location,
}

/// One item of a rule's `use`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum RuleEntry {
    /// An algorithm, under the name that was written.
    Algorithm(Choice),
    /// NCCL's own collective.
    Nccl,
    /// Whatever the later rules say.
    Next,
}

/// How a group lies in the machine: the `level` of a rule.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum GroupLevel {
    /// All in one unit of this level.
    Intra(String),
    /// In several units of this level, one rank in each.
    Inter(String),
    /// On several nodes, and some node has several ranks.
    MultiLevel,
}

const ANY: RangeInclusive<u64> = 0..=u64::MAX;

impl Rules {
    /// Equal for files that differ only in their place, comments and spacing.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = FxBuildHasher.build_hasher();
        for rule in &self.rules {
            (&rule.collectives, &rule.group_levels, &rule.entries).hash(&mut hasher);
            (&rule.ranks, &rule.nodes, &rule.bytes, rule.commutative).hash(&mut hasher);
        }
        hasher.finish()
    }
}

impl Rule {
    /// Whether it lists `collective`, or its even form. Alltoallv has no size that all ranks know,
    /// so a rule for alltoall that tests the size does not extend to it.
    pub fn is_for(&self, collective: Collective) -> bool {
        let extends = collective != Collective::Alltoallv || !self.tests_bytes();
        self.collectives.contains(&collective)
            || (extends && self.collectives.contains(&collective.even()))
    }

    /// Whether it is only for some sizes.
    pub fn tests_bytes(&self) -> bool {
        self.bytes != ANY
    }

    /// Whether [`layout_misfit`](Self::layout_misfit) looks at the layout.
    pub fn tests_layout(&self) -> bool {
        !self.group_levels.is_empty() || self.nodes != ANY
    }

    /// What it is for instead, if not for the group's size or for the operator.
    pub fn call_misfit(&self, case: &Case, commutative: bool) -> Option<String> {
        let operator = match self.commutative {
            _ if !case.collective.reduces() => None,
            Some(true) if !commutative => Some("commutative operators"),
            Some(false) if commutative => Some("operators that are not commutative"),
            _ => None,
        };
        outside(&self.ranks, case.ranks().into(), "ranks").or(operator.map(str::to_owned))
    }

    /// What it is for instead, if not for this layout.
    pub fn layout_misfit(&self, layout: &Layout) -> Option<String> {
        let fits =
            self.group_levels.is_empty() || self.group_levels.iter().any(|it| it.holds(layout));
        let nodes = layout.nodes().unit_sizes().len() as u64;
        match fits {
            true => outside(&self.nodes, nodes, "nodes"),
            false => Some(itertools::join(&self.group_levels, " or ")),
        }
    }
}

fn outside(range: &RangeInclusive<u64>, value: u64, noun: &str) -> Option<String> {
    (!range.contains(&value)).then(|| match value < *range.start() {
        true => format!("at least {} {noun}", range.start()),
        false => format!("at most {} {noun}", range.end()),
    })
}

impl GroupLevel {
    /// How `layout` lies on nodes.
    pub fn of(layout: &Layout) -> Self {
        [Self::Intra("node".into()), Self::Inter("node".into())]
            .into_iter()
            .find(|group_level| group_level.holds(layout))
            .unwrap_or(Self::MultiLevel)
    }

    fn holds(&self, layout: &Layout) -> bool {
        let units = |name: &str| layout.level(name).map(|it| it.unit_sizes().len() as u32);
        let ranks = layout.ranks();
        match self {
            Self::Intra(level) => units(level) == Some(1),
            Self::Inter(level) => ranks > 1 && units(level) == Some(ranks),
            Self::MultiLevel => units("node").is_some_and(|nodes| 1 < nodes && nodes < ranks),
        }
    }
}

impl fmt::Display for GroupLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Intra(level) => write!(f, "intra_{level}"),
            Self::Inter(level) => write!(f, "inter_{level}"),
            Self::MultiLevel => f.write_str("multi_level"),
        }
    }
}
