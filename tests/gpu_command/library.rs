//! The algorithm library, and NCCL's own collectives.

use quadrille_algos::Library;
use quadrille_stand_ins::Installation;
use rayon::prelude::*;

use crate::{quadrille, said, validated_rows};

const SMALL: &str = "--count 0 --count 1 --count 7 -n 0";

/// Runs each algorithm at the rank counts where its preconditions hold.
fn sweep(backend: &str, rank_counts: impl Fn(usize) -> Vec<usize> + Sync, flags: &str) {
    let (gpus, names) = (Installation::new().unwrap(), Library::names());
    let applies = |name: &str, ranks: usize| {
        let check = quadrille(&gpus, &format!("check {name} --ranks {ranks}"))
            .output()
            .unwrap();
        assert!(
            check.status.success() || said(&check).contains("no case met the preconditions"),
            "{}",
            said(&check)
        );
        check.status.success()
    };
    let runs = names.par_iter().enumerate().map(|(index, name)| {
        let sizes: Vec<_> = rank_counts(index)
            .into_iter()
            .filter(|&ranks| applies(name, ranks))
            .collect();
        for ranks in &sizes {
            let run = format!("run {name} --backend {backend} --ranks {ranks} {flags}");
            assert!(validated_rows(&mut quadrille(&gpus, &run)) > 0, "{run}");
        }
        assert!(!sizes.is_empty(), "{name} was not run");
        sizes.len()
    });
    println!(
        "{} runs of {} algorithms on {backend}",
        runs.sum::<usize>(),
        names.len()
    );
}

#[test]
fn every_algorithm_runs_on_nccl() {
    sweep("nccl", |index| vec![4, [3, 5, 6][index % 3]], SMALL);
}

#[test]
fn every_algorithm_runs_on_one_card() {
    sweep("cuda", |index| vec![4, [5, 7, 9][index % 3]], SMALL);
}

#[test]
#[ignore = "takes minutes"]
fn every_algorithm_runs_on_nccl_at_every_size() {
    sweep(
        "nccl",
        |_| (1..=9).collect(),
        &format!("{SMALL} --count 1000003"),
    );
}

#[test]
fn nested_splits_run_on_a_scattered_layout_with_and_without_graphs() {
    let gpus = Installation::new().unwrap();
    for name in [
        "allreduce/two_level",
        "allreduce/han",
        "broadcast/han",
        "allgather/han",
    ] {
        for flags in ["--backend nccl", "--backend nccl -G 1", "--backend cuda"] {
            let run =
                format!("run {name} --layout 0,1,2,2,1,0 --count 7 --count 100003 -n 2 {flags}");
            assert!(validated_rows(&mut quadrille(&gpus, &run)) >= 2, "{run}");
        }
    }
}

#[test]
fn every_type_and_operator_validates() {
    let gpus = Installation::new().unwrap();
    for backend in ["nccl", "cuda"] {
        let run = format!(
            "run allreduce/ring --backend {backend} --ranks 3 -d all -o all --count 1031 -n 0"
        );
        assert_eq!(validated_rows(&mut quadrille(&gpus, &run)), 12 * 5 * 2);
    }
}

#[test]
fn nccls_own_collectives_validate() {
    let gpus = Installation::new().unwrap();
    let run = |name, flags| {
        let run = format!("run {name}/nccl --backend nccl {flags}");
        assert!(validated_rows(&mut quadrille(&gpus, &run)) > 0, "{run}");
    };
    for name in [
        "allreduce",
        "reduce",
        "reduce_scatter",
        "allgather",
        "broadcast",
        "alltoall",
        "gather",
        "scatter",
        "barrier",
    ] {
        run(name, format!("--ranks 1 {SMALL}"));
        run(name, format!("--ranks 3 -r 1 -o all {SMALL}"));
    }
    for data_type in ["i8", "u8", "i32", "u32", "i64", "u64", "f16", "bf16", "f64"] {
        run(
            "allreduce",
            format!("--ranks 2 -d {data_type} -o all --count 99 -n 0"),
        );
    }
}

#[test]
fn what_nccl_lacks_is_refused() {
    let gpus = Installation::new().unwrap();
    for (run, why) in [
        ("scan/nccl --backend nccl", "NCCL has no scan"),
        (
            "allreduce/nccl --backend nccl -d i16",
            "NCCL cannot reduce int16",
        ),
        ("allreduce/nccl --backend cuda", "`nccl` back end"),
    ] {
        let output = quadrille(&gpus, &format!("run {run} --ranks 2 --count 1"))
            .output()
            .unwrap();
        assert!(
            !output.status.success() && said(&output).contains(why),
            "{}",
            said(&output)
        );
    }
}

#[test]
fn a_user_can_force_nccl_to_block() {
    let gpus = Installation::new().unwrap();
    let mut run = quadrille(
        &gpus,
        "run allreduce/two_level --backend nccl --ranks 4 --count 7",
    );
    assert_eq!(validated_rows(run.env("NCCL_COMM_BLOCKING", "1")), 2);
}
