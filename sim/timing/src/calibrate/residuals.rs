//! How far the fitted model is from the measurements.

use itertools::Itertools;

use crate::nccl::{Pattern, Prediction};

/// Sizes from here up are bound by bandwidth. Their errors are also reported apart.
pub const LARGE_BYTES: u64 = 64 << 20;

/// One table against the fitted model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct TableFit {
    /// Its file and line.
    pub place: String,
    /// What it measured.
    pub pattern: Pattern,
    /// On how many ranks.
    pub ranks: u32,
    /// On how many nodes.
    pub nodes: u32,
    /// Its rows.
    pub residuals: Vec<Residual>,
}

/// One row against the fitted model.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Residual {
    /// Its size.
    pub bytes: u64,
    /// Its time.
    pub measured_us: f64,
    /// The model's.
    pub predicted: Prediction,
}

impl TableFit {
    /// The median of the absolute errors from `bytes_min` up, if there are such rows.
    pub fn median_error(&self, bytes_min: u64) -> Option<f64> {
        let rows = self.residuals.iter();
        let rows = rows.filter(|row| is_at_least(row.bytes, bytes_min));
        median(rows.map(|row| row.error().abs()))
    }
}

impl Residual {
    /// Predicted over measured time, less one.
    pub fn error(&self) -> f64 {
        self.predicted.time_us / self.measured_us - 1.0
    }
}

/// nccl-tests rounds a size down until the ranks divide it.
pub(super) fn is_at_least(bytes: u64, bytes_min: u64) -> bool {
    bytes >= bytes_min - bytes_min / 100
}

pub(super) fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}
