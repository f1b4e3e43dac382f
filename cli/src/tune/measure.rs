//! Times calls on this machine, through `quadrille run`, which also validates their results.

use std::env;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use quadrille_exec::Backend;
use serde::Deserialize;

use super::stopwatch::Calls;
use crate::report::file::temporary;

/// A size's time is the median of this many passes over all sizes.
const CYCLES: usize = 5;
const CALLS_PER_CYCLE: u32 = 8;

#[derive(Deserialize)]
struct Table {
    rows: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    count: u64,
    time_us: f64,
}

/// The seconds at each size of `COLLECTIVE/algorithm`, under the `[[rule]]`s in `rules`.
pub fn run(calls: Calls<'_>, algorithm: &str, rules: &str, backend: Backend) -> Result<Vec<f64>> {
    let (folder, rules) = (env::temp_dir(), super::rules::file("", rules));
    let file = temporary(&folder, 0o600, rules.as_bytes())
        .with_context(|| format!("cannot write a file in {}", folder.display()))?;
    let (name, nodes) = (
        format!("{}/{algorithm}", calls.collective),
        calls.group.layout.nodes(),
    );
    let output = Command::new(env::current_exe()?)
        .args([
            "run",
            &name,
            "--out-of-place",
            "--json",
            "--average=max",
            "--rules",
        ])
        .arg(file.path())
        .args([format!("--layout={nodes}"), format!("--backend={backend}")])
        .args([
            format!("--run-cycles={CYCLES}"),
            format!("--iters={CALLS_PER_CYCLE}"),
        ])
        .arg(format!("--count={}", calls.counts().dedup().join(",")))
        .output()
        .context("cannot start the ranks")?;
    let [printed, complaint] =
        [&output.stdout, &output.stderr].map(|it| String::from_utf8_lossy(it));
    ensure!(
        output.status.success(),
        "measuring {} on {} failed: {}",
        calls.collective,
        calls.group,
        if complaint.is_empty() {
            printed.trim()
        } else {
            complaint.trim().trim_start_matches("error: ")
        }
    );
    let table: Table = serde_json::from_str(&printed)?;
    let median = |count| {
        let rows = table.rows.iter().filter(|row| row.count == count);
        let middle = rows
            .map(|row| row.time_us)
            .sorted_by(f64::total_cmp)
            .nth(CYCLES / 2);
        Ok(middle.context("`run` left out a size")? * 1e-6)
    };
    calls.counts().map(median).collect()
}
