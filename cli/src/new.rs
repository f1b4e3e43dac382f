//! `quadrille new`.

use std::path::PathBuf;

use anyhow::Result;
use quadrille_algos::{Library, starter};
use quadrille_schedule::Collective;

use crate::report::output::{Kind, Outputs};
use crate::target::has_extension;
use crate::{Status, report};

#[derive(clap::Args)]
pub struct Args {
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

pub fn main(args: &Args) -> Result<Status> {
    let text = match &args.from {
        Some(name) => Library::source(name)?.to_owned(),
        None => starter(args.collective)?,
    };
    let Some(name) = &args.file else {
        report::print(text.trim_end());
        return Ok(Status::Ok);
    };
    let path = if has_extension(name, "star") {
        name.clone()
    } else {
        format!("{name}.star")
    };
    let file = PathBuf::from(&path);
    let outputs = Outputs::new([(Some(&file), Kind::Starter)], None::<PathBuf>, false)?;
    outputs.write(Kind::Starter, || text)?;
    let quoted = crate::check::quote(&path);
    report::print(format_args!(
        "wrote {path}; next:\n  quadrille check {quoted}\n  quadrille run {quoted} --ranks 4"
    ));
    Ok(Status::Ok)
}
