//! One table, with the model of the job that it measured.

use itertools::Itertools;
use quadrille_topo::{MachineSpec, Scenario};

use super::error::FitResult;
use super::residuals::{LARGE_BYTES, Residual, TableFit, is_at_least, median};
use super::table::{PerfRow, PerfTable};
use super::{Hints, infer};
use crate::nccl::{AlgoFilter, NcclModel, Pattern, TunedCall};

/// Up to this size, time does not depend on size.
const TINY_BYTES: u64 = 4096;

pub(super) struct Benchmark<'a> {
    table: &'a PerfTable,
    pattern: Pattern,
    ranks: u32,
    pub nodes: u32,
    pub filter: AlgoFilter,
    pub model: NcclModel,
    /// The rows that the search looks at.
    samples: Vec<(&'a PerfRow, TunedCall)>,
}

impl<'a> Benchmark<'a> {
    pub fn new(
        machine: &MachineSpec,
        table: &'a PerfTable,
        hints: &Hints,
        gpus_per_node: u32,
        notes: &mut Vec<String>,
    ) -> FitResult<Self> {
        if infer::is_of_one_rank(table) {
            return Err(table.error(infer::ONE_RANK));
        }
        let pattern = infer::pattern(table, hints).map_err(|it| table.error(it))?;
        let mut note = |text: String| notes.push(format!("{}: {text}", table.place()));
        let job = infer::job(table, pattern, hints, gpus_per_node);
        let (ranks, nodes) = job.map_err(|it| table.error(it))?;
        let scenario = Scenario {
            ranks: Some(ranks),
            nodes: Some(nodes),
            ranks_per_node: None,
            ..hints.scenario.clone()
        };
        let topology = machine.build(&scenario).map_err(|it| table.error(it))?;
        let model = NcclModel::new(&topology, pattern).map_err(|it| table.error(it))?;
        let mut filter = hints.filter.overridden_by(table.header.filter);

        if let Some(name) = &table.header.algorithm
            && !name.ends_with("/nccl")
        {
            filter = AlgoFilter::rings();
            note(format!(
                "{name} is fitted as if it were NCCL's own ring or exchange"
            ));
        }
        if filter != hints.filter && table.header.algorithm.is_none() {
            note("fitted with the NCCL_ALGO or NCCL_PROTO that its log states".into());
        }
        if hints.pattern.is_some_and(|it| it != pattern) {
            note(format!(
                "it shows {pattern}, so --collective does not apply to it"
            ));
        }
        let differs = |given: Option<u32>, shown| given.is_some_and(|given| given != shown);
        if differs(hints.scenario.nodes, nodes) || differs(hints.scenario.ranks, ranks) {
            note(format!(
                "it shows {ranks} ranks on {nodes} node(s), and is fitted as that"
            ));
        }
        for line in &table.untimed_lines {
            note(format!("skipped line {line}, whose row has no time"));
        }
        let samples = samples(&table.rows).map(|row| Ok((row, model.choose(row.bytes, &filter)?)));
        let samples: Result<_, crate::TimingError> = samples.collect();
        Ok(Self {
            samples: samples.map_err(|it| table.error(it))?,
            table,
            pattern,
            ranks,
            nodes,
            filter,
            model,
        })
    }

    pub fn has_a_thread_per_gpu(&self) -> bool {
        self.table.header.gpus_per_thread == Some(1)
    }

    /// Across nodes, the floor of a table could as well be the network's.
    pub fn host_per_gpu(&self) -> Option<f64> {
        let tiny = self.table.rows.iter().filter(|row| row.bytes <= TINY_BYTES);
        let floor_us = median(tiny.map(|row| row.time_us))?;
        (self.table.header.gpus_per_thread > Some(1) && self.nodes == 1)
            .then(|| floor_us * 1e-6 / self.model.host_launches())
    }

    /// The logarithm of predicted over measured time, and its weight, for each sample.
    pub fn errors(&self, machine: &mut MachineSpec, host_per_gpu: f64) -> Vec<(f64, f64)> {
        machine.nccl.host_per_gpu = match self.has_a_thread_per_gpu() {
            true => 0.0,
            false => host_per_gpu,
        };
        let error = |&(row, call): &(&PerfRow, TunedCall)| {
            let ratio = self.model.time(call, machine).time_us / row.time_us;
            (ratio.ln(), weight(row.bytes))
        };
        self.samples.iter().map(error).collect()
    }

    pub fn compare(&self, machine: &MachineSpec, filter: &AlgoFilter) -> FitResult<TableFit> {
        let mut machine = machine.clone();
        if self.has_a_thread_per_gpu() {
            machine.nccl.host_per_gpu = 0.0;
        }
        let residual = |row: &PerfRow| {
            self.model.choose(row.bytes, filter).map(|call| Residual {
                bytes: row.bytes,
                measured_us: row.time_us,
                predicted: self.model.time(call, &machine),
            })
        };
        let residuals = self.table.rows.iter().map(residual).try_collect();
        Ok(TableFit {
            place: self.table.place(),
            pattern: self.pattern,
            ranks: self.ranks,
            nodes: self.nodes,
            residuals: residuals.map_err(|it| self.table.error(it))?,
        })
    }

    /// A reason not to trust the fit of this table, given the machine before it.
    pub fn doubts(&self, unfitted: &MachineSpec, fitted: &TableFit) -> Option<String> {
        let error = |filter: &AlgoFilter| {
            self.compare(unfitted, filter)
                .ok()?
                .median_error(LARGE_BYTES)
        };
        let doubt = if error(&self.filter) > Some(0.12)
            && error(&AlgoFilter::rings()).is_some_and(|it| it < 0.03)
        {
            "its times are those of a ring; if NCCL_ALGO was Ring or NVLS was off, add --set algo=ring"
        } else if fitted.median_error(0) > Some(0.15)
            || fitted.median_error(LARGE_BYTES) > Some(0.1)
        {
            "the fit is poor; check that the topology is this machine's"
        } else {
            return None;
        };
        Some(format!("{}: {doubt}", fitted.place))
    }
}

/// The largest sizes show bandwidth best, and that carries over to every other collective.
fn weight(bytes: u64) -> f64 {
    match [LARGE_BYTES, 8 * LARGE_BYTES].map(|least| is_at_least(bytes, least)) {
        [_, true] => 4.0,
        [true, _] => 2.0,
        _ => 1.0,
    }
}

/// At most two rows for each doubling of the size, so that fine steps do not outvote the rest.
fn samples(rows: &[PerfRow]) -> impl Iterator<Item = &PerfRow> {
    let step = |row: &&PerfRow| (2.0 * (row.bytes as f64).log2()).round() as u32;
    let groups = rows.iter().into_group_map_by(step);
    (groups.into_iter().sorted_by_key(|(step, _)| *step)).map(|(_, mut rows)| {
        rows.sort_by(|a, b| a.time_us.total_cmp(&b.time_us));
        rows[(rows.len() - 1) / 2]
    })
}
