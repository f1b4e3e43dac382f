//! The types and operators of NCCL's own collectives.

use std::ffi::c_int;

use half::{bf16, f16};

use crate::rules::broken;

const AVERAGE: c_int = 4;

pub fn element_bytes(data_type: c_int) -> usize {
    let sizes = [1, 1, 4, 4, 8, 8, 2, 4, 8, 2];
    *sizes
        .get(data_type as usize)
        .unwrap_or_else(|| broken(format!("there is no type {data_type}")))
}

/// Reduces the ranks' inputs, element by element.
pub fn reduce(mut inputs: Vec<Vec<u8>>, data_type: c_int, op: c_int) -> Vec<u8> {
    if op == AVERAGE {
        let share = 1.0 / inputs.len() as f64;
        (inputs.iter_mut()).for_each(|input| scale(input, data_type, share));
    }
    let mut total = inputs.remove(0);
    macro_rules! fold {
        ($type:ty, $add:ident, $multiply:ident) => {
            for input in inputs {
                let (totals, terms) = (total.as_chunks_mut().0, input.as_chunks().0);
                for (total, term) in totals.iter_mut().zip(terms) {
                    let (a, b) = (
                        <$type>::from_ne_bytes(*total),
                        <$type>::from_ne_bytes(*term),
                    );
                    let value = match op {
                        0 | AVERAGE => a.$add(b),
                        1 => a.$multiply(b),
                        2 => a.max(b),
                        3 => a.min(b),
                        _ => broken(format!("operator {op} is not supported")),
                    };
                    *total = value.to_ne_bytes();
                }
            }
        };
    }
    use std::ops::{Add, Mul};
    match data_type {
        0 => fold!(i8, wrapping_add, wrapping_mul),
        1 => fold!(u8, wrapping_add, wrapping_mul),
        2 => fold!(i32, wrapping_add, wrapping_mul),
        3 => fold!(u32, wrapping_add, wrapping_mul),
        4 => fold!(i64, wrapping_add, wrapping_mul),
        5 => fold!(u64, wrapping_add, wrapping_mul),
        6 => fold!(f16, add, mul),
        7 => fold!(f32, add, mul),
        8 => fold!(f64, add, mul),
        _ => fold!(bf16, add, mul),
    }
    total
}

/// NCCL's average multiplies each term by a factor that it has rounded to the same type.
fn scale(input: &mut [u8], data_type: c_int, factor: f64) {
    macro_rules! multiply {
        ($type:ty, $factor:expr) => {
            for term in input.as_chunks_mut().0 {
                *term = (<$type>::from_ne_bytes(*term) * $factor).to_ne_bytes();
            }
        };
    }
    match data_type {
        6 => multiply!(f16, f16::from_f64(factor)),
        7 => multiply!(f32, factor as f32),
        8 => multiply!(f64, factor),
        9 => multiply!(bf16, bf16::from_f64(factor)),
        _ => broken("NCCL's average of integers wraps"),
    }
}
