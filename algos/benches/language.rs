//! How fast the language turns a file into a schedule.

use criterion::Criterion;
use quadrille_algos::Library;
use quadrille_schedule::{Case, Catalog, Choice, Collective, Layout};

fn main() {
    let mut criterion = Criterion::default().sample_size(10).configure_from_args();
    criterion.bench_function("load/allreduce/rabenseifner", |bencher| {
        bencher.iter(|| Library::new().describe("allreduce/rabenseifner").unwrap());
    });

    let library = Library::new();
    library
        .define(
            "user_ring.star",
            include_str!("../src/starter/allreduce.star"),
        )
        .unwrap();
    let mut group = criterion.benchmark_group("evaluate");
    for (name, ranks) in [
        ("allreduce/ring", 8),
        ("allreduce/ring", 128),
        ("allreduce/ring", 1024),
        ("user_ring.star", 1024),
        ("allreduce/recursive_doubling", 65_536),
        ("allreduce/two_level", 16_384),
    ] {
        let choice = Choice::named(name);
        let case = Case::new(Collective::Allreduce, Layout::blocks(ranks, 8).unwrap());
        group.bench_function(format!("{name}/{ranks}"), |bencher| {
            bencher.iter(|| library.draft(&choice, &case).unwrap())
        });
    }
    group.finish();
    criterion.final_summary();
}
