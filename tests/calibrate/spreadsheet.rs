//! Tables that went through a spreadsheet. Every number here is made up.

use itertools::Itertools;
use serde_json::Value;

use crate::common::{Ran, line_in};

const ROWS: [&str; 4] = [
    "1024 256 float sum -1 40.5 0.03 0.05 0 40.1 0.03 0.05 0",
    "1048576 262144 float sum -1 100.5 10.43 19.56 0 101.0 10.38 19.47 0",
    "134217728 33554432 float sum -1 1500.5 89.45 167.72 0 1501.0 89.42 167.66 0",
    "1073741824 268435456 float sum -1 11337 94.71 177.58 0 11340 94.69 177.54 0",
];

fn calibrate(contents: impl AsRef<[u8]>, flags: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("t.csv"), contents).unwrap();
    let line = format!("calibrate t.csv --topo dgx-a100 --json {flags}");
    line_in(folder.path(), &line)
}

#[track_caller]
fn fit(contents: impl AsRef<[u8]>) -> [Value; 3] {
    let report = calibrate(contents, "").assert_status(0).json();
    let table = &report["tables"][0];
    [&report["parameters"], &table["ranks"], &table["rows"]].map(Value::clone)
}

fn saved(separator: &str, cell: impl Fn(&str) -> String) -> String {
    let row = |row: &str| row.split(' ').map(&cell).join(separator) + "\r\n";
    ROWS.map(row).concat()
}

fn grouped(cell: &str, thousands: &str, decimal: &str) -> String {
    let mut parts = cell.split('.').map(str::to_owned).collect_vec();
    if cell.starts_with(|it: char| it.is_ascii_digit()) {
        let groups = parts[0].as_bytes().rchunks(3).rev();
        parts[0] = groups.map(String::from_utf8_lossy).join(thousands);
    }
    parts.join(decimal)
}

/// As a narrow column shows large numbers.
fn scientific(cell: &str, decimals: usize) -> String {
    match cell.parse::<f64>() {
        Ok(number) if number > 1e8 => format!("{number:.decimals$E}").replace('E', "E+0"),
        _ => cell.to_owned(),
    }
}

#[test]
fn they_give_the_fit_of_the_clean_table() {
    let (clean, plain) = (fit(ROWS.join("\n")), saved(",", str::to_owned));
    assert_eq!(clean[2].as_array().unwrap().len(), ROWS.len());
    let names = "size,count,type,redop,root,time,algbw,busbw,#wrong,time,algbw,busbw,#wrong";
    for text in [
        saved(",", |cell| scientific(cell, 5)),
        saved(",", |cell| scientific(cell, 2)),
        saved(";", |cell| scientific(cell, 5).replace('.', ",")),
        saved("\t", |cell| grouped(cell, ",", ".")),
        saved(" ", |cell| grouped(cell, ",", ".")),
        saved(",", |cell| format!("\"{}\"", grouped(cell, ",", "."))),
        saved(";", |cell| grouped(cell, ".", ",")),
        saved(";", |cell| grouped(cell, " ", ",")),
        saved("\t", |cell| grouped(cell, "\u{202f}", ",")),
        saved(";", |cell| grouped(cell, "'", ".")),
        saved("  ", |cell| cell.replace('.', ",")),
        format!("\u{feff}Results, May 2,,\r\n,,,\r\n{names}\r\n{plain}"),
        plain.lines().map(|row| format!(",{row},,,\r")).join(""),
        plain
            .lines()
            .map(|row| format!("all_reduce_perf,{row}"))
            .join("\n"),
        plain.lines().rev().join("\n"),
        ROWS.map(|row| format!("\"  {row}\",,\n")).concat(),
    ] {
        assert_eq!(fit(&text), clean, "{text}");
    }
    let wide = format!("\u{feff}{}", saved("\t", str::to_owned));
    let bytes = wide.encode_utf16().flat_map(u16::to_le_bytes).collect_vec();
    assert_eq!(fit(bytes), clean);
}

#[test]
fn a_row_that_cannot_be_read_is_refused_with_its_line_and_the_cause() {
    let plain = saved(",", str::to_owned);
    for (old, new, message) in [
        (
            "134217728",
            "#######",
            "t.csv:3: `#######` stands where its size",
        ),
        ("134217728", "1E+08", "t.csv:3: its size `1E+08` has lost"),
        ("134217728,", "", "t.csv:3: it lacks a size or a count"),
        (
            "33554432,float",
            "33554432,real",
            "t.csv:3: `real` stands where its type",
        ),
        (
            "33554432,float,sum",
            "33554432",
            "t.csv:3: it does not start with",
        ),
        ("1500.5", "#VALUE!", "t.csv:3: `#VALUE!` is not a number"),
        ("1500.5", "15.005", "t.csv:3: it has no time"),
        (
            "134217728,33554432,float,sum,-1,1500.5,89.45,167.72,0,1501.0,89.42,167.66,0",
            "128M,33554432,float,sum,1500.5,89.45,167.72",
            "t.csv:3: `128M` stands",
        ),
        (
            "float,sum,-1,1500.5,89.45,167.72,0,1501.0,89.42,167.66,0",
            ",,,1500.5,89.45,167.72",
            "t.csv:3: it does not start with",
        ),
        ("1500.5", "", "t.csv:3: it has an empty cell"),
        (
            "1048576,262144",
            "1,048,576,262,144",
            "t.csv:2: it has no time",
        ),
        ("0\r\n1048576", "0,,1048576", "t.csv:1: it holds two rows"),
        (
            "1024,",
            "size,count,type,algbw,time,busbw\n1024,",
            "t.csv:1: its columns",
        ),
    ] {
        calibrate(plain.replace(old, new), "").assert_refused(message);
    }
    let commas =
        saved(";", |cell| cell.replace('.', ",")).replace("33554432;float;sum", "33554432;;");
    calibrate(commas, "").assert_refused("t.csv:3: it does not start with");
    let json = r#"{"results": [{"size": 1024, "out_of_place": {"time": "fast"}}]}"#;
    calibrate(json, "").assert_refused("its row of 1024 bytes");
}

#[test]
fn a_table_of_one_gpu_is_not_fitted() {
    let device = |rank| format!("#  Rank {rank} Group 0 Pid 7 on n0 device {rank}\n");
    let reduce = "1048576 262144 float sum 0 10.00 104.86 104.86 0 10.00 104.86 104.86 0\n";
    let allreduce = "1048576 262144 float sum -1 10.00 104.86 0.00 0 10.00 104.86 0.00 0\n";
    for flags in ["", "--ranks 8"] {
        calibrate(device(0) + reduce, flags).assert_refused("one rank");
        calibrate(allreduce, flags).assert_refused("one rank");
    }
    calibrate(reduce, "").assert_refused("give --nodes or --ranks");
    let pair = calibrate(device(0) + &device(1) + reduce, "");
    assert_eq!(pair.assert_status(0).json()["tables"][0]["ranks"], 2);
}
