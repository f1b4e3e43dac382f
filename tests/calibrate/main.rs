//! NCCL's model, and `quadrille calibrate`.

#[path = "../common/mod.rs"]
mod common;
mod corpus;
mod fit;
mod model;
mod reader;
mod spreadsheet;

use quadrille_timing::nccl::{AlgoFilter, NcclModel, Pattern};
use quadrille_topo::{MachineSpec, Scenario};

fn job(nodes: u32, ranks: u32) -> Scenario {
    Scenario {
        nodes: Some(nodes),
        ranks: Some(ranks),
        ..Scenario::default()
    }
}

fn model_of(machine: &MachineSpec, scenario: &Scenario, pattern: &str) -> NcclModel {
    NcclModel::new(&machine.build(scenario).unwrap(), pattern.parse().unwrap()).unwrap()
}

/// The rows that nccl-tests would print if `machine` behaved just as the model does.
fn rows(machine: &MachineSpec, scenario: &Scenario, pattern: &str, sizes: &[u64]) -> String {
    let model = model_of(machine, scenario, pattern);
    let (ranks, parsed) = (scenario.ranks.unwrap(), pattern.parse::<Pattern>().unwrap());
    let (parts, operator, root, in_place) = match pattern {
        "allreduce" => (1, "sum", -1, "0"),
        "reduce" => (1, "sum", 0, "0"),
        "broadcast" => (1, "none", 0, "0"),
        "sendrecv" => (1, "sum", -1, "N/A"),
        "reduce_scatter" => (ranks, "sum", -1, "0"),
        "alltoall" => (ranks, "none", -1, "N/A"),
        "gather" => (ranks, "none", 0, "0"),
        _ => (ranks, "none", -1, "0"),
    };
    let row = |&bytes: &u64| {
        let time = model
            .predict(bytes, &AlgoFilter::default())
            .unwrap()
            .time_us;
        let algbw = bytes as f64 / time / 1e3;
        let (count, busbw) = (
            bytes / 4 / u64::from(parts),
            algbw * parsed.bus_factor(ranks),
        );
        let result = format!("  {time:7.2}  {algbw:6.2}  {busbw:6.2}");
        format!(
            "{bytes:12}  {count:12}     float  {operator:>6}  {root:6}{result}       0{result}  {in_place:>6}\n"
        )
    };
    sizes.iter().map(row).collect()
}

fn powers_of_two(exponents: std::ops::RangeInclusive<u32>) -> Vec<u64> {
    exponents.map(|exponent| 1 << exponent).collect()
}

fn preset(name: &str) -> MachineSpec {
    MachineSpec::named(name).unwrap()
}

#[track_caller]
fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual / expected - 1.0).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}
