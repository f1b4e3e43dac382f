//! The `quadrille` command: arguments in, reports out.

mod calibrate;
mod check;
mod completions;
mod doctor;
mod export;
mod list;
mod new;
mod replay;
mod report;
mod run;
mod script;
mod selection;
mod sim;
mod sizes;
mod target;
mod text_file;
mod topo;
mod tune;
mod watch;

use std::ffi::OsString;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

/// Write a collective algorithm once: check it, predict its time, and run it on CPUs or through NCCL.
#[derive(Parser)]
#[command(
    name = "quadrille",
    version,
    after_help = "Exit status: 0 ok, 1 a fault was found, 2 bad usage or unreadable input, 3 unknown."
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Check an algorithm for hangs, races and wrong results, in one case or in a sweep of many
    Check(Box<check::Args>),
    /// Check an algorithm, execute it, validate every result, and print its timings
    Run(Box<run::Args>),
    /// Predict the time of algorithms on a topology, rank them, and say what limits each
    Sim(Box<sim::Args>),
    /// Find the fastest algorithm for each call, by simulation or by measuring, and write rules that select it
    Tune(Box<tune::Args>),
    /// Check an algorithm, and write its schedule for ranks to load or for another tool
    Export(Box<export::Args>),
    /// Read the dumps and logs of a failed job, and name the rank that caused it
    Replay(replay::Args),
    /// Show a topology, or import one
    Topo(Box<topo::Args>),
    /// Fit a topology to measurements by nccl-tests, and print the residuals
    Calibrate(Box<calibrate::Args>),
    /// List the library's algorithms
    List(list::Args),
    /// Write a starter file for a new algorithm
    New(new::Args),
    /// Say which back ends work here, and why not
    Doctor(doctor::Args),
    /// Print a script that completes commands and flags in a shell
    Completions(completions::Args),
}

/// How a command ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Status {
    Ok = 0,
    Fault = 1,
    /// Already reported.
    BadInput = 2,
    Unknown = 3,
}

/// Runs the command line `arguments`, whose first is the program's name, and gives the exit status.
pub fn main(arguments: impl IntoIterator<Item = OsString>) -> u8 {
    let matches = Cli::command().get_matches_from(arguments);
    let wants_json = matches
        .subcommand()
        .is_some_and(|(_, flags)| matches!(flags.try_get_one("json"), Ok(Some(true))));
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    let result = match cli.command {
        Command::Check(args) => check::main(&args),
        Command::Run(args) => run::main(&args),
        Command::Tune(args) => tune::main(&args),
        Command::Export(args) => export::main(&args),
        Command::Sim(args) => sim::main(&args),
        Command::Replay(args) => replay::main(&args),
        Command::Topo(args) => topo::main(&args),
        Command::Calibrate(args) => calibrate::main(&args),
        Command::Doctor(args) => doctor::main(&args),
        Command::List(args) => list::main(&args),
        Command::New(args) => new::main(&args),
        Command::Completions(args) => completions::main(&args),
    };
    match result.and_then(|status| report::check_printed().map(|()| status)) {
        Ok(status) => status as u8,
        Err(error) => {
            report::print_error(&error, wants_json);
            Status::BadInput as u8
        }
    }
}
