//! Fits a topology's few physical parameters to nccl-tests' measurements.

mod cells;
mod infer;
mod json;
mod line;
mod parameters;
mod search;
mod subject;
mod table;
mod text;

use itertools::Itertools;
use quadrille_topo::{Description, Scenario};

pub use self::parameters::Unit;
use self::parameters::{HOST, PARAMETERS, Parameter};
use self::subject::Subject;
pub use self::table::{FILE_BYTES_MAX, Table, read};
use crate::nccl::{Pattern, Pins, Prediction};

/// Sizes from here up are bound by bandwidth. Their errors are also reported apart.
pub const LARGE_BYTES: u64 = 64 << 20;
const TABLES_MAX: usize = 256;
const HOST_NOTE: &str = "`nccl.host_per_gpu` is for one thread that drives all of a node's GPUs; \
    only COLLECTIVE/nccl pays it, so set it to \"0 us\" for a process on each GPU or to compare \
    NCCL with a schedule";

/// What the user knows about tables that do not say it themselves.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The collective.
    pub pattern: Option<Pattern>,
    /// The ranks and nodes; and for every table, the placement and what was broken.
    pub scenario: Scenario,
    /// `NCCL_ALGO` and `NCCL_PROTO`.
    pub pins: Pins,
}

/// A fitted topology, and how well it fits.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Calibration {
    /// The topology with the fitted values.
    pub description: Description,
    /// Every parameter that a fit may change.
    pub parameters: Vec<Fitted>,
    /// Each table that was used.
    pub tables: Vec<Comparison>,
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

/// One table against the fitted model.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison {
    /// Its file and line.
    pub place: String,
    /// What it measured.
    pub pattern: Pattern,
    /// On how many ranks.
    pub ranks: u32,
    /// On how many nodes.
    pub nodes: u32,
    /// Its rows.
    pub residuals: Vec<Residual>,
}

/// One row against the fitted model.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Residual {
    /// Its size.
    pub bytes: u64,
    /// Its time.
    pub measured_us: f64,
    /// The model's.
    pub predicted: Prediction,
}

/// Why there is no fit.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A table cannot be read or used.
    #[error("{place}: {problem}")]
    Table {
        /// Its file, and its line if it has one.
        place: String,
        /// What is wrong.
        problem: String,
    },
    /// There are none, or too many.
    #[error("a fit takes from 1 to {TABLES_MAX} tables, not {0}")]
    Count(usize),
    /// The topology cannot be built.
    #[error(transparent)]
    Topology(#[from] quadrille_topo::Error),
}

/// Fits `machine` to all of `tables` at once.
pub fn calibrate(
    machine: &Description,
    tables: &[Table],
    hints: &Hints,
) -> Result<Calibration, Error> {
    let mut notes = Vec::new();
    let subjects = subjects(machine, tables, hints, &mut notes)?;
    let floor = median(subjects.iter().filter_map(Subject::host_per_gpu));
    let has_stale_floor =
        machine.nccl.host_per_gpu > 0.0 && subjects.iter().all(Subject::has_a_thread_per_gpu);
    let host = floor.or(has_stale_floor.then_some(0.0));
    let host_per_gpu = host.unwrap_or(machine.nccl.host_per_gpu);
    let has_one_node = subjects.iter().any(|subject| !subject.model.has_network());
    let values = search::search(machine, has_one_node, &|machine| {
        (subjects.iter())
            .flat_map(|subject| subject.errors(machine, host_per_gpu))
            .collect()
    });
    let mut description = machine.clone();
    let mut parameters = Vec::new();
    for (parameter, value) in PARAMETERS.iter().zip(values).chain([(&HOST, host)]) {
        parameters.push(apply(parameter, value, &mut description, &mut notes));
    }
    let most_nodes = subjects.iter().map(|subject| subject.nodes).max();
    description.nodes = hints.scenario.nodes.or(most_nodes);
    let mut comparisons = Vec::new();
    for subject in &subjects {
        let comparison = subject.compare(&description)?;
        notes.extend(subject.doubts(machine, &comparison));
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
fn subjects<'a>(
    machine: &Description,
    tables: &'a [Table],
    hints: &Hints,
    notes: &mut Vec<String>,
) -> Result<Vec<Subject<'a>>, Error> {
    if !(1..=TABLES_MAX).contains(&tables.len()) {
        return Err(Error::Count(tables.len()));
    }
    let one_node = Scenario {
        nodes: Some(1),
        ..Scenario::default()
    };
    let gpus_per_node = machine.build(&one_node)?.gpus_per_node();
    let mut subjects = Vec::new();
    for file in tables.chunk_by(|a, b| a.file == b.file) {
        let (foreign, known): (Vec<_>, Vec<_>) = file.iter().partition(|it| infer::is_foreign(it));
        let used = if known.is_empty() { &foreign } else { &known };
        for table in used {
            subjects.push(Subject::new(machine, table, hints, gpus_per_node, notes)?);
        }
        let skipped =
            |table: &&Table| format!("{}: skipped a test that is not modelled", table.place());
        notes.extend(foreign.iter().map(skipped));
    }
    Ok(subjects)
}

fn apply(
    parameter: &Parameter,
    value: Option<f64>,
    machine: &mut Description,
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

impl Comparison {
    /// The median of the absolute errors from `bytes_min` up, if there are such rows.
    pub fn median_error(&self, bytes_min: u64) -> Option<f64> {
        let rows = self.residuals.iter();
        let rows = rows.filter(|row| is_at_least(row.bytes, bytes_min));
        median(rows.map(|row| row.error().abs()))
    }
}

impl Residual {
    /// Predicted over measured time, less one.
    pub fn error(&self) -> f64 {
        self.predicted.time_us / self.measured_us - 1.0
    }
}

/// nccl-tests rounds a size down until the ranks divide it.
fn is_at_least(bytes: u64, bytes_min: u64) -> bool {
    bytes >= bytes_min - bytes_min / 100
}

fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    let sorted = values.sorted_by(f64::total_cmp).collect_vec();
    let last = sorted.len().checked_sub(1)?;
    Some(sorted[last / 2].midpoint(sorted[last.div_ceil(2)]))
}
