//! Reads a file of measurements, whichever form it has.

use super::error::{CalibrationError, TABLES_MAX};
use super::table::{PerfTable, ReadProblem, place};
use super::{json, text};

/// The largest file that is read. Logs with `NCCL_DEBUG=INFO` run to tens of megabytes.
pub const FILE_BYTES_MAX: u64 = 256 << 20;
const ROWS_MAX: usize = 1_000_000;

/// Reads the tables in the output, text or JSON, of nccl-tests or of `quadrille run`.
pub fn read(file: &str, contents: &str) -> Result<Vec<PerfTable>, CalibrationError> {
    let refuse_at = |(line, problem): ReadProblem| CalibrationError::Table {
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
