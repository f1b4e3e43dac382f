//! An average that fits its type is right, however large or small its terms.

use std::fmt::Debug;

use quadrille_exec::{Buffers, Call, Element, ReduceOp, bf16, f16};
use quadrille_schedule::{Choice, Collective};

use crate::{HOST_BACKENDS, job, options};

/// `terms` has one element for each rank. The count is large enough for every path of a message.
fn check<T: Element + PartialEq + Debug>(terms: &[T], expected: T) {
    const COUNT: usize = 9_001;
    let (ranks, average) = (terms.len(), |call: Call| call.op(ReduceOp::Avg));
    let allreduce = average(Call::of(Collective::Allreduce, COUNT as u64));
    let ring = allreduce.clone().algorithm(Choice::named("allreduce/ring"));
    let scatter = average(Call::of(Collective::ReduceScatter, 2));
    let reduce = average(Call::of(Collective::Reduce, 2));
    for backend in HOST_BACKENDS {
        job(ranks as u64, &options(backend), |mut comm| {
            let me = comm.rank().index();
            let (input, mut output) = (vec![terms[me]; COUNT], vec![terms[me]; COUNT]);
            comm.run(&ring, Buffers::in_place(&mut output)).unwrap();
            assert_eq!(output.iter().find(|&&it| it != expected), None, "{terms:?}");
            for (call, len) in [(&allreduce, COUNT), (&scatter, 2), (&reduce, 2)] {
                output.clone_from(&input);
                comm.run(call, Buffers::new(&input, &mut output)).unwrap();
                let len = if call == &reduce && me > 0 { 0 } else { len };
                assert!(output[..len].iter().all(|&it| it == expected), "{terms:?}");
                assert!(output[len..] == input[len..], "{terms:?}");
            }
        });
    }
}

#[test]
fn integers_never_wrap_and_round_towards_zero() {
    check(&[100_i8; 4], 100);
    check(&[-128_i8, -128, -127], -127);
    check(&[200_u8; 4], 200);
    check(&[i16::MIN; 3], i16::MIN);
    check(&[u16::MAX, u16::MAX, 0], 43_690);
    check(&[1_000_000_000_i32; 4], 1_000_000_000);
    check(&[u32::MAX; 3], u32::MAX);
    check(&[i64::MAX; 3], i64::MAX);
    check(&[i64::MIN, i64::MIN, i64::MIN + 1], i64::MIN + 1);
    check(&[i64::MAX, i64::MIN], 0);
    check(&[u64::MAX, u64::MAX, u64::MAX - 1], u64::MAX - 1);
}

#[test]
fn floats_do_not_overflow() {
    check(&[f16::from_f32(20_000.0); 4], f16::from_f32(20_000.0));
    check(&[f16::MAX; 5], f16::MAX);
    check(&[bf16::MIN; 3], bf16::MIN);
    check(&[f32::MAX; 3], f32::MAX);
    check(&[f64::MAX; 4], f64::MAX);
    check(&[f64::MAX, f64::MAX, f64::MIN, f64::MIN], 0.0);
    check(&[f64::INFINITY, f64::MIN, f64::MIN], f64::INFINITY);
}

#[test]
fn small_floats_keep_their_digits() {
    check(&[f16::from_bits(1); 4], f16::from_bits(1));
    check(&[bf16::from_bits(3); 3], bf16::from_bits(3));
    check(&[f32::from_bits(1); 3], f32::from_bits(1));
    check(&[f64::from_bits(1); 3], f64::from_bits(1));
    check(
        &[256.0, 1.0, 1.0, 2.0].map(bf16::from_f32),
        bf16::from_f32(65.0),
    );
}
