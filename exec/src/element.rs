//! The types of elements, and the operators that reduce them.

use std::fmt;
use std::str::FromStr;

use half::{bf16, f16};

use crate::{Error, ErrorKind};

/// The type of a buffer's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum DataType {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    F16,
    Bf16,
    F32,
    F64,
}

impl DataType {
    /// Every type.
    pub const ALL: &[Self] = &[
        Self::I8,
        Self::U8,
        Self::I16,
        Self::U16,
        Self::I32,
        Self::U32,
        Self::I64,
        Self::U64,
        Self::F16,
        Self::Bf16,
        Self::F32,
        Self::F64,
    ];

    /// The size of one element.
    pub const fn bytes(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 | Self::F16 | Self::Bf16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
        }
    }

    /// The name that nccl-tests uses, such as `float` or `bfloat16`.
    pub const fn name(self) -> &'static str {
        self.spellings()[0]
    }

    /// The name in PyTorch's traces.
    pub(crate) const fn torch_name(self) -> &'static str {
        self.spellings()[3]
    }

    /// As in nccl-tests, Rust, NumPy and PyTorch.
    const fn spellings(self) -> [&'static str; 4] {
        match self {
            Self::I8 => ["int8", "i8", "int8", "Char"],
            Self::U8 => ["uint8", "u8", "uint8", "Byte"],
            Self::I16 => ["int16", "i16", "int16", "Short"],
            Self::U16 => ["uint16", "u16", "uint16", "UInt16"],
            Self::I32 => ["int32", "i32", "int32", "Int"],
            Self::U32 => ["uint32", "u32", "uint32", "UInt32"],
            Self::I64 => ["int64", "i64", "int64", "Long"],
            Self::U64 => ["uint64", "u64", "uint64", "UInt64"],
            Self::F16 => ["half", "f16", "float16", "Half"],
            Self::Bf16 => ["bfloat16", "bf16", "bfloat16", "BFloat16"],
            Self::F32 => ["float", "f32", "float32", "Float"],
            Self::F64 => ["double", "f64", "float64", "Double"],
        }
    }
}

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

macro_rules! named {
    ($type:ty, $noun:literal) => {
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        impl FromStr for $type {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self, Error> {
                let same = |name: &&str| name.eq_ignore_ascii_case(text.trim());
                let mut all = Self::ALL.iter().copied();
                all.find(|item| item.spellings().iter().any(same))
                    .ok_or_else(|| {
                        let names: Vec<_> = Self::ALL.iter().map(|item| item.name()).collect();
                        let message =
                            format!("unknown {} `{text}`: use {}", $noun, names.join(", "));
                        Error::new(ErrorKind::InvalidArgument, message)
                    })
            }
        }
    };
}

named!(DataType, "type");
named!(ReduceOp, "operator");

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
