//! Reads what nccl-tests writes with `-J`, and what `quadrille run` writes with `--json`.

use itertools::Itertools;
use serde_json::Value;

use super::table::{PerfHeader, PerfRow, PerfTable, element_bytes};

/// Several reports may follow one another.
pub(super) fn read(contents: &str) -> Result<Vec<PerfTable>, String> {
    let mut tables = Vec::new();
    for report in serde_json::Deserializer::from_str(contents).into_iter::<Value>() {
        let report = report.map_err(|error| format!("its JSON cannot be read: {error}"))?;
        if let Some(results) = report["results"].as_array() {
            tables.push(PerfTable {
                header: their_header(&report),
                rows: all_rows(results, "size", their_row)?,
                ..PerfTable::default()
            });
        } else if let Some(rows) = report["rows"].as_array() {
            if report["version"].as_u64().is_some_and(|it| it > 1) {
                return Err("a newer version of Quadrille wrote it".into());
            }
            let by_algorithm = rows.iter().into_group_map_by(|row| text(&row["algorithm"]));
            let sorted = by_algorithm.into_iter().sorted_by(|a, b| a.0.cmp(&b.0));
            for (algorithm, rows) in sorted {
                tables.push(our_table(algorithm, &rows)?);
            }
        }
    }
    Ok(tables)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().map(|text| text.trim().to_owned())
}

fn items(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

fn their_header(report: &Value) -> PerfHeader {
    let config = &report["config"];
    let devices = || items(&config["devices"]).chain(items(&report["devices"]));
    let mut header = PerfHeader {
        mentioned: text(&report["args"][0])
            .and_then(|path| path.rsplit('/').next().map(str::to_owned)),
        hosts: (0..)
            .zip(devices().filter_map(|device| text(&device["hostname"])))
            .collect(),
        is_split: devices().any(|device| device["group"].as_u64() > Some(0)),
        gpus_per_thread: config["ngpus"].as_u64().and_then(|it| it.try_into().ok()),
        has_cpu_times: report["results"][0]["in_place"]["cpu_time"].is_number(),
        ..PerfHeader::default()
    };
    let settings = items(&report["env"]).filter_map(|setting| setting.as_str()?.split_once('='));
    for (name, list) in settings.filter(|(name, _)| name.starts_with("NCCL_")) {
        // A value that the model lacks restricts nothing.
        _ = header.filter.set(name, list);
    }
    header
}

/// Those of a size above 0. `timed` adds the measurement to a row that knows its size.
fn all_rows<'a>(
    rows: impl IntoIterator<Item = &'a Value>,
    size_key: &str,
    timed: impl Fn(&Value, PerfRow) -> Option<PerfRow>,
) -> Result<Vec<PerfRow>, String> {
    let read = |(row, number): (&Value, usize)| {
        let bytes = (row[size_key].as_u64())
            .ok_or_else(|| format!("row {number} has no whole number as its `{size_key}`"))?;
        let part_bytes =
            || Some(row["count"].as_f64()? * element_bytes(row["type"].as_str()?)? as f64);
        timed(row, PerfRow::new(bytes, part_bytes().unwrap_or(0.0))).ok_or_else(|| {
            format!("its row of {bytes} bytes has no possible time, algbw and busbw")
        })
    };
    let numbered = rows.into_iter().zip(1..);
    numbered
        .filter(|(row, _)| row[size_key] != 0)
        .map(read)
        .collect()
}

fn measured(row: &PerfRow, result: &Value, keys: [&str; 3]) -> Option<PerfRow> {
    let [time, algbw, busbw] = keys.map(|key| result[key].as_f64());
    row.timed([time?, algbw?, busbw?])
}

fn their_row(result: &Value, sized: PerfRow) -> Option<PerfRow> {
    let places = [&result["out_of_place"], &result["in_place"]];
    let row = PerfRow {
        reduces: text(&result["redop"]).map(|name| !name.is_empty() && name != "none"),
        has_root: text(&result["root"]).map(|root| root != "-1"),
        validated: Some(places.map(|place| place["nwrong"].is_number()).into()),
        ..sized
    };
    (places.iter()).find_map(|place| measured(&row, place, ["time", "alg_bw", "bus_bw"]))
}

fn our_table(algorithm: Option<String>, rows: &[&Value]) -> Result<PerfTable, String> {
    let in_place = rows.iter().all(|row| row["in_place"] == true);
    let rows = (rows.iter().copied()).filter(|row| (row["in_place"] == true) == in_place);
    let timed = |row: &Value, sized| measured(&sized, row, ["time_us", "algbw", "busbw"]);
    let mut table = PerfTable::default();
    table.header.algorithm = algorithm;
    table.rows = all_rows(rows, "bytes", timed)?;
    Ok(table)
}
