//! Starts the ranks of a local job as copies of this process.

use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{env, io, process, thread};

use anyhow::{Context, Result, anyhow};

use super::{Args, failure};
use crate::Status;

/// How long the other ranks have to notice that one has failed. A frozen one never does.
const GRACE: Duration = Duration::from_secs(3);

pub fn run(args: &Args, ranks: u32) -> Result<Status> {
    let token = format!("{:032x}", rand::random::<u128>());
    // From the wheel, this process is Python, whose own arguments come before the command's,
    // and which finds its virtual environment by the name that it was called by.
    let arguments = Vec::from_iter(env::args_os().skip(1));
    let command = arguments.iter().position(|argument| argument == "run");
    let (before, after) = arguments.split_at(command.context("cannot read the command line")?);
    let mut children = Ranks(Vec::new());
    for rank in 0..ranks {
        let child = Command::new(env::current_exe()?)
            .arg0(env::args_os().next().unwrap_or_default())
            .args(before)
            .args(["run", "--launched"])
            .args(after.iter().skip(1))
            .envs(["RANK", "LOCAL_RANK"].map(|name| (name, rank.to_string())))
            .envs(["WORLD_SIZE", "LOCAL_WORLD_SIZE"].map(|name| (name, ranks.to_string())))
            .env("QUADRILLE_TOKEN", &token)
            // NCCL would listen on the host's network, which a local job does not need.
            .env(
                "NCCL_SOCKET_IFNAME",
                env::var_os("NCCL_SOCKET_IFNAME").unwrap_or("lo".into()),
            )
            .env_remove("QUADRILLE_ADDRESS")
            .stdin(Stdio::piped())
            .spawn();
        children
            .0
            .push(child.with_context(|| format!("cannot start rank {rank}"))?);
    }
    let mut failed_at = None;
    loop {
        let ends = children.0.iter_mut().map(Child::try_wait);
        let ends = ends.collect::<io::Result<Vec<_>>>()?;
        if ends.iter().flatten().any(|end| !end.success()) {
            failed_at.get_or_insert_with(Instant::now);
        }
        if ends.iter().all(Option::is_some) || failed_at.is_some_and(|at| at.elapsed() > GRACE) {
            return Ok(verdict(args, &ends));
        }
        thread::sleep(Duration::from_millis(5));
    }
}

/// In a rank that [`run`] started: its standard input closes when `run` is killed.
pub fn exit_with_parent() {
    thread::spawn(|| {
        let _ = io::stdin().read(&mut [0]);
        process::exit(1);
    });
}

fn verdict(args: &Args, ends: &[Option<ExitStatus>]) -> Status {
    // Rank 0 writes the results, if it gets to its end.
    if !matches!(ends[0].and_then(|end| end.code()), Some(0..=3)) {
        failure::write_json(args, &anyhow!("rank 0 did not finish"), Status::Fault);
    }
    for (rank, end) in ends.iter().enumerate() {
        match end {
            None => eprintln!("error: rank {rank} did not stop, and is killed"),
            Some(end) if !matches!(end.code(), Some(0..=2)) => {
                eprintln!("error: rank {rank} ended with {end}")
            }
            Some(_) => {}
        }
    }
    let mut codes = ends.iter().map(|end| end.and_then(|end| end.code()));
    match codes.clone().all(|code| code == Some(0)) {
        true => Status::Ok,
        false if codes.any(|code| code == Some(2)) => Status::BadInput,
        false => Status::Fault,
    }
}

/// Leaves no rank behind, however `run` ends.
struct Ranks(Vec<Child>);

impl Drop for Ranks {
    fn drop(&mut self) {
        for child in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}
