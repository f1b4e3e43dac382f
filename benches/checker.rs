//! The checker and the lowering, on schedules that are already built.

use criterion::{BatchSize, Criterion, Throughput};
use quadrille::{Case, Choice, Collective, Layout, Library, Verdict, check, instantiate, verify};

fn main() {
    let mut criterion = Criterion::default().sample_size(20).configure_from_args();
    let library = Library::new();
    for (name, ranks) in [
        ("allreduce/ring", 128),
        ("allreduce/recursive_doubling", 4096),
        ("allreduce/two_level", 4096),
    ] {
        let case = Case::new(
            Collective::Allreduce,
            Layout::blocks(ranks, 8).expect("a valid layout"),
        );
        // A schedule remembers its matching, so each run gets a fresh one.
        let schedule =
            || instantiate(&library, &Choice::named(name), &case).expect("a library algorithm");
        let mut group = criterion.benchmark_group(format!("{name}/{ranks}"));
        group.throughput(Throughput::Elements(schedule().op_count() as u64));
        group.bench_function("check", |bencher| {
            bencher.iter_batched_ref(
                schedule,
                |schedule| assert_eq!(check(schedule).verdict(), Verdict::Ok),
                BatchSize::PerIteration,
            );
        });
        group.bench_function("verify", |bencher| {
            bencher.iter_batched_ref(
                schedule,
                |schedule| assert!(verify(schedule).is_ok()),
                BatchSize::PerIteration,
            );
        });
    }
    criterion.final_summary();
}
