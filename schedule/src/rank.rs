//! Ranks, and lists of them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// A process's number among all that take part in a schedule.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Rank(pub u32);

impl Rank {
    /// The rank as an index into a table of ranks.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A list of numbers of ranks. Evenly spaced ones take no memory, which keeps a mesh linear.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Members(Listing);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Listing {
    Strided { first: i64, stride: i64, size: u32 },
    Listed(Arc<[i64]>),
}

impl Members {
    /// `first`, `first + stride`, and so on: `size` of them.
    pub fn strided(first: i64, stride: i64, size: u32) -> Self {
        let (first, stride) = match size {
            0 => (0, 1),
            1 => (first, 1),
            _ => (first, stride),
        };
        Self(Listing::Strided {
            first,
            stride,
            size,
        })
    }

    /// How many there are.
    pub fn size(&self) -> u32 {
        match &self.0 {
            Listing::Strided { size, .. } => *size,
            Listing::Listed(list) => list.len() as u32,
        }
    }

    /// The rank at `index`, which must be below the size.
    pub fn get(&self, index: u32) -> Rank {
        Rank(self.number(index) as u32)
    }

    /// The ranks in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = Rank> + Clone + '_ {
        (0..self.size()).map(|index| self.get(index))
    }

    /// Where `rank` first stands in the list.
    pub fn position(&self, rank: Rank) -> Option<u32> {
        let number = i64::from(rank.0);
        match &self.0 {
            Listing::Strided { first, stride, .. } => {
                let distance = number.checked_sub(*first)?;
                let index = u32::try_from(distance.checked_div(*stride).unwrap_or(0)).ok()?;
                (index < self.size() && self.number(index) == number).then_some(index)
            }
            Listing::Listed(list) => Some(list.iter().position(|&it| it == number)? as u32),
        }
    }

    fn number(&self, index: u32) -> i64 {
        match &self.0 {
            Listing::Strided { first, stride, .. } => {
                first.saturating_add(stride.saturating_mul(i64::from(index)))
            }
            Listing::Listed(list) => list[index as usize],
        }
    }

    /// A number in the list that is not a rank of a group of `size`.
    pub(crate) fn outsider(&self, size: u32) -> Option<i64> {
        let outside = |number: &i64| !(0..i64::from(size)).contains(number);
        match &self.0 {
            Listing::Strided { size: 0, .. } => None,
            Listing::Strided { first, size, .. } => {
                [*first, self.number(size - 1)].into_iter().find(outside)
            }
            Listing::Listed(list) => list.iter().copied().find(outside),
        }
    }

    /// A number that stands in the list twice.
    pub(crate) fn duplicate(&self) -> Option<i64> {
        match &self.0 {
            Listing::Strided { first, stride, .. } => (*stride == 0).then_some(*first),
            Listing::Listed(list) => itertools::Itertools::duplicates(list.iter().copied()).next(),
        }
    }

    /// The members at `indices`, all of which must be below the size.
    pub(crate) fn select(&self, indices: &Members) -> Members {
        match (&self.0, &indices.0) {
            _ if *self == Self::strided(0, 1, self.size()) => indices.clone(),
            (Listing::Strided { stride: outer, .. }, Listing::Strided { first, stride, .. }) => {
                Self::strided(self.number(*first as u32), outer * stride, indices.size())
            }
            _ => indices.iter().map(|index| self.number(index.0)).collect(),
        }
    }
}

impl FromIterator<i64> for Members {
    fn from_iter<I: IntoIterator<Item = i64>>(numbers: I) -> Self {
        let list: Vec<i64> = numbers.into_iter().collect();
        let step = |pair: &[i64]| pair[1].checked_sub(pair[0]);
        match list.windows(2).next().map_or(Some(1), step) {
            Some(stride) if list.windows(2).all(|pair| step(pair) == Some(stride)) => {
                let first = list.first().copied().unwrap_or(0);
                Self::strided(first, stride, list.len() as u32)
            }
            _ => Self(Listing::Listed(list.into())),
        }
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: u32 = 8;
        let size = self.size();
        let head = itertools::join((0..size.min(SHOWN)).map(|index| self.number(index)), ", ");
        if size <= SHOWN {
            write!(f, "[{head}]")
        } else {
            write!(f, "[{head}, ..., {}] ({size} ranks)", self.number(size - 1))
        }
    }
}
