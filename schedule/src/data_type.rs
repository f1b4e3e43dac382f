//! The types of elements, and their names.

use std::fmt;
use std::str::FromStr;

use itertools::Itertools;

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
    pub const ALL: &[Self] = {
        use DataType::*;
        &[I8, U8, I16, U16, I32, U32, I64, U64, F16, Bf16, F32, F64]
    };

    /// The size of one element.
    #[inline]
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
    #[doc(hidden)]
    pub const fn torch_name(self) -> &'static str {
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

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for DataType {
    type Err = UnknownDataType;

    fn from_str(text: &str) -> Result<Self, UnknownDataType> {
        let same = |name: &&str| name.eq_ignore_ascii_case(text.trim());
        let found = Self::ALL.iter().find(|it| it.spellings().iter().any(same));
        found.copied().ok_or_else(|| UnknownDataType(text.into()))
    }
}

/// A name that is no [`DataType`]'s.
#[derive(Clone, Debug, thiserror::Error)]
#[error("unknown type `{0}`: use {names}", names = DataType::ALL.iter().join(", "))]
pub struct UnknownDataType(String);
