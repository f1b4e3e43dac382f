//! Where schedules come from, for those who do not know the language.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use crate::{BuildError, Case, Draft, Reads, Schedule};

/// Makes schedules on demand. The algorithm library implements it.
pub trait Catalog: Send + Sync {
    /// The chosen algorithm's operations for `case`.
    ///
    /// A `v` form may be asked of an algorithm that only claims the even one: the checker decides.
    fn draft(&self, choice: &Choice, case: &Case) -> Result<Draft, BuildError>;

    /// What `auto` means for `case`: algorithms by rising size, the first from 0 bytes.
    ///
    /// Unless the operator is `commutative`, they must keep the order of operands.
    fn select(&self, case: &Case, commutative: bool) -> Result<Vec<Selected>, BuildError>;

    /// As [`select`](Self::select), for a call that may be handed whole to `COLLECTIVE/nccl`.
    fn select_with_nccl(&self, case: &Case) -> Result<Vec<Selected>, BuildError> {
        self.select(case, true)
    }

    /// Tells catalogs apart that select differently, so that the ranks of a job can compare theirs.
    fn selection_fingerprint(&self) -> u64 {
        0
    }

    /// What the chosen algorithm's preconditions look at in `case`, whether or not they hold.
    fn precondition_reads(&self, _choice: &Choice, _case: &Case) -> Result<Reads, BuildError> {
        Ok(Reads {
            layout: true,
            placement: true,
        })
    }

    /// Whether [`select`](Self::select) can depend on which ranks share a node.
    fn selection_reads_layout(&self, _case: &Case) -> bool {
        true
    }
}

/// The schedule of the chosen algorithm for `case`, sub-collectives included.
pub fn instantiate(
    catalog: &dyn Catalog,
    choice: &Choice,
    case: &Case,
) -> Result<Schedule, BuildError> {
    catalog.draft(choice, case)?.link(catalog)
}

/// An algorithm and values for its parameters.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Choice {
    /// A library name such as `allreduce/ring`, or a path.
    pub name: String,
    /// Parameters that differ from their defaults.
    pub params: BTreeMap<String, Param>,
}

/// Who provides the algorithm of a [`Choice`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChoiceKind {
    /// A file, or the library.
    Named,
    /// `COLLECTIVE/auto`: whatever the selection rules say.
    Auto,
    /// `COLLECTIVE/nccl`: NCCL itself.
    Nccl,
}

/// The value of a parameter.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[allow(missing_docs, reason = "plain values")]
pub enum Param {
    Bool(bool),
    Int(i64),
    Text(String),
}

/// An algorithm that `auto` uses from some size on.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Selected {
    /// The smallest call that it serves. A call's size is that of its larger buffer; see
    /// [`Case::selection_bytes`].
    pub bytes_min: u64,
    /// The algorithm.
    pub choice: Choice,
}

impl Case {
    /// The size that algorithms are selected by: the bytes of the larger buffer. It is the same on all
    /// ranks, so for alltoallv, where a rank knows only its own counts, it is 0.
    #[doc(hidden)]
    pub fn selection_bytes(
        &self,
        counts: &impl Fn(u64) -> Option<u64>,
        element_bytes: u64,
    ) -> Option<u64> {
        if self.collective == crate::Collective::Alltoallv {
            return Some(0);
        }
        let elements = |buffer| self.shape(self.root, buffer).elements(counts);
        let larger = elements(crate::Buffer::INPUT)?.max(elements(crate::Buffer::OUTPUT)?);
        Some(larger.saturating_mul(element_bytes))
    }
}

impl Choice {
    /// `COLLECTIVE/auto`.
    #[doc(hidden)]
    pub fn auto(collective: crate::Collective) -> Self {
        Self::named(format!("{collective}/auto"))
    }

    /// `COLLECTIVE/nccl`.
    #[doc(hidden)]
    pub fn nccl(collective: impl fmt::Display) -> Self {
        Self::named(format!("{collective}/nccl"))
    }

    /// What its name stands for.
    #[doc(hidden)]
    pub fn kind(&self) -> ChoiceKind {
        match self.name.rsplit_once('/') {
            Some((_, "auto")) => ChoiceKind::Auto,
            Some((_, "nccl")) => ChoiceKind::Nccl,
            _ => ChoiceKind::Named,
        }
    }

    /// The algorithm of that name with its default parameters.
    pub fn named(name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            params: BTreeMap::new(),
        }
    }
}

impl fmt::Display for Choice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)?;
        if !self.params.is_empty() {
            let pairs = self
                .params
                .iter()
                .map(|(name, value)| format!("{name}={value}"));
            write!(f, "({})", itertools::join(pairs, ", "))?;
        }
        Ok(())
    }
}

/// Reads what `Display` writes: `ring`, `mine.star` or `recursive_exchange(radix=4)`.
impl FromStr for Choice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let with_params = text.strip_suffix(')').and_then(|it| it.rsplit_once('('));
        let (name, params) = with_params.unwrap_or((text, ""));
        let mut choice = Self::named(name.trim());
        for pair in params.split(',').filter(|pair| !pair.trim().is_empty()) {
            let (key, value) = (pair.split_once('='))
                .ok_or_else(|| format!("expected NAME=VALUE in `{text}`, not `{}`", pair.trim()))?;
            let value = Param::from(value.trim().trim_matches(['\'', '"']));
            if choice.params.insert(key.trim().to_owned(), value).is_some() {
                return Err(format!("`{text}` sets `{}` twice", key.trim()));
            }
        }
        Ok(choice)
    }
}

impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::Int(value) => value.fmt(f),
            Self::Text(value) => value.fmt(f),
        }
    }
}

/// Reads a value as `--set` takes it: an integer, `true` or `false`, or else text.
impl From<&str> for Param {
    fn from(text: &str) -> Self {
        let (int, flag) = (
            text.parse().map(Self::Int),
            text.to_lowercase().parse().map(Self::Bool),
        );
        int.ok()
            .or(flag.ok())
            .unwrap_or_else(|| Self::Text(text.to_owned()))
    }
}
