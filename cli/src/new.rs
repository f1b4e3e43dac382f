//! `quadrille new`.

use std::path::PathBuf;

use anyhow::Result;
use quadrille_algos::{Library, starter};
use quadrille_driver::names::{has_extension, quote};
use quadrille_schedule::Collective;

use crate::console::{ExitCode, print};
use crate::output::{OutputKind, Outputs};

#[derive(clap::Args)]
pub struct NewArgs {
    /// The file to create; without one, the text goes to standard output
    #[arg(value_name = "FILE.star")]
    file: Option<String>,
    /// The collective to implement, or `custom` for a program of several
    #[arg(long, default_value = "allreduce")]
    collective: Collective,
    /// Start from a copy of this library algorithm
    #[arg(long, value_name = "ALGO", conflicts_with = "collective")]
    from: Option<String>,
}

pub fn main(args: &NewArgs) -> Result<ExitCode> {
    let text = match &args.from {
        Some(name) => Library::source(name)?.to_owned(),
        None => starter(args.collective)?,
    };
    let Some(name) = &args.file else {
        print(text.trim_end());
        return Ok(ExitCode::Ok);
    };
    let path = if has_extension(name, "star") {
        name.clone()
    } else {
        format!("{name}.star")
    };
    let file = PathBuf::from(&path);
    let outputs = Outputs::new([(Some(&file), OutputKind::Starter)], None::<PathBuf>, false)?;
    outputs.write(OutputKind::Starter, || text)?;
    let quoted = quote(&path);
    print(format_args!(
        "wrote {path}; next:\n  quadrille check {quoted}\n  quadrille run {quoted} --ranks 4"
    ));
    Ok(ExitCode::Ok)
}
