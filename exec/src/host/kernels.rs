//! Reductions over host memory, vectorised for the processor found at run time.
#![allow(unsafe_code)]

use half::{bf16, f16};

use crate::{DataType, Element, ReduceOp};

/// Sets `into[i] = left[i] op right[i]` with the kernel that collectives use on the host.
/// [`ReduceOp::Avg`] sums.
///
/// # Panics
/// If the lengths differ.
pub fn reduce<T: Element>(op: ReduceOp, left: &[T], right: &[T], into: &mut [T]) {
    assert!(left.len() == into.len() && right.len() == into.len());
    let (bytes, into) = (size_of_val(into), into.as_mut_ptr().cast());
    // SAFETY: three slices of one length and type, of which only the exclusive one is written.
    unsafe { kernel(T::DATA_TYPE, op)(left.as_ptr().cast(), right.as_ptr().cast(), into, bytes) }
}

/// Takes left, right, into and their length in bytes, a whole number of elements. Any two must be
/// equal or disjoint. They need no alignment.
pub(super) type HostKernel = unsafe fn(*const u8, *const u8, *mut u8, usize);

macro_rules! for_type {
    ($data_type:expr, $function:ident($($argument:expr),*)) => {
        match $data_type {
            DataType::I8 => $function::<i8>($($argument),*),
            DataType::U8 => $function::<u8>($($argument),*),
            DataType::I16 => $function::<i16>($($argument),*),
            DataType::U16 => $function::<u16>($($argument),*),
            DataType::I32 => $function::<i32>($($argument),*),
            DataType::U32 => $function::<u32>($($argument),*),
            DataType::I64 => $function::<i64>($($argument),*),
            DataType::U64 => $function::<u64>($($argument),*),
            DataType::F16 => $function::<f16>($($argument),*),
            DataType::Bf16 => $function::<bf16>($($argument),*),
            DataType::F32 => $function::<f32>($($argument),*),
            DataType::F64 => $function::<f64>($($argument),*),
            other => unreachable!("no Rust type is listed for {other}"),
        }
    };
}
pub(super) use for_type;

pub(super) fn kernel(data_type: DataType, op: ReduceOp) -> HostKernel {
    for_type!(data_type, kernel_for(op))
}

const SUM: u8 = 0;
const PROD: u8 = 1;
const MIN: u8 = 2;
const MAX: u8 = 3;

fn kernel_for<T: Number>(op: ReduceOp) -> HostKernel {
    match op {
        ReduceOp::Sum | ReduceOp::Avg => widest::<T, SUM>(),
        ReduceOp::Prod => widest::<T, PROD>(),
        ReduceOp::Min => widest::<T, MIN>(),
        ReduceOp::Max => widest::<T, MAX>(),
    }
}

fn widest<T: Number, const OP: u8>() -> HostKernel {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c") {
        return match T::DATA_TYPE {
            DataType::F16 => x86::halves::<OP>,
            _ => x86::avx2::<T, OP>,
        };
    }
    portable::<T, OP>
}

/// A [`HostKernel`]. Slices tell the compiler what cannot overlap, which it needs to vectorise.
#[inline(always)]
unsafe fn portable<T: Number, const OP: u8>(
    left: *const u8,
    right: *const u8,
    into: *mut u8,
    bytes: usize,
) {
    use std::slice::{from_raw_parts, from_raw_parts_mut};

    #[derive(Clone, Copy)]
    #[repr(C, packed)]
    struct Unaligned<T>(T);

    let len = bytes / size_of::<T>();
    // Operators are commutative to the bit, so only `left` need ever be the destination.
    let (left, right) = if right == into {
        (right, left)
    } else {
        (left, right)
    };
    // SAFETY: all three hold `len` elements, and an operand is borrowed only if it is not `into`.
    unsafe {
        let operand = |start: *const u8| from_raw_parts(start.cast::<Unaligned<T>>(), len);
        let results = from_raw_parts_mut(into.cast::<Unaligned<T>>(), len).iter_mut();
        if right == into {
            results.for_each(|a| a.0 = T::combine::<OP>(a.0, a.0));
        } else if left == into {
            for (a, b) in results.zip(operand(right)) {
                a.0 = T::combine::<OP>(a.0, b.0);
            }
        } else {
            for (c, (a, b)) in results.zip(operand(left).iter().zip(operand(right))) {
                c.0 = T::combine::<OP>(a.0, b.0);
            }
        }
    }
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    use crate::host::kernels::{Number, f16, portable};

    #[target_feature(enable = "avx2")]
    pub unsafe fn avx2<T: Number, const OP: u8>(
        left: *const u8,
        right: *const u8,
        into: *mut u8,
        bytes: usize,
    ) {
        // SAFETY: the same contract.
        unsafe { portable::<T, OP>(left, right, into, bytes) }
    }

    /// The compiler does not vectorise conversions of `f16` by itself.
    #[target_feature(enable = "avx2,f16c")]
    pub unsafe fn halves<const OP: u8>(
        left: *const u8,
        right: *const u8,
        into: *mut u8,
        bytes: usize,
    ) {
        let whole = bytes - bytes % size_of::<__m128i>();
        // SAFETY: every access is below `bytes`, and a block is read before it is written.
        unsafe {
            let widen = |start: *const u8| {
                transmute::<__m256, [f32; 8]>(_mm256_cvtph_ps(_mm_loadu_si128(start.cast())))
            };
            for offset in (0..whole).step_by(size_of::<__m128i>()) {
                let (mut a, b) = (widen(left.add(offset)), widen(right.add(offset)));
                for lane in 0..8 {
                    a[lane] = f32::combine::<OP>(a[lane], b[lane]);
                }
                let narrow =
                    _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(_mm256_loadu_ps(a.as_ptr()));
                _mm_storeu_si128(into.add(offset).cast(), narrow);
            }
            let (left, right, into) = (left.add(whole), right.add(whole), into.add(whole));
            portable::<f16, OP>(left, right, into, bytes - whole);
        }
    }
}

trait Number: Element {
    fn combine<const OP: u8>(a: Self, b: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn combine<const OP: u8>(a: Self, b: Self) -> Self {
                match OP {
                    SUM => a.wrapping_add(b),
                    PROD => a.wrapping_mul(b),
                    MIN => a.min(b),
                    _ => a.max(b),
                }
            }
        }
    )*};
}

integers!(i8, u8, i16, u16, i32, u32, i64, u64);

macro_rules! floats {
    ($($type:ty),*) => {$(
        impl Number for $type {
            #[inline(always)]
            fn combine<const OP: u8>(a: Self, b: Self) -> Self {
                // Picking both ways round differs only for zeros, whose sign bits then decide.
                let less = |a: Self, b: Self| (if a < b { a } else { b }).to_bits();
                let greater = |a: Self, b: Self| (if a > b { a } else { b }).to_bits();
                let result = match OP {
                    SUM => a + b,
                    PROD => a * b,
                    MIN => Self::from_bits(less(a, b) | less(b, a)),
                    _ => Self::from_bits(greater(a, b) & greater(b, a)),
                };
                // Hardware keeps the first NaN's payload, which would depend on operand order.
                let invalid = match OP {
                    SUM | PROD => result.is_nan(),
                    _ => a.is_nan() | b.is_nan(),
                };
                let quiet = Self::INFINITY.to_bits() | 1 << (Self::MANTISSA_DIGITS - 2);
                Self::from_bits(if invalid { quiet } else { result.to_bits() })
            }
        }
    )*};
}

floats!(f32, f64);

impl Number for f16 {
    #[inline(always)]
    fn combine<const OP: u8>(a: Self, b: Self) -> Self {
        Self::from_f32(f32::combine::<OP>(a.to_f32(), b.to_f32()))
    }
}

impl Number for bf16 {
    /// Converts without the branches for NaN in `half`: the only NaN here survives rounding.
    #[inline(always)]
    fn combine<const OP: u8>(a: Self, b: Self) -> Self {
        let widen = |value: Self| f32::from_bits(u32::from(value.to_bits()) << 16);
        let bits = f32::combine::<OP>(widen(a), widen(b)).to_bits();
        Self::from_bits((bits.wrapping_add(0x7fff + (bits >> 16 & 1)) >> 16) as u16)
    }
}
