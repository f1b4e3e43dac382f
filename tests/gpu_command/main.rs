//! The unmodified binary on its GPU back ends, against the stand-ins.

mod injection;
mod library;
mod loading;
mod script;
mod selection;

use std::process::{Command, Output};

use quadrille_stand_ins::{COMPLAINT, Installation};
use serde_json::Value;

const BINARY: &str = env!("CARGO_BIN_EXE_quadrille");

fn quadrille(gpus: &Installation, arguments: &str) -> Command {
    let mut command = gpus.command(BINARY);
    command.args(arguments.split_whitespace());
    command.env("QUADRILLE_DUMP_DIR", gpus.root());
    command
}

/// Everything that a process printed.
fn said(output: &Output) -> String {
    String::from_utf8_lossy(&[&output.stdout[..], &output.stderr].concat()).into_owned()
}

/// Runs a command that must succeed and break no rule, and returns how many rows it validated.
fn validated_rows(command: &mut Command) -> usize {
    let output = command.arg("--json").output().unwrap();
    let said = said(&output);
    assert!(
        output.status.success() && !said.contains(COMPLAINT),
        "{command:?}\n{said}"
    );
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let rows = report["rows"].as_array().unwrap();
    assert!(
        rows.iter().all(|row| row["wrong"] == 0),
        "{command:?}\n{said}"
    );
    rows.len()
}
