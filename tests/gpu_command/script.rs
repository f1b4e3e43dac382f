//! `scripts/gpu-check`.

use std::process::Output;

use quadrille_stand_ins::Installation;

use crate::{BINARY, said};

fn gpu_check(arguments: &[&str], variables: &[(&str, &str)]) -> Output {
    let gpus = Installation::new().unwrap();
    let mut command = gpus.command(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/gpu-check"));
    command
        .args(["--binary", BINARY, "--quick"])
        .args(arguments);
    command
        .env("TMPDIR", gpus.root())
        .envs(variables.iter().copied());
    command.output().unwrap()
}

#[test]
fn passes_with_a_rank_for_each_gpu() {
    let output = gpu_check(
        &["allgather/ring", "allgather/recursive_doubling"],
        &[("STAND_IN_DEVICES", "3")],
    );
    let said = said(&output);
    for line in [
        "3 ranks on 3 GPU",
        "ok    a killed rank",
        "% of",
        "17 passed, 0 failed, 1 skipped",
    ] {
        assert!(output.status.success() && said.contains(line), "{said}");
    }
}

#[test]
fn passes_with_ranks_that_share_one_gpu() {
    let output = gpu_check(&[], &[("STAND_IN_DEVICES", "1")]);
    let said = said(&output);
    assert!(
        output.status.success() && said.contains("4 ranks on 1 GPU"),
        "{said}"
    );
    assert!(said.contains("25 passed, 0 failed, 0 skipped"), "{said}");
}

#[test]
fn fails_when_a_step_does() {
    let variables = [
        ("STAND_IN_DEVICES", "2"),
        ("STAND_IN_FAULT", "1:ncclBroadcast:1:3"),
    ];
    let output = gpu_check(&["barrier/dissemination"], &variables);
    let said = said(&output);
    assert_eq!(output.status.code(), Some(1), "{said}");
    for line in [
        "FAIL  broadcast/nccl",
        "NCCL error 3",
        "16 passed, 1 failed",
    ] {
        assert!(said.contains(line), "{said}");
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
    let lines = include_str!("../../docs/gpu.md").lines();
    let commands: Vec<_> = lines
        .filter_map(|line| line.strip_prefix("quadrille "))
        .collect();
    assert_eq!(commands.len(), 4);
    for arguments in commands {
        let output = crate::quadrille(&gpus, arguments).output().unwrap();
        assert!(output.status.success(), "{arguments}\n{}", said(&output));
    }
}
