//! `quadrille check`.

mod repeat;

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use quadrille_check::{Policy, Runtime};
use quadrille_driver::check::{CheckOptions, Checked, check, check_rules};
use quadrille_driver::names::{is_file_of, library};
use quadrille_report::check as report;
use quadrille_schedule::Collective;

use crate::console::{Console, ExitCode, print};
use crate::flags::sizes;
use crate::flags::target::TargetArgs;
use crate::output::{OutputKind, Outputs};
use crate::watch;

#[derive(Clone, clap::Args)]
pub struct CheckArgs {
    #[command(flatten)]
    target: TargetArgs,
    /// Check real counts rather than all: one count, or a list for a `v` form
    #[arg(long, value_name = "COUNTS")]
    count: Option<String>,
    /// Only the form with this name, for an algorithm that has an even and a `v` form
    #[arg(long, value_name = "NAME")]
    collective: Option<Collective>,
    /// Also fail each rank at each step, with a crash and with an error
    #[arg(long)]
    faults: bool,
    /// What ranks do about a fault; implies --faults [default: the file's `on_fault`, else abort]
    #[arg(long, value_name = "return|mark|abort|shrink")]
    policy: Option<Policy>,
    /// Whose rules on the order of calls across groups apply, instead of those that the file declares
    #[arg(long, value_parser = ["nccl", "mpi"], ignore_case = true)]
    runtime: Option<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Check only part I of N of a sweep, counted from 1
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<(usize, usize)>,
    /// Also say which preconditions the sweep passes without
    #[arg(long)]
    loosen: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page that draws each counterexample
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Check again each time that one of the files is saved
    #[arg(long)]
    watch: bool,
}

fn shard(text: &str) -> Result<(usize, usize)> {
    let (part, parts) = text.split_once('/').context("expected I/N, such as 2/8")?;
    let (part, parts): (usize, usize) = (part.trim().parse()?, parts.trim().parse()?);
    ensure!((1..=parts).contains(&part), "I must be from 1 to N");
    Ok((part - 1, parts))
}

pub fn main(args: &CheckArgs) -> Result<ExitCode> {
    let files = args.target.files();
    let page = (args.html.as_ref(), OutputKind::Page);
    let outputs = Outputs::new([page], &files, args.json)?;
    if args.watch {
        watch::repeat(&files, args.json, || check_once(args, &outputs));
    }
    check_once(args, &outputs)
}

fn check_once(args: &CheckArgs, outputs: &Outputs) -> Result<ExitCode> {
    let (mut checked, name) = (run_check(args)?, &args.target.algorithm);
    let verdict = checked.report.verdict_if(args.strict);
    let command = |it| {
        repeat::command(
            &args.target,
            args.runtime.as_ref(),
            args.collective.is_some(),
            it,
        )
    };
    let commands = Vec::from_iter(checked.counterexamples.iter().map(command));
    if args.json {
        print(report::json(&checked, verdict, &commands));
    }
    for (finding, command) in checked.report.findings.iter_mut().zip(&commands) {
        finding.notes.push(format!("smallest case: {command}"));
    }
    if !args.json && !outputs.is_printed() {
        print(report::text(name, &checked, verdict));
    }
    outputs.write(OutputKind::Page, || report::html(name, &checked, verdict))?;
    Ok(verdict.into())
}

fn run_check(args: &CheckArgs) -> Result<Checked> {
    let runtime = |name: &String| match name.eq_ignore_ascii_case("nccl") {
        true => Runtime::Nccl,
        false => Runtime::Mpi,
    };
    let counts = sizes::counts(args.count.as_deref())?;
    let options = |case| CheckOptions {
        case,
        counts,
        faults: args.faults,
        policy: args.policy,
        runtime: args.runtime.as_ref().map(runtime),
        shard: args.shard,
        loosens: args.loosen,
    };
    let (path, console) = (&args.target.algorithm, Console::new(true));
    if !is_file_of(path, "toml") {
        let (target, _, case) = args.target.open(args.collective)?;
        return check(&target, &options(case), &console);
    }
    ensure!(
        args.target.rules.is_none(),
        "{path} is itself the rules file, so --rules does not apply"
    );
    ensure!(
        args.target.params.is_empty(),
        "{path} has no parameters to set"
    );
    let options = options(args.target.case(args.collective, None)?);
    check_rules(path, &library(Some(path))?, &options, &console)
}
