//! Measurements as a file states them, before anything is inferred.

use std::collections::BTreeMap;

use super::{Error, TABLES_MAX, json, text};
use crate::nccl::Pins;

/// The largest file that is read. Logs with `NCCL_DEBUG=INFO` run to tens of megabytes.
pub const FILE_BYTES_MAX: u64 = 256 << 20;
const ROWS_MAX: usize = 1_000_000;

/// One sweep of one collective.
#[derive(Clone, Debug, Default)]
pub struct Table {
    pub(super) file: String,
    /// Of its first row; none in JSON.
    pub(super) line: Option<usize>,
    pub(super) header: Header,
    pub(super) rows: Vec<Row>,
    /// The lines of rows that have no time, such as the last of a job that hung.
    pub(super) untimed_lines: Vec<usize>,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Header {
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
    pub pins: Pins,
}

#[derive(Clone, Debug, Default)]
pub(super) struct Row {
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
pub(super) type Fault = (Option<usize>, String);

/// Reads the tables in the output, text or JSON, of nccl-tests or of `quadrille run`.
pub fn read(file: &str, contents: &str) -> Result<Vec<Table>, Error> {
    let refuse_at = |(line, problem): Fault| Error::Table {
        place: place(file, line),
        problem,
    };
    let refuse = |problem| refuse_at((None, problem));
    let is_json = contents.trim_start().starts_with('{');
    let mut tables = match is_json.then(|| json::read(contents)) {
        Some(Ok(tables)) => tables,
        // A log may begin with a brace.
        Some(Err(problem)) => Some(text::read(contents).map_err(refuse_at)?)
            .filter(|tables| !tables.is_empty())
            .ok_or_else(|| refuse(problem))?,
        None => text::read(contents).map_err(refuse_at)?,
    };
    if tables.len() > TABLES_MAX {
        return Err(refuse(format!("it has more than {TABLES_MAX} tables")));
    }
    if tables.iter().map(|table| table.rows.len()).sum::<usize>() > ROWS_MAX {
        return Err(refuse(format!("it has more than {ROWS_MAX} rows")));
    }
    if tables.iter().any(|table| table.header.has_cpu_times) {
        return Err(refuse(
            "its times are the CPU's; run the test again without -C".into(),
        ));
    }
    for table in &mut tables {
        file.clone_into(&mut table.file);
    }
    // A sweep that was cut off in its first row is reported with another table of the file.
    let empty = tables.extract_if(.., |table| table.rows.is_empty());
    let untimed = Vec::from_iter(empty.flat_map(|table| table.untimed_lines));
    match (tables.last_mut(), untimed.first()) {
        (Some(table), _) => table.untimed_lines.extend(untimed),
        (None, Some(&line)) => return Err(refuse_at((Some(line), "no row has a time".into()))),
        (None, None) => {
            let problem = "it has no nccl-tests rows (size, count, type, time, algbw and busbw, in that order) of a size above 0";
            return Err(refuse(problem.into()));
        }
    }
    Ok(tables)
}

fn place(file: &str, line: Option<usize>) -> String {
    line.map_or(file.to_owned(), |line| format!("{file}:{line}"))
}

/// `None` unless `data_type` names one.
pub(super) fn element_bytes(data_type: &str) -> Option<u64> {
    if !data_type.starts_with(char::is_alphabetic) {
        return None;
    }
    Some(match data_type.to_lowercase().as_str() {
        "int8" | "uint8" | "char" | "i8" | "u8" => 1,
        name if ["f8", "fp8", "float8"]
            .iter()
            .any(|it| name.starts_with(it)) =>
        {
            1
        }
        "half" | "float16" | "bfloat16" | "f16" | "bf16" => 2,
        "int" | "int32" | "uint32" | "float" | "float32" | "i32" | "u32" | "f32" => 4,
        "int64" | "uint64" | "double" | "float64" | "i64" | "u64" | "f64" => 8,
        _ => return None,
    })
}

impl Table {
    /// Its file, and its line there.
    pub(super) fn place(&self) -> String {
        place(&self.file, self.line)
    }

    pub(super) fn error(&self, problem: impl ToString) -> Error {
        Error::Table {
            place: self.place(),
            problem: problem.to_string(),
        }
    }
}

impl Header {
    /// Takes `NCCL_ALGO` or `NCCL_PROTO`. A value that the model lacks pins nothing.
    pub fn pin(&mut self, name: &str, list: &str) {
        _ = self.pins.set(name, list);
    }
}

impl Row {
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
