//! An average's first and last pass over host memory. `gpu/average.cu` gives the same bits.
#![allow(unsafe_code)]

use half::{bf16, f16};

use super::kernels::for_type;
use crate::average::{Accumulator, Conversion, SCALE};
use crate::span::MemSpan;
use crate::{DataType, Element, ReduceOp};

/// # Safety
/// The spans must be valid, disjoint host memory that holds equally many elements.
pub(super) unsafe fn convert(
    data_type: DataType,
    conversion: Conversion,
    from: MemSpan,
    into: MemSpan,
) {
    // SAFETY: the caller's promise.
    unsafe { for_type!(data_type, convert_as(conversion, from, into)) }
}

unsafe fn convert_as<T: Averaged>(conversion: Conversion, from: MemSpan, into: MemSpan) {
    const { assert!(size_of::<T::Total>() == Accumulator::of(T::DATA_TYPE, ReduceOp::Avg).bytes()) };
    // SAFETY: the caller's promise.
    unsafe {
        match conversion {
            Conversion::Widen => map(from, into, T::widen),
            Conversion::Narrow(ranks) => map(from, into, |total| T::narrow(total, ranks as u16)),
        }
    }
}

unsafe fn map<A, B>(from: MemSpan, into: MemSpan, function: impl Fn(A) -> B) {
    for index in 0..from.bytes / size_of::<A>() {
        // SAFETY: both elements lie inside their spans, and any bits are a number.
        unsafe {
            let value = (from.address as *const A).add(index).read_unaligned();
            ((into.address as *mut B).add(index)).write_unaligned(function(value));
        }
    }
}

trait Averaged: Element {
    /// The [`Accumulator`].
    type Total;
    fn widen(self) -> Self::Total;
    fn narrow(total: Self::Total, ranks: u16) -> Self;
}

macro_rules! short_integers {
    ($($type:ty as $total:ty),*) => {$(
        impl Averaged for $type {
            type Total = $total;

            fn widen(self) -> $total {
                self.into()
            }

            fn narrow(total: $total, ranks: u16) -> Self {
                (total / <$total>::from(ranks)) as Self
            }
        }
    )*};
}

short_integers!(
    i8 as i32, u8 as i32, i16 as i32, u16 as i32, i32 as i64, u32 as i64
);

macro_rules! long_integers {
    ($($type:ty),*) => {$(
        impl Averaged for $type {
            type Total = [i64; 2];

            fn widen(self) -> [i64; 2] {
                [(self >> 32) as i64, (self as u32).into()]
            }

            fn narrow([upper, lower]: [i64; 2], ranks: u16) -> Self {
                (((i128::from(upper) << 32) + i128::from(lower)) / i128::from(ranks)) as Self
            }
        }
    )*};
}

long_integers!(i64, u64);

macro_rules! halves {
    ($($type:ty),*) => {$(
        impl Averaged for $type {
            type Total = f32;

            fn widen(self) -> f32 {
                self.to_f32() * SCALE
            }

            fn narrow(total: f32, ranks: u16) -> Self {
                Self::from_f32(with_quiet_nan(total / (f32::from(ranks) * SCALE)))
            }
        }
    )*};
}

halves!(f16, bf16);

impl Averaged for f32 {
    type Total = f64;

    fn widen(self) -> f64 {
        self.into()
    }

    fn narrow(total: f64, ranks: u16) -> Self {
        with_quiet_nan((total / f64::from(ranks)) as f32)
    }
}

impl Averaged for f64 {
    type Total = [f64; 2];

    fn widen(self) -> [f64; 2] {
        [self, self * f64::from(SCALE)]
    }

    fn narrow([plain, scaled]: [f64; 2], ranks: u16) -> Self {
        match plain / f64::from(ranks) {
            average if average.is_finite() => average,
            _ if scaled.is_nan() => f64::from_bits(0x7ff8 << 48),
            _ => scaled / (f64::from(ranks) * f64::from(SCALE)),
        }
    }
}

fn with_quiet_nan(value: f32) -> f32 {
    match value.is_nan() {
        true => f32::from_bits(0x7fc0_0000),
        false => value,
    }
}
