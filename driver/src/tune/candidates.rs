//! What is tried: every algorithm of a collective, with every set of its parameters.

use anyhow::{Result, ensure};
use itertools::Itertools;
use quadrille_algos::{Description, Library, Parameter};
use quadrille_schedule::Collective::{self, *};
use quadrille_schedule::{Case, Choice, Layout, Param, instantiate};

use crate::names::{algorithms, has_extension};

/// Each comes after those that its algorithms are likely to call.
const ORDER: [Collective; 11] = [
    Barrier,
    Gather,
    Scatter,
    Broadcast,
    Reduce,
    Allgather,
    ReduceScatter,
    Alltoall,
    Scan,
    Exscan,
    Allreduce,
];
/// A library algorithm declares only the values that its check needs, and takes any of these.
const FURTHER_VALUES: [i64; 4] = [2, 4, 8, 16];
const PARAMETER_SETS_MAX: usize = 1024;

pub struct TuneCandidates {
    library: Library,
    /// Empty if all are.
    wanted: Vec<Collective>,
    /// The user's algorithms.
    pub own: Vec<Description>,
}

impl TuneCandidates {
    /// Each name is that of a collective, or of an algorithm, which stands for its collective too.
    pub fn new(library: &Library, names: &[String]) -> Result<Self> {
        let (mut wanted, mut own) = (Vec::new(), Vec::new());
        for name in names {
            let collective = match name.parse::<Collective>() {
                Ok(collective) => collective,
                Err(_) => {
                    let description = describe(library, name)?;
                    let collective = description.implements;
                    let is_own = std::path::Path::new(&description.name).is_file();
                    own.extend(is_own.then_some(description));
                    collective
                }
            };
            ensure!(
                collective != Custom,
                "`{name}` is a program, which no rule can select"
            );
            wanted.push(collective.even());
        }
        let library = library.clone();
        Ok(Self {
            library,
            wanted,
            own,
        })
    }

    /// Whether the user asked for `collective` by name.
    pub fn is_named(&self, collective: Collective) -> bool {
        self.wanted.contains(&collective)
    }

    /// The collectives to tune, in the order to tune them in.
    pub fn collectives(&self) -> impl Iterator<Item = Collective> {
        ORDER
            .into_iter()
            .filter(|&it| self.wanted.is_empty() || self.is_named(it))
    }

    /// As [`collectives`](Self::collectives), with those that their algorithms call across nodes.
    pub fn with_callees(&self) -> Result<Vec<Collective>> {
        let (mut called, layout) = (self.collectives().collect_vec(), Layout::blocks(4, 2)?);
        for &collective in &self.wanted {
            let case = Case::new(collective, layout.clone());
            for choice in self.of(collective)? {
                let schedule = instantiate(&self.library, &choice, &case);
                let callees = schedule.iter().flat_map(|it| it.callees());
                called.extend(callees.map(|callee| callee.case().collective.even()));
            }
        }
        Ok(ORDER.into_iter().filter(|it| called.contains(it)).collect())
    }

    /// A parameter is named only where it differs from its default.
    pub fn of(&self, collective: Collective) -> Result<Vec<Choice>> {
        let mut choices = Vec::new();
        for name in algorithms(collective) {
            choices.extend(variants(&self.library.describe(&name)?, &FURTHER_VALUES));
        }
        let implements_it = |it: &&Description| it.implements.even() == collective;
        for description in self.own.iter().filter(implements_it) {
            choices.extend(variants(description, &[]));
        }
        Ok(choices.into_iter().unique().collect())
    }
}

/// A file gets its absolute path, which means the same in a rules file anywhere.
fn describe(library: &Library, name: &str) -> Result<Description> {
    let path = std::path::absolute(name)?;
    ensure!(
        !has_extension(name, "xml") || quadrille_algos::is_schedule_file(&path),
        "rules cannot select an MSCCL file; `export {name} --format schedule` makes one that they can"
    );
    let mut description = library.describe(name)?;
    let sets = description.params.iter().map(|it| it.values.len());
    ensure!(
        sets.fold(1, usize::saturating_mul) <= PARAMETER_SETS_MAX,
        "`{name}` is past the limit of {PARAMETER_SETS_MAX} sets of parameters"
    );
    if path.is_file() {
        description.name = path.display().to_string();
    }
    Ok(description)
}

fn variants(description: &Description, further: &[i64]) -> Vec<Choice> {
    let settings = |Parameter { name, values, .. }: &Parameter| {
        let further = further.iter().map(|&value| Param::Int(value));
        let further = further.filter(|_| matches!(values[0], Param::Int(_)));
        let setting = |value: Param| (value != values[0]).then(|| (name.clone(), value));
        let all = values.iter().cloned().chain(further);
        all.unique().map(setting).collect_vec()
    };
    let choice = |settings: Vec<Option<(String, Param)>>| Choice {
        name: description.name.clone(),
        params: settings.into_iter().flatten().collect(),
    };
    let each = description.params.iter().map(settings);
    each.multi_cartesian_product().map(choice).collect()
}
