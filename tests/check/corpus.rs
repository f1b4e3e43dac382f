//! Schedules from other tools, against the verdicts that come with them.

use std::path::PathBuf;

use crate::quadrille_in;

#[test]
#[ignore = "needs QUADRILLE_CORPUS"]
fn every_msccl_file_gets_its_verdict_and_every_right_one_runs() {
    let folder =
        PathBuf::from(std::env::var_os("QUADRILLE_CORPUS").expect("QUADRILLE_CORPUS is set"))
            .join("msccl");
    let table = std::fs::read_to_string(folder.join("SOURCES.tsv")).unwrap();
    let mut rows = table
        .lines()
        .map(|line| line.split('\t').collect::<Vec<_>>());
    let verdict = rows
        .next()
        .unwrap()
        .iter()
        .position(|&column| column == "verdict")
        .unwrap();
    assert!(rows.clone().count() > 0);
    for row in rows {
        let (status, kinds) = match row[verdict] {
            "ok" => (0, String::new()),
            "ok-within-size-range" => (0, "needs-buffering?".to_owned()),
            "deadlock-above-size" => (1, "deadlock".to_owned()),
            warning @ ("rank-dependent-order" | "writes-input") => (0, format!("{warning}?")),
            errors => (1, errors.to_owned()),
        };
        let checked = quadrille_in(&folder, &["check", row[0], "--json"]);
        assert_eq!(
            (checked.status, checked.kinds()),
            (status, kinds),
            "{}",
            row[0]
        );
        let ran = quadrille_in(
            &folder,
            &[
                "run", row[0], "-b", "1K", "-e", "256K", "-f", "16", "-n", "1", "--json",
            ],
        );
        assert_eq!(ran.status, status, "{}: {}", row[0], ran.stderr);
        if status == 0 {
            let rows = ran.json()["rows"].as_array().unwrap().clone();
            assert!(
                rows.iter().any(|row| row["bytes"] != 0)
                    && rows.iter().all(|row| row["wrong"] == 0),
                "{}",
                row[0]
            );
        }
    }
}
