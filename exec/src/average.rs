//! How an average is computed: each element is widened, the wide ones are summed by the schedule,
//! and the sum is divided once. No sum of wide elements can overflow.

use crate::limits::RANKS_MAX;
use crate::{DataType, ReduceOp};

/// Floats that have no type of greater range are multiplied by this, which is exact in the wide form.
pub(crate) const SCALE: f32 = 1.0 / RANKS_MAX as f32;

const _: () = assert!(RANKS_MAX.is_power_of_two());

/// The form of an element while a call works on it: `lanes` numbers that are combined one by one.
#[derive(Clone, Copy)]
pub(crate) struct Accumulator {
    pub lane: DataType,
    pub lanes: usize,
}

impl Accumulator {
    #[inline]
    pub const fn of(data_type: DataType, op: ReduceOp) -> Self {
        use DataType::*;
        let (lane, lanes) = match data_type {
            _ if !matches!(op, ReduceOp::Avg) => (data_type, 1),
            I8 | U8 | I16 | U16 => (I32, 1),
            I32 | U32 => (I64, 1),
            // The upper and the lower 32 bits.
            I64 | U64 => (I64, 2),
            // Scaled.
            F16 | Bf16 => (F32, 1),
            F32 => (F64, 1),
            // The value, and the scaled value for when the first sum overflows.
            F64 => (F64, 2),
            _ => panic!("no accumulator is listed for the type"),
        };
        Self { lane, lanes }
    }

    #[inline]
    pub const fn bytes(self) -> usize {
        self.lane.bytes() * self.lanes
    }
}

/// A pass between an average's own type and its [`Accumulator`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Conversion {
    Widen,
    /// Divides by this number of ranks.
    Narrow(usize),
}
