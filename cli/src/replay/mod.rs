//! `quadrille replay`.

mod graph;
mod html;
mod json;
mod markdown;
mod table;
mod text;
mod words;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use indicatif::ProgressBar;

use crate::report::output::{Kind, Outputs};
use crate::report::terminal::warn;
use crate::{Status, report};

#[derive(clap::Args)]
pub struct Args {
    /// Dumps, logs and profiles: files, folders, gzip, tar or zip, or - for standard input
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write the report as Markdown, for a CI job's summary; - prints it instead of the text
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
    /// Also write one self-contained page with a lane per rank and the wait-for graph
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Write a small program that fails `check` in the same way
    #[arg(long, value_name = "FILE.star")]
    emit: Option<PathBuf>,
}

pub fn main(args: &Args) -> Result<Status> {
    let files = [
        (args.markdown.as_ref(), Kind::Markdown),
        (args.html.as_ref(), Kind::Page),
        (args.emit.as_ref(), Kind::Program),
    ];
    let outputs = Outputs::new(files, &args.paths, args.json)?;

    let progress = ProgressBar::new_spinner().with_message("reading");
    progress.enable_steady_tick(Duration::from_millis(200));
    let diagnosis = quadrille_traces::read(&args.paths).map(|evidence| {
        progress.set_message("diagnosing");
        quadrille_traces::diagnose(evidence)
    });
    progress.finish_and_clear();
    let diagnosis = diagnosis?;

    diagnosis.warnings.iter().for_each(|warning| warn(warning));
    if args.json {
        report::print(json::render(&diagnosis));
    } else if !outputs.is_printed() {
        report::print(text::render(&diagnosis));
    }
    outputs.write(Kind::Markdown, || markdown::render(&diagnosis))?;
    outputs.write(Kind::Page, || html::render(&diagnosis))?;
    match (&args.emit, &diagnosis.program) {
        (Some(_), Ok(program)) => outputs.write(Kind::Program, || program.clone())?,
        (Some(path), Err(why)) => warn(&format!("{} was not written: {why}", path.display())),
        (None, _) => {}
    }
    Ok(diagnosis.verdict.into())
}
