//! Makes up schedules. Most are right until they are mutated, but only the explorer knows.

mod routes;
mod writer;

use std::hash::BuildHasher;

use quadrille_schedule::{
    Allowances, BuildError, Case, Catalog, Choice, Collective, Counts, Draft, Layout, Lengths,
    Param, Placement, Rank, Selected, Spec,
};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use rustc_hash::FxBuildHasher;

use crate::mutate::mutate;
use crate::script::Script;
use writer::Writer;

/// What a script may use.
#[derive(Clone, Copy, Default)]
pub struct Style {
    pub groups: bool,
    /// How deeply calls may nest.
    pub call_depth: i64,
    pub averages: bool,
    /// Only whole blocks, and no message to the rank itself, as in an MSCCL file.
    pub plain: bool,
    /// Sends go before earlier receives where the data allows it, which may need buffering.
    pub sends_early: bool,
}

/// Any collective, with any kind of length.
pub fn case(ranks: u64, rng: &mut StdRng) -> Case {
    let favoured = [Collective::Allreduce; 5]
        .into_iter()
        .chain([Collective::Custom; 2]);
    let collective = *Collective::all()
        .chain(favoured)
        .collect::<Vec<_>>()
        .choose(rng)
        .unwrap();
    let mut case = call(collective, Layout::single_node(ranks).unwrap(), rng);
    match rng.random_range(0..6) {
        0 => case.lengths = Lengths::Exact(counts(&case, rng)),
        1 if !collective.is_uneven() => {
            case.lengths = Lengths::Equal {
                granule: rng.random_range(2..4),
            }
        }
        _ => {}
    }
    case
}

/// A call with any root and placement.
pub fn call(collective: Collective, layout: Layout, rng: &mut StdRng) -> Case {
    let mut case = Case::new(collective, layout);
    if collective.has_root() {
        case.root = Rank(rng.random_range(0..case.ranks()));
    }
    if collective.has_in_place_form() && rng.random() {
        case.placement = Placement::InPlace;
    }
    case
}

/// Awkward counts that fit `case`.
pub fn counts(case: &Case, rng: &mut StdRng) -> Counts {
    let mut count = |_| *[0, 1, 1, 2, 3, 4, 5, 7, 11, 17].choose(rng).unwrap();
    match (&case.lengths, case.collective) {
        (Lengths::Exact(counts), _) => counts.clone(),
        (Lengths::Equal { granule }, _) => Counts::Uniform(count(0) * u64::from(*granule)),
        (_, Collective::Alltoallv) => Counts::PerPair((0..case.count_total()).map(count).collect()),
        _ => Counts::PerRank((0..case.count_total()).map(count).collect()),
    }
}

/// An algorithm for `case` that may use everything.
pub fn script(case: &Case, rng: &mut StdRng) -> Script {
    use Collective::*;
    let call_depth = *[0, 0, 1, 1, 2].choose(rng).unwrap();
    let style = Style {
        groups: call_depth > 0 || rng.random(),
        call_depth,
        averages: matches!(case.collective.even(), Allreduce | Reduce | ReduceScatter)
            && rng.random_bool(0.15),
        plain: false,
        sends_early: rng.random_bool(0.3),
    };
    let mut spec = spec("random", rng.random(), rng);
    spec.allows.needs_buffering |= style.sends_early && rng.random();
    write(spec, case, style, rng)
}

pub fn write(spec: Spec, case: &Case, style: Style, rng: &mut StdRng) -> Script {
    let mut writer = Writer::new(spec, case, style, rng);
    writer.serve();
    writer.finish()
}

fn spec(name: &str, commutative: bool, rng: &mut StdRng) -> Spec {
    let mut allows = Allowances::default();
    allows.writes_input = rng.random_bool(0.15);
    allows.rank_dependent_order = rng.random_bool(0.15);
    allows.needs_buffering = rng.random_bool(0.1);
    let mut spec = Spec::new(name);
    (spec.commutative, spec.allows) = (commutative, allows);
    spec
}

fn choice(name: &str, call_depth: i64, commutative: bool) -> Choice {
    let params = [
        ("call_depth".to_owned(), Param::Int(call_depth)),
        ("commutative".to_owned(), Param::Bool(commutative)),
    ];
    let (name, params) = (name.to_owned(), params.into());
    Choice { name, params }
}

/// Makes up an algorithm for each sub-collective, now and then a wrong one.
pub struct Callees {
    pub seed: u64,
    /// Whether the callees read real counts, which their callers must then have.
    pub reads_counts: bool,
}

impl Callees {
    fn rng(&self, name: &str, case: &Case) -> StdRng {
        let key = (
            self.seed,
            name,
            case.collective,
            case.ranks(),
            case.root,
            case.placement,
        );
        StdRng::seed_from_u64(FxBuildHasher.hash_one(key))
    }
}

impl Catalog for Callees {
    fn draft(&self, choice: &Choice, case: &Case) -> Result<Draft, BuildError> {
        if self.reads_counts && !matches!(case.lengths, Lengths::Exact(_)) {
            return Err(BuildError::NeedsCounts);
        }
        let (&Param::Int(call_depth), &Param::Bool(commutative)) =
            (&choice.params["call_depth"], &choice.params["commutative"])
        else {
            unreachable!()
        };
        let rng = &mut self.rng(&choice.name, case);
        let spec = spec(&choice.name, commutative, rng);
        let style = Style {
            groups: call_depth > 0 || rng.random_bool(0.2),
            call_depth,
            sends_early: spec.allows.needs_buffering,
            ..Style::default()
        };
        let mut script = write(spec, case, style, rng);
        if rng.random_bool(0.03) {
            mutate(&mut script, rng);
        }
        script.draft()
    }

    fn select(&self, case: &Case, commutative: bool) -> Result<Vec<Selected>, BuildError> {
        let has_two = self.rng("select", case).random_bool(0.25);
        let selected = |&(name, bytes_min)| Selected {
            bytes_min,
            choice: choice(name, 0, commutative),
        };
        let alternatives = &[("short", 0), ("long", 12)][..=usize::from(has_two)];
        Ok(alternatives.iter().map(selected).collect())
    }
}
