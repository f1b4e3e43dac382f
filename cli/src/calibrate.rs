//! `quadrille calibrate`: fits a topology to nccl-tests' tables.

use std::io::stdin;
use std::path::PathBuf;

use anyhow::Result;
use quadrille_report::calibrate as report;
use quadrille_schedule::text;
use quadrille_timing::calibrate::{self, FILE_BYTES_MAX, Hints, PerfTable};
use quadrille_timing::nccl::{AlgoFilter, Pattern};

use crate::console::ExitCode;
use crate::flags::topo::TopoArgs;
use crate::flags::values::assignment;
use crate::output::{OutputKind, Outputs};

#[derive(Debug, clap::Args)]
pub struct CalibrateArgs {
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

pub fn main(args: &CalibrateArgs) -> Result<ExitCode> {
    let machine = args.topo.machine();
    let inputs = args.tables.iter().cloned().chain(machine.files());
    let file = (args.output.as_ref(), OutputKind::Topology);
    let outputs = Outputs::new([file], inputs, args.json)?;
    let mut pins = AlgoFilter::default();
    for (name, list) in &args.pins {
        pins.set(name, list)?;
    }
    let hints = Hints {
        pattern: args.collective,
        scenario: machine.scenario.clone(),
        filter: pins,
    };
    let machine = machine.description()?;
    let mut tables = Vec::new();
    for path in &args.tables {
        tables.extend(read(path)?);
    }
    let calibration = calibrate::calibrate(&machine, &tables, &hints)?;
    outputs.write(OutputKind::Topology, || calibration.description.to_toml())?;
    let text = || report::text(&calibration, args.output.as_deref());
    outputs.print(|| report::json(&calibration), text);
    Ok(ExitCode::Ok)
}

fn read(path: &str) -> Result<Vec<PerfTable>> {
    let text = match path {
        "-" => text::read_from(stdin(), path, FILE_BYTES_MAX)?,
        _ => text::read(path, FILE_BYTES_MAX)?,
    };
    Ok(calibrate::read(path, &text)?)
}
