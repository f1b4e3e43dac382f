//! `quadrille doctor`: which back ends work here, and why not.

use anyhow::{Result, bail};
use quadrille_exec::{Backend, kernel_bandwidth};
use quadrille_report::doctor as report;

use crate::console::{ExitCode, print};

#[derive(clap::Args)]
pub struct DoctorArgs {
    /// Exit with status 2 unless this back end works
    #[arg(long)]
    backend: Option<Backend>,
    /// Instead, time the reduce kernels on GPU 0, with buffers of this size, such as 256M
    #[arg(long, value_name = "BYTES", value_parser = crate::flags::sizes::parse, conflicts_with = "backend")]
    kernels: Option<u64>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub fn main(args: &DoctorArgs) -> Result<ExitCode> {
    if let Some(bytes) = args.kernels {
        let rows = kernel_bandwidth(0, bytes.try_into()?)?;
        print(if args.json {
            report::kernels_json(&rows)
        } else {
            report::kernels_text(&rows)
        });
        return Ok(ExitCode::Ok);
    }
    let checkup = quadrille_driver::doctor::examine();
    print(if args.json {
        report::json(&checkup)
    } else {
        report::text(&checkup)
    });
    let wanted = args.backend.map(|backend| backend.to_string());
    match (checkup.backends.iter()).find(|it| !it.ok && Some(&it.name) == wanted.as_ref()) {
        Some(it) => bail!("the `{}` back end cannot run here: {}", it.name, it.detail),
        None => Ok(ExitCode::Ok),
    }
}
