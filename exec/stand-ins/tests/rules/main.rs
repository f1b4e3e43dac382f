//! Each rule of the stand-ins, kept by one caller and broken by another that differs in one thing.
//! The callers go through cudarc's own wrappers, not the product.

#![allow(unsafe_code, clippy::macro_metavars_in_unsafe)]

mod caller;
mod driver;
mod nccl;

use std::io::Read;
use std::os::unix::fs::symlink;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

use caller::Caller;
use quadrille_stand_ins::{BROKEN_RULE, COMPLAINT, Installation};

/// What becomes of the wrong caller.
#[derive(Debug, PartialEq)]
enum Fate {
    Succeeds,
    Told(&'static str),
    Hangs,
    Crashes,
    /// Its own assertion fails.
    Misbehaves,
}

/// Defines tests that run themselves again as one process a rank, first right and then wrong.
#[macro_export]
macro_rules! rules {
    ($($name:ident: $ranks:literal, $fate:expr, |$caller:ident, $wrong:ident| $body:expr;)+) => {$(
        #[test]
        fn $name() {
            use $crate::Fate::*;
            let name = concat!(module_path!(), "::", stringify!($name));
            $crate::prove(name, $ranks, $fate, |$caller, $wrong| { $body; });
        }
    )+};
}

fn prove(test: &str, ranks: usize, fate: Fate, scenario: fn(&mut Caller, bool)) {
    if let Ok(wrong) = env::var("WRONG") {
        let mut caller = Caller::new();
        scenario(&mut caller, wrong == "true");
        return caller.finish();
    }
    let test = test.split_once("::").unwrap().1;
    assert_eq!(run(test, ranks, &Fate::Succeeds), Ok(()));
    assert_eq!(run(test, ranks, &fate), Ok(()));
}

fn run(test: &str, ranks: usize, expected: &Fate) -> Result<(), String> {
    let gpus = Installation::new().unwrap();
    for (library, name) in [
        (Installation::NCCL, "libnccl.so"),
        (Installation::NVRTC, "libnvrtc.so"),
    ] {
        symlink(
            gpus.root().join(library),
            gpus.root().join("driver").join(name),
        )
        .unwrap();
    }
    let wrong = *expected != Fate::Succeeds;
    let start = |rank: usize| {
        let mut command = gpus.command(env::current_exe().unwrap());
        command
            .args(["--exact", test, "--nocapture"])
            .current_dir(gpus.root());
        command
            .env("RANK", rank.to_string())
            .env("WORLD_SIZE", ranks.to_string());
        command
            .env("WRONG", wrong.to_string())
            .envs(wrong.then_some(("STAND_IN_PATIENCE_MS", "300")));
        command
            .stdout(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let mut children: Vec<Child> = (0..ranks).map(start).collect();
    let limit = Duration::from_secs(if *expected == Fate::Hangs { 1 } else { 60 });
    let started = Instant::now();
    let (all_ended, failure) = loop {
        let ended: Vec<_> = children
            .iter_mut()
            .filter_map(|child| child.try_wait().unwrap())
            .collect();
        let failure = ended.iter().copied().find(|status| !status.success());
        if ended.len() == ranks || failure.is_some() || started.elapsed() > limit {
            break (ended.len() == ranks, failure);
        }
        thread::sleep(Duration::from_millis(2));
    };
    let mut said = String::new();
    for mut child in children {
        child.kill().unwrap();
        child
            .stderr
            .take()
            .unwrap()
            .read_to_string(&mut said)
            .unwrap();
        child.wait().unwrap();
    }
    let as_expected = match (expected, failure) {
        (Fate::Succeeds, None) => all_ended,
        (Fate::Hangs, None) => !all_ended,
        (Fate::Crashes, Some(status)) => status.signal().is_some(),
        (Fate::Misbehaves, Some(_)) => said.contains("assertion"),
        (Fate::Told(rule), Some(status)) => {
            let mut complaints = said.lines().filter(|line| line.starts_with(COMPLAINT));
            status.code() == Some(BROKEN_RULE) && complaints.any(|line| line.contains(rule))
        }
        _ => false,
    };
    as_expected
        .then_some(())
        .ok_or(format!("expected {expected:?}, got {failure:?}: {said}"))
}
