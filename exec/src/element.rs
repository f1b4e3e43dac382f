//! The Rust types of elements, and the operators that reduce them.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::{DataType, Error, Result};

/// How elements are reduced.
///
/// Every operator gives the same bits whichever way round its operands are. Integers wrap. A result
/// that is not a number is always the same quiet NaN, and -0 is less than +0. Half-precision
/// operations are done in `f32` and rounded to nearest even.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ReduceOp {
    /// The sum.
    Sum,
    /// The product.
    Prod,
    /// The least; NaN if any operand is.
    Min,
    /// The greatest; NaN if any operand is.
    Max,
    /// The sum, divided once by the number of ranks. Integers round towards zero.
    Avg,
}

impl ReduceOp {
    /// Every operator.
    pub const ALL: &[Self] = &[Self::Sum, Self::Prod, Self::Min, Self::Max, Self::Avg];

    /// The name that nccl-tests uses.
    pub const fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// The operator that combines two operands: an average sums.
    pub(crate) const fn combining(self) -> Self {
        match self {
            Self::Avg => Self::Sum,
            other => other,
        }
    }

    const fn spellings(self) -> [&'static str; 2] {
        match self {
            Self::Sum => ["sum", "add"],
            Self::Prod => ["prod", "product"],
            Self::Min => ["min", "minimum"],
            Self::Max => ["max", "maximum"],
            Self::Avg => ["avg", "average"],
        }
    }
}

impl fmt::Display for ReduceOp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for ReduceOp {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let same = |name: &&str| name.eq_ignore_ascii_case(text.trim());
        let found = Self::ALL.iter().find(|it| it.spellings().iter().any(same));
        found.copied().ok_or_else(|| {
            let names = Vec::from_iter(Self::ALL.iter().map(|op| op.name())).join(", ");
            invalid!("unknown operator `{text}`: use {names}")
        })
    }
}

/// A Rust type that has a [`DataType`].
pub trait Element: Copy + 'static + Send + Sync + sealed::Sealed {
    /// Which one.
    const DATA_TYPE: DataType;
}

mod sealed {
    pub trait Sealed {}
}

macro_rules! elements {
    ($($type:ty => $variant:ident),*) => {$(
        impl sealed::Sealed for $type {}
        impl Element for $type {
            const DATA_TYPE: DataType = DataType::$variant;
        }
    )*};
}

elements!(i8 => I8, u8 => U8, i16 => I16, u16 => U16, i32 => I32, u32 => U32, i64 => I64,
    u64 => U64, f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64);
