//! The flags that give sizes and counts.

use anyhow::{Context, Result};
use quadrille_driver::sizes::SizeSweep;

use super::values::items;

#[derive(Clone, Debug, clap::Args)]
pub struct SizeArgs {
    /// The smallest size, such as 8, 64K or 1G [default: 8]
    #[arg(short = 'b', long, value_name = "BYTES", value_parser = parse)]
    minbytes: Option<u64>,
    /// The largest size [default: 1M in a run and 1G in a simulation, or the smallest if that is larger]
    #[arg(short = 'e', long, value_name = "BYTES", value_parser = parse)]
    maxbytes: Option<u64>,
    /// Multiply the size by this from row to row [default: 2, or 1 with -i]
    #[arg(short = 'f', long, value_parser = clap::value_parser!(u64).range(1..))]
    stepfactor: Option<u64>,
    /// With a factor of 1, add this to the size from row to row [default: 1M]
    #[arg(short = 'i', long, value_name = "BYTES", value_parser = parse)]
    stepbytes: Option<u64>,
}

impl SizeArgs {
    pub fn sweep(&self) -> SizeSweep {
        SizeSweep {
            minbytes: self.minbytes,
            maxbytes: self.maxbytes,
            stepfactor: self.stepfactor,
            stepbytes: self.stepbytes,
        }
    }
}

/// Units are powers of 1024, as in nccl-tests.
pub fn parse(text: &str) -> Result<u64> {
    Ok(parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())?)
}

/// The numbers of `--count`, if it was given.
pub fn counts(list: Option<&str>) -> Result<Option<Vec<u64>>> {
    let parse = |item: &str| {
        let count = item.replace('_', "").parse();
        count.with_context(|| format!("--count takes whole numbers, not `{item}`"))
    };
    list.map(|list| items(list).map(parse).collect())
        .transpose()
}
