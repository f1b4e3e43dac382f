//! Real files.

use std::path::PathBuf;

use itertools::Itertools;
use quadrille_topo::Scenario;

use crate::{assert_sound, named, parsed, peak, read};

fn text(file: &str) -> String {
    let corpus = PathBuf::from(std::env::var_os("QUADRILLE_CORPUS").expect("QUADRILLE_CORPUS"));
    std::fs::read_to_string(corpus.join("topologies").join(file)).unwrap()
}

#[test]
#[ignore = "needs QUADRILLE_CORPUS"]
fn every_file_has_the_counts_of_its_source() {
    let sources = text("SOURCES.tsv");
    let rows = sources
        .lines()
        .skip(1)
        .map(|line| line.split('\t').collect_vec())
        .collect_vec();
    assert!(!rows.is_empty());
    for row in rows {
        let description = parsed(&text(row[0]));
        let topology = description.build(&Scenario::default()).unwrap();
        match (row[4].parse(), row[5].parse()) {
            (Ok(gpus), Ok(nics)) => assert_eq!(
                (topology.gpus(), topology.nics()),
                (gpus, nics),
                "{}",
                row[0]
            ),
            _ => assert!(
                row[6].starts_with(&format!("{} nodes", topology.nodes())),
                "{}",
                row[0]
            ),
        }
        assert!(!description.notes.is_empty());
        assert_sound(&read(&description.to_toml(), 2));
    }
}

#[test]
#[ignore = "needs QUADRILLE_CORPUS"]
fn a_real_machine_has_the_peaks_of_its_preset() {
    for (file, preset) in [
        ("dgx1-v100.smi.txt", "dgx1"),
        ("azure-ndv4.xml", "dgx-a100"),
        ("aws-p4d.xml", "aws-p4d"),
        ("h100.smi.txt", "dgx-h100"),
        ("mi300x.xml", "mi300x"),
    ] {
        let (real, preset) = (read(&text(file), 2), named(preset, 2));
        assert_eq!(real.node_peak(), preset.node_peak(), "{file}");
        for (from, to) in (0..9).tuple_combinations() {
            assert_eq!(
                peak(&real, from, to),
                peak(&preset, from, to),
                "{file}: {from} to {to}"
            );
        }
    }
}
