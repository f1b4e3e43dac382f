//! Times calls on this machine, through `quadrille run`, which also validates their results.

use std::env;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use quadrille_driver::run::RunRow;
use quadrille_driver::tune::TimedCalls;
use quadrille_exec::Backend;
use quadrille_schedule::Choice;
use serde::Deserialize;

use crate::file::temporary;
use crate::process;

/// A size's time is the median of this many passes over all sizes.
const CYCLES: usize = 5;
const CALLS_PER_CYCLE: u32 = 8;

#[derive(Deserialize)]
struct PrintedRows {
    rows: Vec<RunRow>,
}

/// The seconds at each size, under the rules file whose text is `rules`.
pub fn run(
    calls: TimedCalls<'_>,
    choice: &Choice,
    rules: &str,
    backend: Backend,
) -> Result<Vec<f64>> {
    let (folder, nodes) = (env::temp_dir(), calls.group.layout.nodes());
    let file = temporary(&folder, 0o600, rules.as_bytes())
        .with_context(|| format!("cannot write a file in {}", folder.display()))?;
    let output = process::before("tune")?
        .args(["run", &choice.name, "--out-of-place", "--json"])
        .args(["--average=max", "--rules"])
        .arg(file.path())
        .args([format!("--layout={nodes}"), format!("--backend={backend}")])
        .arg(format!("--run-cycles={CYCLES}"))
        .arg(format!("--iters={CALLS_PER_CYCLE}"))
        .arg(format!("--count={}", calls.counts().dedup().join(",")))
        .output()
        .context("cannot start the ranks")?;
    let printed = String::from_utf8_lossy(&output.stdout);
    let complaint = String::from_utf8_lossy(&output.stderr);
    let why = match complaint.is_empty() {
        true => printed.trim(),
        false => complaint.trim().trim_start_matches("error: "),
    };
    ensure!(output.status.success(), "measuring {calls} failed: {why}");
    let table: PrintedRows = serde_json::from_str(&printed)?;
    let median = |count| {
        let rows = table.rows.iter().filter(|row| row.count == count);
        let times = rows.filter_map(|row| row.time_us);
        let middle = times.sorted_by(f64::total_cmp).nth(CYCLES / 2);
        Ok(middle.context("`run` left out a size")? * 1e-6)
    };
    calls.counts().map(median).collect()
}
