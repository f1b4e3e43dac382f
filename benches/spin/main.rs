//! Times `quadrille check` beside the model checker SPIN, as whole processes, and prints the ratios.
//!
//!     cargo bench --bench spin [-- scale]
//!
//! It needs `spin`, `gcc` and GNU `time`. With `scale`, it also checks three very large schedules.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const QUADRILLE: &str = env!("CARGO_BIN_EXE_quadrille");
const RUNS: usize = 21;
const LARGE: [&str; 3] = [
    "allreduce/ring --ranks 4096",
    "allreduce/recursive_doubling --ranks 1048576",
    "allreduce/two_level --ranks 131072 --ranks-per-node 8",
];

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    std::fs::write(folder.join("ring.pml"), include_str!("ring_allreduce.pml"))?;
    let generate = timed(folder, "spin", "-DN=128 -DCAP=1 -DHINTS -a ring.pml", "")?;
    let compile = timed(
        folder,
        "gcc",
        "-O2 -DSAFETY -DNOFAIR -DVECTORSZ=400000 -DCOLLAPSE -o pan pan.c",
        "",
    )?;
    let spin = timed(folder, "./pan", "-n -m2000000 -w20", "errors: 0")?;
    println!(
        "SPIN, ring of 128 ranks: {spin:.1?}, after {:.1?} to build its verifier",
        generate + compile
    );

    let small = |_| timed(folder, QUADRILLE, "check allreduce/ring --ranks 128", "ok:");
    let mut times = (0..RUNS).map(small).collect::<Result<Vec<_>>>()?;
    times.sort();
    let median = times[RUNS / 2];
    println!(
        "check allreduce/ring --ranks 128: {median:.1?} (median of {RUNS}), {:.0} times faster",
        spin.div_duration_f64(median)
    );

    for case in LARGE
        .iter()
        .filter(|_| std::env::args().any(|argument| argument == "scale"))
    {
        std::fs::copy(QUADRILLE, folder.join("quadrille"))?;
        let time = timed(
            folder,
            "time",
            &format!("-f %M -o peak ./quadrille check {case}"),
            "ok:",
        )?;
        let peak_kib: f64 = std::fs::read_to_string(folder.join("peak"))?
            .trim()
            .parse()?;
        let (share, peak_gib) = (time.div_duration_f64(spin), peak_kib / f64::from(1 << 20));
        println!("check {case}: {time:.1?}, {share:.2} of SPIN's time, {peak_gib:.2} GiB");
    }
    Ok(())
}

/// How long a program takes to succeed and print `expected`.
fn timed(folder: &Path, program: &str, arguments: &str, expected: &str) -> Result<Duration> {
    let start = Instant::now();
    let output = Command::new(program)
        .args(arguments.split(' '))
        .current_dir(folder)
        .output();
    let (output, elapsed) = (
        output.with_context(|| format!("cannot start {program}"))?,
        start.elapsed(),
    );
    let stdout = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && stdout.contains(expected),
        "{program} {arguments} failed:\n{stdout}"
    );
    Ok(elapsed)
}
