//! `quadrille calibrate`: fits a topology to nccl-tests' tables.

mod show;

use std::io::stdin;
use std::path::PathBuf;

use anyhow::Result;
use quadrille_timing::calibrate::{self, FILE_BYTES_MAX, Hints, Table};
use quadrille_timing::nccl::{Pattern, Pins};

use crate::Status;
use crate::report::output::{Kind, Outputs};
use crate::report::print;
use crate::target::assignment;
use crate::text_file::{read_text, read_text_from};
use crate::topo::TopoArgs;

#[derive(Debug, clap::Args)]
pub struct Args {
    /// What nccl-tests or `quadrille run` printed, as text or JSON; - is standard input
    #[arg(value_name = "TABLE", required = true)]
    tables: Vec<String>,
    #[command(flatten)]
    topo: TopoArgs,
    /// Write the fitted topology to this file
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// What a table measured, where it does not show that itself
    #[arg(long, value_name = "NAME")]
    collective: Option<Pattern>,
    /// NCCL_ALGO or NCCL_PROTO while the tables were measured, such as algo=ring or proto=simple
    #[arg(long = "set", value_name = "NAME=VALUE", value_parser = assignment)]
    pins: Vec<(String, String)>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: &Args) -> Result<Status> {
    let inputs = (args.tables.iter().map(String::as_str)).chain(args.topo.files());
    let outputs = Outputs::new([(args.output.as_ref(), Kind::Topology)], inputs, args.json)?;
    let mut pins = Pins::default();
    for (name, list) in &args.pins {
        pins.set(name, list)?;
    }
    let hints = Hints {
        pattern: args.collective,
        scenario: args.topo.scenario(),
        pins,
    };
    let machine = args.topo.description()?;
    let mut tables = Vec::new();
    for path in &args.tables {
        tables.extend(read(path)?);
    }
    let calibration = calibrate::calibrate(&machine, &tables, &hints)?;
    outputs.write(Kind::Topology, || calibration.description.to_toml())?;
    if args.json {
        print(show::json(&calibration));
    } else if !outputs.is_printed() {
        print(show::text(&calibration, args.output.as_deref()));
    }
    Ok(Status::Ok)
}

fn read(path: &str) -> Result<Vec<Table>> {
    let text = match path {
        "-" => read_text_from(stdin(), path, FILE_BYTES_MAX)?,
        _ => read_text(path, FILE_BYTES_MAX)?,
    };
    Ok(calibrate::read(path, &text)?)
}
