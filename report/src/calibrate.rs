//! A calibration as text and as JSON.

use std::path::Path;

use itertools::Itertools;
use quadrille_schedule::text::counted;
use quadrille_timing::calibrate::{Calibration, Fitted, LARGE_BYTES, Residual, TableFit, Unit};
use quadrille_topo::units::{show_bandwidth, show_time};
use serde::Serialize;

use crate::json;
use crate::units::decimal;

pub fn text(calibration: &Calibration, output: Option<&Path>) -> String {
    let mut lines = calibration.tables.iter().flat_map(table).collect_vec();
    let row = |name: &str, before: &str, after: &str| format!("{name:<26}{before:>12}{after:>14}");
    lines.push(row("parameter", "before", "fitted"));
    let mut undetermined = Vec::new();
    for parameter in &calibration.parameters {
        let show = |value| match parameter.unit {
            Unit::Time => show_time(value),
            Unit::Bandwidth => show_bandwidth(value),
            _ => format!("{value}"),
        };
        match parameter.value {
            Some(value) => lines.push(row(parameter.name, &show(parameter.default), &show(value))),
            None => undetermined.push(parameter.name),
        }
    }
    if !undetermined.is_empty() {
        lines.push("\nNot determined by these tables, and left as they were:".into());
        for names in undetermined.chunks(4) {
            lines.push(format!("  {}", names.join(", ")));
        }
    }
    lines.push(String::new());
    lines.extend(calibration.notes.iter().map(|note| format!("note: {note}")));
    lines.push(match output {
        Some(path) => format!("wrote {}", path.display()),
        None => "nothing written: -o FILE saves the fitted topology".into(),
    });
    lines.join("\n")
}

fn table(table: &TableFit) -> Vec<String> {
    let (place, pattern, ranks) = (&table.place, table.pattern, table.ranks);
    let nodes = counted(table.nodes, "node");
    let mut lines = vec![
        format!("{place}: {pattern}, {ranks} ranks on {nodes}"),
        "         bytes  measured us     model us    error  NCCL's choice".into(),
    ];
    lines.extend(table.residuals.iter().map(|row| {
        format!(
            "{:>14} {:>12} {:>12} {:>+7.1}%  {}/{}",
            row.bytes,
            decimal(row.measured_us),
            decimal(row.predicted.time_us),
            100.0 * row.error(),
            row.predicted.algorithm,
            row.predicted.protocol
        )
    }));
    let median = |from, span| Some(format!("{:.1}% {span}", 100.0 * table.median_error(from)?));
    let (all, large) = (
        median(0, "over the sweep"),
        median(LARGE_BYTES, "from 64 MiB up"),
    );
    let mut medians = all.into_iter().chain(large);
    lines.push(format!("median error: {}\n", medians.join(", ")));
    lines
}

#[derive(Serialize)]
struct CalibrationJson<'a> {
    parameters: Vec<FittedJson>,
    tables: Vec<TableJson<'a>>,
    notes: &'a [String],
}

#[derive(Serialize)]
struct FittedJson {
    name: &'static str,
    unit: Option<&'static str>,
    before: f64,
    value: f64,
    fitted: bool,
}

#[derive(Serialize)]
struct TableJson<'a> {
    source: &'a str,
    collective: String,
    ranks: u32,
    nodes: u32,
    median_error: Option<f64>,
    median_error_large: Option<f64>,
    rows: Vec<ResidualJson>,
}

#[derive(Serialize)]
struct ResidualJson {
    bytes: u64,
    measured_us: f64,
    time_us: f64,
    error: f64,
    nccl_algorithm: String,
    nccl_protocol: String,
}

pub fn json(calibration: &Calibration) -> String {
    let tables = calibration.tables.iter().map(|table| TableJson {
        source: &table.place,
        collective: table.pattern.to_string(),
        ranks: table.ranks,
        nodes: table.nodes,
        median_error: table.median_error(0),
        median_error_large: table.median_error(LARGE_BYTES),
        rows: table.residuals.iter().map(residual).collect(),
    });
    json::render(CalibrationJson {
        parameters: calibration.parameters.iter().map(parameter).collect(),
        tables: tables.collect(),
        notes: &calibration.notes,
    })
}

fn parameter(parameter: &Fitted) -> FittedJson {
    let (unit, scale) = match parameter.unit {
        Unit::Time => (Some("us"), 1e6),
        Unit::Bandwidth => (Some("GB/s"), 1e-9),
        _ => (None, 1.0),
    };
    FittedJson {
        name: parameter.name,
        unit,
        before: parameter.default * scale,
        value: parameter.value.unwrap_or(parameter.default) * scale,
        fitted: parameter.value.is_some(),
    }
}

fn residual(row: &Residual) -> ResidualJson {
    ResidualJson {
        bytes: row.bytes,
        measured_us: row.measured_us,
        time_us: row.predicted.time_us,
        error: row.error(),
        nccl_algorithm: row.predicted.algorithm.to_string(),
        nccl_protocol: row.predicted.protocol.to_string(),
    }
}
