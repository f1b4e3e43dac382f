//! An emitted program fails `check` as the job failed, and fails again when it is run.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::{folder_with, replay, stalled_mesh};

/// The kind of the first finding of a command on the emitted file, or `ok`.
fn outcome(folder: &Path, command: &[&str]) -> String {
    let mut quadrille = Command::new(env!("CARGO_BIN_EXE_quadrille"));
    let output = quadrille
        .current_dir(folder)
        .args(command)
        .args(["fault.star", "--json"])
        .output()
        .unwrap();
    let report: Value =
        serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}"));
    report["findings"][0]["kind"]
        .as_str()
        .unwrap_or("ok")
        .to_owned()
}

/// What `replay`, `check` and `run --unchecked` each find.
fn outcomes(folder: &Path) -> [String; 3] {
    let report = replay(folder, &[".", "--json", "--emit", "fault.star"]).json();
    let kind = report["findings"][0]["kind"].as_str().unwrap().to_owned();
    [
        kind,
        outcome(folder, &["check"]),
        outcome(folder, &["run", "--unchecked", "-T", "0.2"]),
    ]
}

/// Each rank's one open call: its group's members, its name and its size.
fn open_calls(calls: &[(&[u32], &str, u32)]) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (rank, (members, name, size)) in calls.iter().enumerate() {
        let config = calls
            .iter()
            .filter(|call| call.0.contains(&(rank as u32)))
            .map(|(members, ..)| {
                (
                    format!("g{members:?}"),
                    json!({"ranks": format!("{members:?}")}),
                )
            });
        let entry = json!({
            "process_group": [format!("g{members:?}"), "two\nlines"], "collective_seq_id": 1, "profiling_name": format!("nccl:{name}"),
            "input_sizes": [[size]], "output_sizes": [[size]], "state": "scheduled",
            "frames": [{"name": "step", "filename": "train.py\nfail()", "line": 7}],
        });
        let dump = json!({"version": "2.10", "pg_config": serde_json::Map::from_iter(config), "entries": [entry]});
        std::fs::write(
            folder.path().join(format!("trace_{rank}.json")),
            dump.to_string(),
        )
        .unwrap();
    }
    folder
}

#[test]
fn mismatches_are_reproduced_and_can_be_fixed() {
    let all: &[u32] = &[0, 1, 2];
    let folder = open_calls(&[
        (all, "all_reduce", 8),
        (all, "broadcast", 8),
        (all, "all_reduce", 8),
    ]);
    assert_eq!(outcomes(folder.path()), ["op-mismatch"; 3]);
    let folder = open_calls(&[
        (all, "all_reduce", 8),
        (all, "all_reduce", 8),
        (all, "all_reduce", 9),
    ]);
    assert_eq!(outcomes(folder.path()), ["size-mismatch"; 3]);

    let pair: &[u32] = &[0, 1];
    let message = open_calls(&[(pair, "send 0->1", 8), (pair, "recv 1<-0", 9)]);
    assert_eq!(outcomes(message.path()), ["size-mismatch"; 3]);

    let path = folder.path().join("fault.star");
    std::fs::write(
        &path,
        std::fs::read_to_string(&path)
            .unwrap()
            .replace("data.chunks(2)[0]", "data"),
    )
    .unwrap();
    assert_eq!(outcome(folder.path(), &["check"]), "ok");
}

#[test]
fn cycles_are_reproduced() {
    let groups = open_calls(&[
        (&[0, 1], "all_reduce", 8),
        (&[1, 2], "all_gather", 8),
        (&[0, 2], "barrier", 8),
    ]);
    assert_eq!(outcomes(groups.path()), ["deadlock"; 3]);
    let messages = open_calls(&[(&[0, 1], "recv 0<-1", 8), (&[0, 1], "recv 1<-0", 8)]);
    assert_eq!(outcomes(messages.path()), ["deadlock"; 3]);
}

#[test]
fn a_large_job_shrinks_to_a_few_ranks() {
    let folder = stalled_mesh(64, 42, "tp");
    assert_eq!(
        outcomes(folder.path()),
        ["missing-rank", "unmatched", "deadlock"]
    );
    let program = std::fs::read_to_string(folder.path().join("fault.star")).unwrap();
    assert!(
        program.contains("Ranks 0 to 2 stand for the job's ranks 40, 41, 42."),
        "{program}"
    );
}

#[test]
fn a_bad_colour_is_reproduced() {
    let folder = folder_with(
        "job.log",
        "[rank2]: RuntimeError: Color must be a non-negative value or NCCL_SPLIT_NOCOLOR (-1), but got -77\n",
    );
    assert_eq!(outcomes(folder.path()), ["invalid-color"; 3]);
}
