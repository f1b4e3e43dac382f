//! `scripts/gpu-check`.

use std::process::Output;

use quadrille_stand_ins::Installation;

use crate::{REUSE_PAGES, binary, said};

fn gpu_check(arguments: &[&str], variables: &[(&str, &str)]) -> Output {
    let gpus = Installation::new().unwrap();
    let mut command = gpus.command(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gpu-check"));
    command.arg("--binary").arg(binary()).args(arguments);
    command
        .env("TMPDIR", gpus.root())
        // Hides a PyTorch that is installed here. The package's own tests cover those steps.
        .env("PYTHONHOME", gpus.root())
        .envs(variables.iter().copied());
    command.output().unwrap()
}

#[test]
fn with_a_rank_for_each_gpu_only_a_broken_step_fails() {
    let output = gpu_check(
        &["--quick", "allgather/ring", "allgather/recursive_doubling"],
        &[
            ("STAND_IN_DEVICES", "3"),
            ("STAND_IN_FAULT", "1:ncclBroadcast:1:3"),
        ],
    );
    let said = said(&output);
    for line in [
        "3 ranks on 3 GPU",
        "ok    a killed rank",
        "FAIL  broadcast/nccl",
        "NCCL error 3",
        "% of",
        "skip  PyTorch",
        "18 passed, 1 failed, 2 skipped",
    ] {
        assert!(
            output.status.code() == Some(1) && said.contains(line),
            "{said}"
        );
    }
}

#[test]
#[ignore = "takes a minute"]
fn passes_with_ranks_that_share_one_gpu() {
    for (arguments, lines) in [
        (
            &["--quick", "--ranks", "2"][..],
            ["2 ranks on 1 GPU", "27 passed, 0 failed"],
        ),
        (
            &["--kernels", "64K"],
            ["4 ranks on 1 GPU", "ok    scatter/linear, nccl"],
        ),
    ] {
        let output = gpu_check(arguments, &[("STAND_IN_DEVICES", "1"), REUSE_PAGES]);
        let said = said(&output);
        let has_lines = lines.iter().all(|line| said.contains(line));
        assert!(output.status.success() && has_lines, "{said}");
        println!("{arguments:?}: {}", said.lines().last().unwrap());
    }
}

#[test]
fn refuses_a_machine_without_a_gpu_and_bad_usage() {
    assert_eq!(
        gpu_check(&[], &[("STAND_IN_DEVICES", "0")]).status.code(),
        Some(2)
    );
    assert_eq!(gpu_check(&["--ranks", "many"], &[]).status.code(), Some(2));
}

#[test]
fn the_commands_in_the_manual_work() {
    let gpus = Installation::new().unwrap();
    let lines = include_str!("../../docs/guides/gpu.md").lines();
    let commands: Vec<_> = lines
        .filter_map(|line| line.strip_prefix("quadrille "))
        .collect();
    assert_eq!(commands.len(), 4);
    for arguments in commands {
        let output = crate::quadrille(&gpus, arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}\n{}", said(&output));
    }
}
