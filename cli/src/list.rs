//! `quadrille list`.

use anyhow::Result;
use quadrille_report::list as report;
use quadrille_schedule::Collective;

use crate::console::{ExitCode, print};

#[derive(clap::Args)]
pub struct ListArgs {
    /// Only the algorithms for this collective
    collective: Option<Collective>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: &ListArgs) -> Result<ExitCode> {
    let algorithms = quadrille_driver::names::list(args.collective)?;
    print(if args.json {
        report::json(&algorithms)
    } else {
        report::text(&algorithms)
    });
    Ok(ExitCode::Ok)
}
