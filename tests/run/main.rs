//! `quadrille run` and `quadrille doctor`, as a user calls them.

mod library;
mod privacy;
mod processes;
mod unchecked;
mod usage;

use std::process::{Command, Output};

use serde_json::Value;

fn command(line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_quadrille"));
    command.env(
        "QUADRILLE_DUMP_DIR",
        concat!(env!("CARGO_TARGET_TMPDIR"), "/dumps"),
    );
    command.args(line.split_whitespace());
    command
}

/// The exit status, and all that was printed.
fn outcome(
    Output {
        status,
        stdout,
        stderr,
    }: Output,
) -> (Option<i32>, String) {
    (
        status.code(),
        String::from_utf8([stdout, stderr].concat()).unwrap(),
    )
}

fn quadrille(line: &str) -> (Option<i32>, String) {
    outcome(command(line).output().unwrap())
}

/// The rows of a run in which every result was validated and right.
#[track_caller]
fn right_rows((status, text): (Option<i32>, String)) -> Vec<Value> {
    assert_eq!(status, Some(0), "{text}");
    let object: Value = serde_json::from_str(&text).expect(&text);
    let rows = object["rows"].as_array().unwrap();
    assert!(
        !rows.is_empty() && rows.iter().all(|row| row["wrong"] == 0),
        "{text}"
    );
    rows.clone()
}

#[track_caller]
fn run(arguments: &str) -> Vec<Value> {
    right_rows(quadrille(&format!("run {arguments} --json")))
}
