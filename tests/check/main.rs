//! `quadrille check`, `list` and `new`, as a user runs them.

mod bad_input;
mod calls;
mod corpus;
mod faults;
mod findings;
mod gallery;
mod library;
mod msccl;
mod rules;
mod sweep;

use std::path::Path;
use std::process::Command;

use serde_json::Value;

struct Ran {
    status: i32,
    stdout: String,
    stderr: String,
}

fn quadrille_in(folder: &Path, arguments: &[&str]) -> Ran {
    let output = Command::new(env!("CARGO_BIN_EXE_quadrille"))
        .current_dir(folder)
        .args(arguments)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Ran {
        status: output.status.code().unwrap(),
        stdout: text(output.stdout),
        stderr: text(output.stderr),
    }
}

fn quadrille(arguments: &str) -> Ran {
    quadrille_in(
        Path::new("."),
        &arguments.split_whitespace().collect::<Vec<_>>(),
    )
}

/// Runs `command`, which names the file, in a folder that holds only that file.
fn with_file(name: &str, text: &str, command: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join(name), text).unwrap();
    quadrille_in(
        folder.path(),
        &command.split_whitespace().collect::<Vec<_>>(),
    )
}

impl Ran {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|_| panic!("{}{}", self.stdout, self.stderr))
    }

    /// The distinct kinds of finding, joined by `+`, with a `?` after warnings.
    fn kinds(&self) -> String {
        let json = self.json();
        let kind = |finding: &Value| {
            format!(
                "{}{}",
                finding["kind"].as_str().unwrap(),
                if finding["severity"] == "warning" {
                    "?"
                } else {
                    ""
                }
            )
        };
        let mut kinds: Vec<String> = json["findings"]
            .as_array()
            .unwrap()
            .iter()
            .map(kind)
            .collect();
        kinds.dedup();
        kinds.join("+")
    }

    #[track_caller]
    fn assert_refused(&self, message: &str) {
        assert_eq!(self.status, 2, "{}{}", self.stdout, self.stderr);
        assert!(self.stderr.contains(message), "{}", self.stderr);
    }
}

#[test]
fn list_names_each_algorithm_with_its_collective() {
    let listed = quadrille("list all_gather --json").json();
    let algorithms = listed["algorithms"].as_array().unwrap();
    assert!(
        algorithms
            .iter()
            .any(|algorithm| algorithm["name"] == "allgather/bruck")
    );
    assert!(algorithms.iter().all(|algorithm| {
        algorithm["collective"]
            .as_str()
            .unwrap()
            .starts_with("allgather")
    }));
}

#[test]
fn new_writes_a_right_algorithm_and_never_overwrites() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(quadrille_in(folder.path(), &["new", "mine"]).status, 0);
    assert_eq!(
        quadrille_in(folder.path(), &["check", "mine.star", "--ranks", "5"]).status,
        0
    );
    quadrille_in(folder.path(), &["new", "mine.star"]).assert_refused("cannot create mine.star");
}
