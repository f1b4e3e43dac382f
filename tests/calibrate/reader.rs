//! Tables as people save them. Every number here is made up.

use itertools::Itertools;
use serde_json::{Value, json};

use crate::common::{Ran, folder_with, line_in, quadrille, with_file};
use crate::{job, powers_of_two, preset, rows};

const CLEAN: &str = "\
# nThread 1 nGpus 1 minBytes 1024 maxBytes 1073741824 step: 1024(factor) warmup iters: 5
#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong
        1024           256     float     sum      -1    20.50    0.05    0.09      0    20.10    0.05    0.09      0
     1048576        262144     float     sum      -1    50.00   20.97   36.70      0    51.00   20.56   35.98      0
  1073741824     268435456     float     sum      -1    10000  107.37  187.90      0    10010  107.27  187.72      0
# Avg bus bandwidth    : 74.8
";
const READ: &str = "allreduce 8/1: 1024 20.5, 1048576 50, 1073741824 10000";
const DEBUG: &str = "7f3a:412:415 [3] NCCL INFO Channel 00/24 : 0 1 2 3 4 5 6 7\n";

fn calibrate(name: &str, text: &str, flags: &str) -> Ran {
    with_file(
        name,
        text,
        &format!("calibrate {name} --topo dgx-a100 --json {flags}"),
    )
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().unwrap().iter()
}

fn job_of(table: &Value) -> String {
    let collective = table["collective"].as_str().unwrap();
    format!("{collective} {}/{}", table["ranks"], table["nodes"])
}

/// Each table's collective, ranks, nodes, sizes and times.
#[track_caller]
fn read(name: &str, text: &str) -> String {
    let row = |row: &Value| format!("{} {}", row["bytes"], row["measured_us"].as_f64().unwrap());
    let table = |it: &Value| format!("{}: {}", job_of(it), list(&it["rows"]).map(row).join(", "));
    let report = calibrate(name, text, "").assert_status(0).json();
    list(&report["tables"]).map(table).join("; ")
}

fn prefixed(prefix: &str, text: &str) -> String {
    text.lines()
        .map(|line| format!("{prefix}{line}\n"))
        .collect()
}

#[test]
fn a_table_reads_the_same_however_it_was_saved() {
    let split = CLEAN.replace("      -1", &format!("      -1{DEBUG}{DEBUG}"));
    let rootless = CLEAN.replace("      -1", "").replace("    root", "");
    let rows_only = CLEAN.lines().filter(|line| !line.starts_with('#'));
    let delimited = |by: &str| {
        let mut lines = CLEAN.lines().map(|line| line.split_whitespace().join(by));
        lines.join("\n")
    };
    for text in [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n\r\n")),
        CLEAN.to_uppercase(),
        CLEAN.replace("  ", "\t"),
        rows_only.clone().join("\n"),
        delimited(","),
        delimited("; "),
        prefixed("\"", &delimited("\",\"").replace('\n', "\"\n")),
        rows_only
            .map(|row| format!("| {} |", row.split_whitespace().join(" | ")))
            .join("\n"),
        rootless.replace("      0", "  2e-07"),
        CLEAN.replace(
            "\n     ",
            "\n  0  0  float  sum  -1  3.10  0.00  0.00  0  3.10  0.00  0.00  0\n     ",
        ),
        prefixed("[1,0]<stdout>:", &CLEAN.replace("-1 ", "-1[1,0]<stdout>: ")),
        prefixed("[0] ", &CLEAN.replace("-1 ", "-1[0] ")),
        prefixed(" 0: ", CLEAN),
        prefixed("2026-01-02T03:04:05.678Z \x1b[32mworker-0\x1b[0m 0 ", CLEAN),
        prefixed("0: ", &split),
        split,
        rootless.replace("     sum", &format!("     sum{DEBUG}")),
        CLEAN.replace("      0    ", &format!("      0{DEBUG}    ")),
        CLEAN.replace("      0\n", "      0  2026-01-02 03:04:05\n"),
        CLEAN.replace("      0", "      0  9.1  9.9  9.8  1.2"),
        format!("{{job 7}} starting\n{CLEAN}"),
    ] {
        assert_eq!(read("t.txt", &text), READ, "{text}");
    }
}

#[test]
fn the_first_versions_gave_milliseconds() {
    let text = "#  bytes  N  type  op  time  algbw  busbw  res  time  algbw  busbw  res
        1073741824  268435456  float  sum  10.000  107.37  187.90  2e-07  10.010  107.27  187.72  2e-07";
    assert_eq!(read("t.txt", text), "allreduce 8/1: 1073741824 10000");
}

#[test]
fn json_gives_what_the_text_does() {
    let result = |size: u64, time: f64| {
        let algbw = size as f64 / time / 1e3;
        let times = json!({"time": time, "alg_bw": algbw, "bus_bw": 1.75 * algbw, "nwrong": 0.0});
        json!({"size": size, "count": size / 4, "type": "float", "redop": "sum", "root": "    -1",
            "out_of_place": times, "in_place": times})
    };
    let results = [
        result(1024, 20.5),
        result(1 << 20, 50.0),
        result(1 << 30, 1e4),
    ];
    let devices = |hosts: u32| {
        (0..8)
            .map(|rank| json!({"hostname": format!("n{}", rank % hosts)}))
            .collect_vec()
    };
    let report = |hosts| json!({"config": {"devices": devices(hosts)}, "results": results});
    assert_eq!(read("t.json", &format!("{:#}", report(1))), READ);
    assert_eq!(
        read("t.json", &report(2).to_string()),
        READ.replace("8/1", "8/2")
    );
}

#[test]
fn our_own_runs_are_read() {
    for flag in ["", "--json", "--in-place"] {
        let ran = quadrille(&format!(
            "run allreduce/ring --ranks 4 -b 1M -e 2M -n 1 -w 0 {flag}"
        ));
        let report = calibrate("t.txt", &ran.assert_status(0).stdout, "--ranks 4");
        let report = report.assert_status(0).json();
        assert_eq!(job_of(&report["tables"][0]), "allreduce 4/1");
        assert_eq!(report["tables"][0]["rows"][1]["bytes"], 2 << 20);
        assert!(report["notes"].to_string().contains("as if it were NCCL's"));
    }
}

#[test]
fn bare_rows_show_their_collective_and_ranks() {
    for (pattern, nodes, ranks, flags) in [
        ("allreduce", 1, 6, ""),
        ("allreduce", 4, 32, ""),
        ("allreduce", 4, 16, "--nodes 4"),
        ("allreduce", 128, 1024, "--nodes 128"),
        ("allgather", 2, 16, ""),
        ("reduce_scatter", 1, 4, ""),
        ("alltoall", 2, 16, ""),
        ("gather", 1, 8, ""),
        ("broadcast", 2, 16, "--nodes 2"),
        ("reduce", 1, 4, "--ranks 4"),
        ("sendrecv", 1, 8, "--nodes 1"),
    ] {
        let text = rows(&preset("dgx-a100"), &job(nodes, ranks), pattern, &[1 << 30]);
        let report = calibrate("t.txt", &text, flags).assert_status(0).json();
        assert_eq!(
            job_of(&report["tables"][0]),
            format!("{pattern} {ranks}/{nodes}")
        );
    }
}

#[test]
fn what_the_columns_leave_open_is_asked_for() {
    let machine = preset("dgx-a100");
    let unvalidated =
        rows(&machine, &job(1, 8), "alltoall", &[1 << 30]).replace("     0 ", "   N/A ");
    calibrate("t.txt", &unvalidated, "")
        .assert_refused("t.txt:1: it could be allgather or alltoall");
    let commanded = format!("+ srun build/alltoall_perf -c 0\n{unvalidated}");
    for (name, text, flags) in [
        ("t.txt", &unvalidated, "--collective all_to_all"),
        ("run2-All-To-All.log", &unvalidated, ""),
        ("all_gather.log", &commanded, ""),
    ] {
        let report = calibrate(name, text, flags).json();
        assert_eq!(job_of(&report["tables"][0]), "alltoall 8/1");
    }
    let large = rows(&machine, &job(128, 1024), "allreduce", &[1 << 30]);
    calibrate("t.txt", &large, "").assert_refused("give --nodes or --ranks");
}

#[test]
fn each_table_of_a_file_has_its_own_header() {
    let test = |name: &str, hosts: u32, pattern| {
        let device = |rank| {
            format!(
                "#  Rank {rank:2} Group  0 Pid 7 on n{} device 0\n",
                rank % hosts
            )
        };
        let rows = rows(
            &preset("dgx-a100"),
            &job(hosts, 8),
            pattern,
            &powers_of_two(29..=30),
        );
        let devices: String = (0..8).map(device).collect();
        format!("# Collective test starting: {name}_perf_mpi\n{devices}{rows}")
    };
    let text = test("all_reduce", 2, "allreduce")
        + &test("hypercube", 1, "allgather")
        + &test("scatter", 4, "gather")
        + "  2147483648  67108864  float  none  0";
    let report = calibrate("t.txt", &text, "").assert_status(0).json();
    let jobs = list(&report["tables"]).map(job_of).collect_vec();
    assert_eq!(jobs, ["allreduce 8/2", "scatter 8/4"]);
    let notes = report["notes"].to_string();
    assert!(
        notes.contains("t.txt:21: skipped a test")
            && notes.contains("line 34, whose row has no time"),
        "{notes}"
    );
}

#[test]
fn what_cannot_be_used_is_refused_with_its_cause() {
    let device = |rank: u32, group: u32| {
        format!("#  Rank {rank} Group {group} Pid 7 on n{group} device 0\n")
    };
    for (text, message) in [
        (String::new(), "t.txt: it has no nccl-tests rows"),
        ("{\"results\": [".to_owned(), "its JSON cannot be read"),
        ("{\"version\": 2, \"rows\": []}".to_owned(), "newer version"),
        ("8 2 float sum -1".to_owned(), "t.txt:1: no row has a time"),
        (CLEAN.replace(" time ", " cputime "), "without -C"),
        (
            device(0, 0) + &device(1, 1) + &CLEAN.replace("nThread", ""),
            "several communicators",
        ),
        (
            format!("# Collective test starting: hypercube_perf\n{CLEAN}"),
            "does not cover",
        ),
        (CLEAN.repeat(257), "more than 256 tables"),
    ] {
        calibrate("t.txt", &text, "").assert_refused(message);
    }
    let folder = folder_with("t.txt", CLEAN);
    line_in(
        folder.path(),
        "calibrate t.txt --topo dgx-a100 --set algo=nvls",
    )
    .assert_refused("t.txt:3");
}
