//! The host's reduction kernels, beside a plain copy of as many bytes.

use std::hint::black_box;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use quadrille_exec::{Element, ReduceOp, bf16, f16, reduce};

/// Three buffers of this size fit in a core's own cache, so the kernel is what is measured.
const BYTES: usize = 64 << 10;

fn kernels(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("reduce");
    group.throughput(Throughput::Bytes(BYTES as u64));
    let (from, mut into) = (vec![1_u8; BYTES], vec![0; BYTES]);
    group.bench_function("copy", |bencher| {
        bencher.iter(|| black_box(&mut into).copy_from_slice(&from));
    });
    group.finish();
    kernel(criterion, 1.5_f32);
    kernel(criterion, 1.5_f64);
    kernel(criterion, f16::ONE);
    kernel(criterion, bf16::ONE);
    kernel(criterion, 3_i8);
    kernel(criterion, 3_i32);
}

fn kernel<T: Element>(criterion: &mut Criterion, value: T) {
    let mut group = criterion.benchmark_group("reduce");
    group.throughput(Throughput::Bytes(BYTES as u64));
    let [left, right, mut into] = [(); 3].map(|()| vec![value; BYTES / size_of::<T>()]);
    for op in [ReduceOp::Sum, ReduceOp::Max] {
        group.bench_function(format!("{}/{op}", T::DATA_TYPE), |bencher| {
            bencher.iter(|| reduce(op, &left, &right, black_box(&mut into)));
        });
    }
    group.finish();
}

criterion_group!(benches, kernels);
criterion_main!(benches);
