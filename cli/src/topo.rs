//! `quadrille topo`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use quadrille_report::topo as report;
use quadrille_schedule::Rank;
use quadrille_topo::MachineSpec;

use crate::console::{ExitCode, print};
use crate::flags::topo::JobArgs;
use crate::flags::values::items;
use crate::output::{OutputKind, Outputs};

#[derive(clap::Args)]
#[group(skip)]
pub struct ShowTopoArgs {
    /// A preset, a fabric, or a file: our TOML, NCCL's XML, `nvidia-smi topo -m` or Slurm's topology.conf; - reads standard input [default: list the names]
    #[arg(value_name = "NAME|FILE")]
    topo: Option<String>,
    #[command(flatten)]
    job: JobArgs,
    /// Also show the links from one rank to another, such as 0,9
    #[arg(long, value_name = "FROM,TO", value_parser = two_ranks, requires = "topo")]
    route: Option<(Rank, Rank)>,
    /// Write the topology as TOML, to edit or to keep; - is standard output
    #[arg(long, short, value_name = "FILE", requires = "topo")]
    output: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn two_ranks(text: &str) -> Result<(Rank, Rank)> {
    let ranks: Vec<u32> = items(text).map(str::parse).try_collect()?;
    let pair = ranks.into_iter().map(Rank).collect_tuple();
    pair.context("expected two ranks, such as 0,9")
}

pub fn main(args: &ShowTopoArgs) -> Result<ExitCode> {
    let Some(topo) = args.topo.as_deref() else {
        let names = MachineSpec::names().collect_vec();
        match args.json {
            true => print(report::json_of_names(&names)),
            false => print(names.join("\n")),
        }
        return Ok(ExitCode::Ok);
    };
    let chosen = args.job.on(if topo == "-" { "/dev/stdin" } else { topo });
    let file = (args.output.as_ref(), OutputKind::Topology);
    let outputs = Outputs::new([file], chosen.files(), args.json)?;
    let topology = chosen.build()?;
    let route = args.route.map(|(from, to)| -> Result<_> {
        let last = topology.ranks() - 1;
        ensure!(
            from.max(to).0 <= last,
            "--route takes ranks from 0 to {last}"
        );
        Ok(topology.route(from, to)?)
    });
    let route = route.transpose()?;
    outputs.write(OutputKind::Topology, || {
        let mut description = topology.description().clone();
        description.nodes = Some(topology.nodes());
        description.to_toml()
    })?;
    outputs.print(
        || report::json(&topology, route.as_deref()),
        || report::text(&topology, route.as_deref()),
    );
    Ok(ExitCode::Ok)
}
