//! Starts this command again.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

/// The command up to its `subcommand`. From the wheel, this process is Python, whose own arguments
/// come first, and which finds its virtual environment by the name that it was called by.
pub fn before(subcommand: &str) -> Result<Command> {
    let (mut arguments, mut command) = (env::args_os(), Command::new(env::current_exe()?));
    command.arg0(arguments.next().context("cannot read the command line")?);
    command.args(arguments.take_while(|argument| argument != subcommand));
    Ok(command)
}
