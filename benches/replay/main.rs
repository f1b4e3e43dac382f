//! Times `quadrille replay` beside PyTorch's `torchfrtrace` on the dumps of 1,024 ranks.
//!
//!     cargo bench --bench replay [-- alone]
//!
//! It needs `python3`, GNU `time` and, unless `alone`, `torchfrtrace`, which takes minutes.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

const QUADRILLE: &str = env!("CARGO_BIN_EXE_quadrille");
const GENERATOR: &str = concat!(
    env!("CARGO_MANIFEST_DIR"),
    "/benches/replay/gen_large_fr.py"
);
const CULPRIT: u32 = 682;
const RUNS: usize = 5;

struct Cost {
    wall_s: f64,
    cpu_s: f64,
    peak_mib: f64,
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    measure(
        folder,
        &[
            "python3",
            GENERATOR,
            "dumps",
            "--ranks",
            "1024",
            "--culprit",
            &CULPRIT.to_string(),
        ],
    )?;

    let replay = |_| {
        let (cost, output) = measure(folder, &[QUADRILLE, "replay", "dumps", "--json"])?;
        let report: serde_json::Value = serde_json::from_str(&output)?;
        let findings = report["findings"].as_array().context("no findings")?;
        let culprits = findings
            .iter()
            .map(|finding| &finding["culprits"])
            .collect_vec();
        ensure!(
            culprits == [&serde_json::json!([CULPRIT])],
            "the culprits are {culprits:?}"
        );
        Ok(cost)
    };
    let mut costs = (0..RUNS).map(replay).collect::<Result<Vec<Cost>>>()?;
    costs.sort_by(|a, b| a.wall_s.total_cmp(&b.wall_s));
    let ours = &costs[RUNS / 2];
    println!("replay names rank {CULPRIT}: {ours} (median of {RUNS})");
    if std::env::args().any(|argument| argument == "alone") {
        return Ok(());
    }

    let (peer, output) = measure(folder, &["torchfrtrace", "dumps", "--prefix", "trace_"])?;
    let named = output
        .lines()
        .filter(|line| line.contains("missing ranks"))
        .unique();
    println!("torchfrtrace: {peer}; {}", named.take(16).join("; "));
    println!(
        "replay is {:.0} times faster, and takes {:.0} times less CPU",
        peer.wall_s / ours.wall_s,
        peer.cpu_s / ours.cpu_s
    );
    Ok(())
}

/// What a command costs, and all that it prints.
fn measure(folder: &Path, command: &[&str]) -> Result<(Cost, String)> {
    let mut time = Command::new("time");
    let output = time
        .args(["-q", "-f", "%e %U %S %M", "-o", "cost"])
        .args(command)
        .current_dir(folder)
        .output()
        .context("GNU time")?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    // `replay` exits with 1 when it finds a fault.
    ensure!(
        output.status.code() == Some((command[0] == QUADRILLE).into()),
        "{command:?} failed: {text}"
    );
    let figures = std::fs::read_to_string(folder.join("cost"))?;
    let figures = figures
        .split_whitespace()
        .filter_map(|figure| figure.parse::<f64>().ok());
    let (wall_s, user_s, system_s, peak_kib) = figures.collect_tuple().context("four figures")?;
    Ok((
        Cost {
            wall_s,
            cpu_s: user_s + system_s,
            peak_mib: peak_kib / 1024.0,
        },
        text,
    ))
}

impl std::fmt::Display for Cost {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{:.2} s, {:.2} CPU s, {:.0} MiB",
            self.wall_s, self.cpu_s, self.peak_mib
        )
    }
}
