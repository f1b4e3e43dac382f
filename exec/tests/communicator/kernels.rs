use quadrille_exec::{Element, ReduceOp, bf16, f16, reduce};

const OPS: [ReduceOp; 4] = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Min, ReduceOp::Max];

/// The definition, one element at a time.
fn expected(op: ReduceOp, a: f32, b: f32) -> f32 {
    let result = match op {
        ReduceOp::Sum => a + b,
        ReduceOp::Prod => a * b,
        ReduceOp::Min => std::cmp::min_by(a, b, f32::total_cmp),
        _ => std::cmp::max_by(a, b, f32::total_cmp),
    };
    let invalid = a.is_nan() || b.is_nan() || result.is_nan();
    if invalid {
        f32::from_bits(0x7fc0_0000)
    } else {
        result
    }
}

/// Every value against each of a few awkward ones, both ways round, at a length that leaves a tail.
fn check<T: Element>(values: &[T], widen: fn(T) -> f32, narrow: fn(f32) -> T) {
    let awkward = [0.0, -0.0, 1.5, -3e-7, 6e4, f32::INFINITY, -f32::NAN].map(narrow);
    for (op, other) in OPS
        .into_iter()
        .flat_map(|op| awkward.map(|other| (op, other)))
    {
        let others = vec![other; values.len()];
        for (left, right) in [(values, &others[..]), (&others, values)] {
            let mut results = others.clone();
            reduce(op, left, right, &mut results);
            for (&value, result) in values.iter().zip(results) {
                let (a, b) = (widen(value), widen(other));
                let wanted = widen(narrow(expected(op, a, b)));
                assert_eq!(
                    widen(result).to_bits(),
                    wanted.to_bits(),
                    "{op} of {a} and {b}"
                );
            }
        }
    }
}

#[test]
fn floats_give_the_same_bits_either_way_round() {
    let patterns = || (0..=u16::MAX).chain([0x8000, 0xffff, 1]);
    let singles =
        patterns().map(|bits| f32::from_bits(u32::from(bits) << 16 | u32::from(bits & 1)));
    check(&Vec::from_iter(singles), |value| value, |value| value);
    check(
        &Vec::from_iter(patterns().map(f16::from_bits)),
        f16::to_f32,
        f16::from_f32,
    );
    check(
        &Vec::from_iter(patterns().map(bf16::from_bits)),
        bf16::to_f32,
        bf16::from_f32,
    );
}

#[test]
fn integers_wrap() {
    let mut results = [0_i8; 2];
    reduce(ReduceOp::Sum, &[127, -128], &[1, -1], &mut results);
    assert_eq!(results, [-128, 127]);
    reduce(ReduceOp::Prod, &[16, -128], &[17, -1], &mut results);
    assert_eq!(results, [16, -128]);
}
