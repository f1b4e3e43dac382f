//! Flags, output and refusals.

use std::fs;

use serde_json::Value;

use crate::{quadrille, run};

fn column(rows: &[Value], key: &str) -> Vec<u64> {
    let out_of_place = rows.iter().filter(|row| row["in_place"] == false);
    out_of_place.map(|row| row[key].as_u64().unwrap()).collect()
}

#[test]
fn the_table_has_the_columns_of_nccl_tests() {
    let (status, text) = quadrille("run allgather/ring --ranks 4 -b 1K -e 4K -f 4 -g 1 -d half");
    assert_eq!(status, Some(0), "{text}");
    let rows = text.lines().filter(|line| !line.starts_with('#'));
    let rows = Vec::from_iter(rows.map(|line| Vec::from_iter(line.split_whitespace())));
    assert_eq!(rows.len(), 2);
    assert_eq!(rows[1][..5], ["4096", "512", "half", "none", "-1"]);
    assert_eq!((rows[1].len(), rows[1][8], rows[1][12]), (13, "0", "0"));
    assert!(text.contains("# Out of bounds values : 0 OK"), "{text}");
}

#[test]
fn sizes_and_bandwidths_follow_nccl_tests() {
    let rows = run("allreduce/ring --ranks 4 -b 16 -e 48 -i 16");
    assert_eq!(column(&rows, "bytes"), [16, 32, 48]);
    let [time, algbw, busbw] =
        ["time_us", "algbw", "busbw"].map(|key| rows[0][key].as_f64().unwrap());
    assert!((algbw * time * 1e3 / 16.0 - 1.0).abs() < 1e-9 && (busbw / algbw - 1.5).abs() < 1e-9);
    assert_eq!(
        column(&run("alltoall/pairwise --ranks 4 -b 4 -e 32"), "count"),
        [1, 2]
    );
    assert_eq!(
        column(&run("allgatherv/ring --ranks 3 --count 5,0,1"), "bytes"),
        [24]
    );
}

#[test]
fn a_count_is_run_as_stated_or_refused_and_a_size_that_is_rounded_says_so() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("divisible.star");
    for statement in ["pass", "data.count"] {
        let source = format!(
            "def f(comm, data):\n    {statement}\n    comm.allreduce(data)\n\
             algorithm(f, implements = 'allreduce', requires = [divisible])"
        );
        fs::write(&path, source).unwrap();
        let path = path.display();
        for command in ["run", "run --unchecked", "export --format goal -o -"] {
            let (status, text) = quadrille(&format!("{command} {path} --count 7"));
            assert!(
                status == Some(2) && text.contains("the nearest are 4 and 8"),
                "{text}"
            );
        }
        assert_eq!(
            column(&run(&format!("{path} --count 8,0")), "count"),
            [8, 0]
        );
        let (status, text) = quadrille(&format!("run {path} -b 28 -e 28"));
        assert!(
            status == Some(0) && text.contains("16 bytes for 28"),
            "{text}"
        );
    }
    let uneven = run("allgatherv/ring --ranks 3 --count 7");
    assert_eq!(column(&uneven, "bytes"), [3 * 7 * 4]);
}

#[test]
fn a_command_line_of_nccl_tests_carries_over() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows.json");
    let rows = run(&format!(
        "allreduce/auto --ranks 2 -t 1 -g 1 -b 8 -e 64 -i 1M -f 4 -n 2 -m 2 -w 0 -N 2 -p 0 -c 1 \
         -o sum -d float -r 0 -z 1 -G 0 -C 0 -a 1 -R 0 -T 60 -J {}",
        path.display()
    ));
    assert_eq!(column(&rows, "bytes"), [8, 32, 8, 32]);
    let written: Value = serde_json::from_slice(&fs::read(path).unwrap()).unwrap();
    assert_eq!(written["rows"], Value::from(rows));
    let rows = run("allreduce/auto --ranks 2 -b 4 -e 2M -f 1 -n 0");
    assert_eq!(column(&rows, "bytes"), [4, (1 << 20) + 4]);
}

#[test]
fn results_that_were_not_validated_are_not_called_right() {
    let (status, text) = quadrille("run allreduce/ring --count 4 -c 0");
    assert!(
        status == Some(0) && text.contains("N/A") && !text.contains("OK"),
        "{text}"
    );
}

#[test]
fn a_schedule_that_fails_the_check_is_not_run() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("send_first.star");
    let source = "\
def send_first(comm, input, output):
    comm.send(input, 1 - comm.rank)
    comm.recv(output, 1 - comm.rank)

algorithm(send_first, implements = \"allreduce\")
";
    fs::write(&path, source).unwrap();
    for backend in ["threads", "shm"] {
        let (status, text) = quadrille(&format!(
            "run {} --ranks 2 --backend {backend}",
            path.display()
        ));
        assert_eq!(status, Some(1), "{text}");
        assert!(
            text.contains("send_first.star:") && text.contains("not run"),
            "{text}"
        );
        assert!(!text.contains("algbw"), "{text}");
    }
}

#[test]
fn absurd_requests_are_refused() {
    for (arguments, reason) in [
        ("--ranks 1000000000", "limit"),
        ("--ranks 5000", "at most 512"),
        ("--ranks 0", "ranks"),
        ("-b 1T -e 1T", "limit"),
        ("--ranks 500 -b 100G", "available"),
        ("--count 18446744073709551615", "limit"),
        ("-b 1 -e 1G -i 1", "limit"),
        ("-b 8 -e 16 -i 0", "limit"),
        ("-b 1M -e 8", "above the largest"),
        ("-d complex", "bfloat16"),
        ("--backend mpi", "threads"),
        ("-G 1", "needs a GPU"),
        ("-T 0", "above 0"),
        ("-g 8", "`--ranks 8`"),
        ("-J /no/such/folder/rows.json", "cannot write"),
        ("--collective alltoall", "for allreduce, not alltoall"),
    ] {
        let (status, text) = quadrille(&format!("run allreduce/recursive_doubling {arguments}"));
        assert!(
            status == Some(2) && text.contains(reason),
            "{arguments}: {text}"
        );
    }
    let (status, text) = quadrille("run scan/linear -o avg");
    assert!(status == Some(2) && text.contains("no average"), "{text}");
}

#[test]
fn doctor_tries_the_host_back_ends() {
    let (status, text) = quadrille("doctor --backend tcp --json");
    assert_eq!(status, Some(0), "{text}");
    let report: Value = serde_json::from_str(&text).unwrap();
    let backends = report["backends"].as_array().unwrap();
    assert!(
        backends[..3].iter().all(|backend| backend["ok"] == true),
        "{text}"
    );
    let nccl_status = if backends[4]["ok"] == true { 0 } else { 2 };
    assert_eq!(quadrille("doctor --backend nccl").0, Some(nccl_status));
}
