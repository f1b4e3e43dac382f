//! Measurements as a file states them, before anything is inferred.

use std::collections::BTreeMap;

use quadrille_schedule::DataType;

use super::CalibrationError;
use crate::nccl::AlgoFilter;

/// One sweep of one collective.
#[derive(Clone, Debug, Default)]
pub struct PerfTable {
    pub(super) file: String,
    /// Of its first row; none in JSON.
    pub(super) line: Option<usize>,
    pub(super) header: PerfHeader,
    pub(super) rows: Vec<PerfRow>,
    /// The lines of rows that have no time, such as the last of a job that hung.
    pub(super) untimed_lines: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct PerfHeader {
    /// The test's own statement of what it ran, such as `all_reduce_perf`.
    pub program: Option<String>,
    /// The last program that the log mentions before the table, as in a command line.
    pub mentioned: Option<String>,
    /// What `quadrille run` measured, such as `allreduce/ring`.
    pub algorithm: Option<String>,
    /// The ranks and nodes that `quadrille run` states.
    pub job: Option<(u32, u32)>,
    pub hosts: BTreeMap<u32, String>,
    /// Whether several communicators ran side by side.
    pub is_split: bool,
    pub gpus_per_thread: Option<u32>,
    pub has_redop_column: Option<bool>,
    pub has_cpu_times: bool,
    pub filter: AlgoFilter,
}

#[derive(Clone, Debug, Default)]
pub(super) struct PerfRow {
    pub bytes: u64,
    /// The size over the bytes of `count` elements: 1, or the number of ranks.
    pub parts: Option<u64>,
    pub reduces: Option<bool>,
    pub has_root: Option<bool>,
    /// Whether the result was validated out of place, and in place.
    pub validated: Option<(bool, bool)>,
    pub time_us: f64,
    pub algbw: f64,
    pub busbw: f64,
    /// What the last digit of its bandwidths counts, as they were written.
    pub step: f64,
    pub is_scientific: bool,
}

/// Why a file cannot be read, after the line if it has one.
pub(super) type ReadProblem = (Option<usize>, String);

pub(super) fn place(file: &str, line: Option<usize>) -> String {
    line.map_or(file.to_owned(), |line| format!("{file}:{line}"))
}

/// `None` unless `data_type` names one.
pub(super) fn element_bytes(data_type: &str) -> Option<u64> {
    if !data_type.starts_with(char::is_alphabetic) {
        return None;
    }
    let name = data_type.to_lowercase();
    if ["f8", "fp8", "float8"]
        .iter()
        .any(|it| name.starts_with(it))
    {
        return Some(1);
    }
    match name.parse().ok()? {
        // nccl-tests has no such types, and in a log these names are ordinary words.
        DataType::I16 | DataType::U16 => None,
        _ if name == "byte" || name == "long" || name.ends_with(char::is_whitespace) => None,
        known => Some(known.bytes() as u64),
    }
}

impl PerfTable {
    /// Its file, and its line there.
    pub(super) fn place(&self) -> String {
        place(&self.file, self.line)
    }

    pub(super) fn error(&self, problem: impl ToString) -> CalibrationError {
        CalibrationError::Table {
            place: self.place(),
            problem: problem.to_string(),
        }
    }
}

impl PerfRow {
    /// `part_bytes` is from its count, which a spreadsheet may have rounded.
    pub fn new(bytes: u64, part_bytes: f64) -> Self {
        let parts = bytes as f64 / part_bytes;
        let is_whole = (parts / parts.round() - 1.0).abs() < 0.01;
        Self {
            bytes,
            parts: is_whole.then_some(parts.round() as u64),
            ..Self::default()
        }
    }

    /// This row with a measurement, if the numbers can be one.
    pub fn timed(&self, [time_us, algbw, busbw]: [f64; 3]) -> Option<Self> {
        let is_possible = (1e-3..1e12).contains(&time_us)
            && (0.0..=2.0 * algbw + 0.02_f64.max(2.0 * self.step)).contains(&busbw);
        is_possible.then(|| Self {
            time_us,
            algbw,
            busbw,
            ..self.clone()
        })
    }
}
