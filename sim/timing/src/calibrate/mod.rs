//! Fits a topology's few physical parameters to nccl-tests' measurements.

mod benchmark;
mod cells;
mod error;
mod infer;
mod json;
mod line;
mod parameters;
mod read;
mod residuals;
mod search;
mod table;
mod text;

use itertools::Itertools;
use quadrille_topo::{MachineSpec, Scenario};

use self::benchmark::Benchmark;
pub use self::error::CalibrationError;
use self::error::{FitResult, TABLES_MAX};
pub use self::infer::Hints;
pub use self::parameters::Unit;
use self::parameters::{FitParameter, HOST, PARAMETERS};
pub use self::read::{FILE_BYTES_MAX, read};
use self::residuals::median;
pub use self::residuals::{LARGE_BYTES, Residual, TableFit};
pub use self::table::PerfTable;

const HOST_NOTE: &str = "`nccl.host_per_gpu` is for one thread that drives all of a node's GPUs; \
    only COLLECTIVE/nccl pays it, so set it to \"0 us\" for a process on each GPU or to compare \
    NCCL with a schedule";

/// A fitted topology, and how well it fits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// The topology with the fitted values.
    pub description: MachineSpec,
    /// Every parameter that a fit may change.
    pub parameters: Vec<Fitted>,
    /// Each table that was used.
    pub tables: Vec<TableFit>,
    /// What was skipped or assumed, and reasons for doubt.
    pub notes: Vec<String>,
}

/// One parameter after a fit.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Fitted {
    /// Its key in a topology file.
    pub name: &'static str,
    /// What its values mean.
    pub unit: Unit,
    /// Its value in the topology that was given.
    pub default: f64,
    /// Its new value, unless the tables do not determine one.
    pub value: Option<f64>,
}

/// Fits `machine` to all of `tables` at once.
pub fn calibrate(
    machine: &MachineSpec,
    tables: &[PerfTable],
    hints: &Hints,
) -> FitResult<Calibration> {
    let mut notes = Vec::new();
    let benchmarks = benchmarks(machine, tables, hints, &mut notes)?;
    let floor = median(benchmarks.iter().filter_map(Benchmark::host_per_gpu));
    let has_stale_floor =
        machine.nccl.host_per_gpu > 0.0 && benchmarks.iter().all(Benchmark::has_a_thread_per_gpu);
    let host = floor.or(has_stale_floor.then_some(0.0));
    let host_per_gpu = host.unwrap_or(machine.nccl.host_per_gpu);
    let has_one_node = benchmarks
        .iter()
        .any(|benchmark| !benchmark.model.has_network());
    let values = search::search(machine, has_one_node, &|machine| {
        (benchmarks.iter())
            .flat_map(|benchmark| benchmark.errors(machine, host_per_gpu))
            .collect()
    });
    let mut description = machine.clone();
    let mut parameters = Vec::new();
    for (parameter, value) in PARAMETERS.iter().zip(values).chain([(&HOST, host)]) {
        parameters.push(apply(parameter, value, &mut description, &mut notes));
    }
    let most_nodes = benchmarks.iter().map(|benchmark| benchmark.nodes).max();
    description.nodes = hints.scenario.nodes.or(most_nodes);
    let mut comparisons = Vec::new();
    for benchmark in &benchmarks {
        let comparison = benchmark.compare(&description, &benchmark.filter)?;
        notes.extend(benchmark.doubts(machine, &comparison));
        comparisons.push(comparison);
    }
    let sources = tables.iter().map(|table| &table.file).dedup().join(", ");
    description.notes.push(format!("calibrated on {sources}"));
    description.notes.retain(|note| note != HOST_NOTE);
    if host_per_gpu > 0.0 {
        description.notes.push(HOST_NOTE.into());
        notes.push(HOST_NOTE.into());
    }
    Ok(Calibration {
        description,
        parameters,
        tables: comparisons,
        notes: notes.into_iter().unique().collect(),
    })
}

/// A table of a test that the model lacks is passed over, unless its file has no other.
fn benchmarks<'a>(
    machine: &MachineSpec,
    tables: &'a [PerfTable],
    hints: &Hints,
    notes: &mut Vec<String>,
) -> FitResult<Vec<Benchmark<'a>>> {
    if !(1..=TABLES_MAX).contains(&tables.len()) {
        return Err(CalibrationError::Count(tables.len()));
    }
    let one_node = Scenario {
        nodes: Some(1),
        ..Scenario::default()
    };
    let gpus_per_node = machine.build(&one_node)?.gpus_per_node();
    let mut benchmarks = Vec::new();
    for file in tables.chunk_by(|a, b| a.file == b.file) {
        let (foreign, known): (Vec<_>, Vec<_>) = file.iter().partition(|it| infer::is_foreign(it));
        let used = if known.is_empty() { &foreign } else { &known };
        for table in used {
            benchmarks.push(Benchmark::new(machine, table, hints, gpus_per_node, notes)?);
        }
        let skipped =
            |table: &&PerfTable| format!("{}: skipped a test that is not modelled", table.place());
        notes.extend(foreign.iter().map(skipped));
    }
    Ok(benchmarks)
}

fn apply(
    parameter: &FitParameter,
    value: Option<f64>,
    machine: &mut MachineSpec,
    notes: &mut Vec<String>,
) -> Fitted {
    // Four digits are more than any table supports.
    let value = value.and_then(|value| format!("{value:.3e}").parse().ok());
    let field = (parameter.field)(machine);
    let default = std::mem::replace(field, value.unwrap_or(*field));
    let share = value.filter(|_| parameter.is_efficiency());
    if let Some(share) = share.filter(|share| !(0.6 * default..=1.02).contains(share)) {
        notes.push(format!(
            "{} is {share}: the topology may have the wrong number or speed of these links",
            parameter.name
        ));
    }
    Fitted {
        name: parameter.name,
        unit: parameter.unit,
        default,
        value,
    }
}
