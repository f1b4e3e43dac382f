//! Sizes of call, counted as nccl-tests counts them: the bytes of the larger buffer.

use std::iter::successors;

use anyhow::{Result, ensure};
use itertools::Itertools;
use quadrille_schedule::{Collective, Extent};

const SIZES_MAX: usize = 10_000;
const CHANGES_SHOWN: usize = 3;
const DEFAULT_STEP_BYTES: u64 = 1 << 20;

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
    /// Whether the smallest or the largest size was given.
    pub fn has_bound(&self) -> bool {
        self.minbytes.or(self.maxbytes).is_some()
    }

    /// Whether the user chose the sizes in any way.
    pub fn is_given(&self) -> bool {
        self.has_bound() || self.stepfactor.or(self.stepbytes).is_some()
    }

    /// The sizes in rising order, given the default smallest and largest.
    pub fn list(&self, [smallest, largest]: [u64; 2]) -> Result<Vec<u64>> {
        let first = (self.minbytes).unwrap_or(smallest.min(self.maxbytes.unwrap_or(u64::MAX)));
        let last = self.maxbytes.unwrap_or(largest.max(first));
        ensure!(
            first <= last,
            "the smallest size, {first}, is above the largest, {last}"
        );
        let factor = (self.stepfactor).unwrap_or(if self.stepbytes.is_some() { 1 } else { 2 });
        let next = |&size: &u64| match factor {
            1 => size.checked_add(self.stepbytes.unwrap_or(DEFAULT_STEP_BYTES)),
            _ => size.checked_mul(factor).map(|size| size.max(1)),
        };
        let all = successors(Some(first), next).take_while(|&size| size <= last);
        let sizes: Vec<u64> = all.take(SIZES_MAX + 1).collect();
        ensure!(
            sizes.len() <= SIZES_MAX,
            "that makes more than the limit of {SIZES_MAX} sizes"
        );
        Ok(sizes)
    }
}

/// Units are powers of 1024, as in nccl-tests.
pub fn parse(text: &str) -> Result<u64> {
    Ok(parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim())?)
}

/// The parts in the larger buffer.
pub fn parts(collective: Collective, ranks: u32) -> u64 {
    let is_whole = [collective.input(true), collective.output(true)].contains(&Extent::All);
    if is_whole { ranks.into() } else { 1 }
}

/// The count that fills `bytes` if each adds `bytes_per_count`: a multiple of `granule`, and 0 only for no bytes.
pub fn count(bytes: u64, bytes_per_count: u64, granule: u32) -> u64 {
    let granule = u64::from(granule);
    (bytes / bytes_per_count / granule).max(bytes.min(1)) * granule
}

/// Refuses a count that the schedule's chunks do not divide.
pub fn check_count(name: &str, count: u64, granule: u32) -> Result<()> {
    let below = count - count % u64::from(granule);
    ensure!(
        count == below,
        "{name} takes only counts that {granule} divides, so not {count}; the nearest are {below} and {}",
        below.saturating_add(granule.into())
    );
    Ok(())
}

/// Says which sizes were changed, if any was, given each as it was asked for and as it is used.
pub fn changes(subject: &str, sizes: impl IntoIterator<Item = (u64, u64)>) -> Option<String> {
    let changed = sizes.into_iter().filter(|(asked, used)| asked != used);
    let changed = changed.unique().collect_vec();
    let (shown, rest) = changed.split_at(changed.len().min(CHANGES_SHOWN));
    let shown = (shown.iter()).map(|(asked, used)| format!("{used} bytes for {asked}"));
    let rest = (!rest.is_empty()).then(|| format!("and likewise for {} more", rest.len()));
    let list = shown.chain(rest).join(", ");
    (!changed.is_empty()).then(|| format!("{subject} cannot have every size, so it has {list}"))
}

/// From the rate that the caller sees to the least that the busiest link must carry.
pub fn bus_factor(collective: Collective, ranks: u32) -> f64 {
    use Collective::{Allgather, Allreduce, Alltoall, Gather, ReduceScatter, Scatter};
    let others = f64::from(ranks - 1) / f64::from(ranks);
    match collective.even() {
        Allreduce => 2.0 * others,
        Allgather | ReduceScatter | Alltoall | Gather | Scatter => others,
        _ => 1.0,
    }
}

pub fn decimal(value: f64) -> String {
    let places = usize::from(value < 10_000.0) + usize::from(value < 100.0);
    format!("{value:.places$}")
}

/// Such as `64 KiB`, to three digits.
pub fn name(bytes: f64) -> String {
    scaled(bytes, 1024.0, &["B", "KiB", "MiB", "GiB", "TiB"])
}

/// Such as `12.3 us`.
pub fn duration(seconds: f64) -> String {
    scaled(seconds * 1e6, 1000.0, &["us", "ms", "s"])
}

fn scaled(mut value: f64, step: f64, units: &[&str]) -> String {
    let mut unit = 0;
    // What would be printed as a whole step is one of the next unit.
    while value >= step - 0.5 && unit + 1 < units.len() {
        (value, unit) = (value / step, unit + 1);
    }
    let places = match value.fract() == 0.0 && step == 1024.0 {
        true => 0,
        false => usize::from(value < 100.0) + usize::from(value < 10.0),
    };
    format!("{value:.places$} {}", units[unit])
}
