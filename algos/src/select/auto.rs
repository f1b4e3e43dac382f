//! `COLLECTIVE/auto` as an algorithm: one call that names none. Checking it checks what is selected.

use std::ops::RangeInclusive;

use itertools::Itertools;
use quadrille_schedule::text::squeeze;
use quadrille_schedule::{
    Allowances, Arguments, BuildError, Case, Choice, Collective, Comm, Draft, Layout, Param, Rule,
    Rules, Site, Spec, build,
};

use super::selector::{choices, resolve};
use crate::resolver::Resolver;
use crate::{Description, Parameter};

const OPERATOR: &str = "commutative";
/// A ring on more ranks than this takes too long to check unasked.
const BOUNDARY_RANKS_MAX: u64 = 1024;
const USUAL_RANKS_PER_NODE: u64 = 8;

/// The collective of a name such as `allreduce/auto`.
pub(crate) fn auto_collective(name: &str) -> Option<Collective> {
    let (prefix, algorithm) = name.split_once('/')?;
    let collective = (squeeze(algorithm) == "auto").then(|| prefix.parse().ok())??;
    (collective != Collective::Custom).then_some(collective)
}

pub(crate) fn describe_auto(
    resolver: &Resolver,
    own: &Rules,
    collective: Collective,
) -> Result<Description, BuildError> {
    let implements = collective.uneven();
    let (mut levels, mut cases) = (own.levels.clone(), Vec::new());
    for rule in &own.rules {
        let Some(&form) = rule.collectives.iter().find(|it| it.uneven() == implements) else {
            continue;
        };
        for written in choices(rule) {
            let (_, algorithm) = resolve(resolver, rule, form, written)?;
            levels.extend(algorithm.description().levels.iter().cloned());
            cases.extend(algorithm.description().cases.iter().cloned());
        }
        cases.extend(boundaries(rule).map(|layout| Case::new(implements, layout)));
    }
    let operator = collective.reduces().then(|| Parameter {
        name: OPERATOR.to_owned(),
        values: vec![Param::Bool(true), Param::Bool(false)],
    });

    Ok(Description {
        name: Choice::auto(collective.even()).name,
        summary: "Whichever algorithm the selection rules give.".to_owned(),
        implements,
        requires: Vec::new(),
        allows: Allowances::default(),
        params: operator.into_iter().collect(),
        levels: levels.into_iter().unique().collect(),
        cases: cases.into_iter().unique().collect(),
        on_fault: None,
        rules: None,
        cost: None,
    })
}

/// Layouts round the rule's bounds, where those are past the exhaustive part of a sweep. A bound is
/// usually a round number that meets every precondition, so its neighbours on both sides are tried.
fn boundaries(rule: &Rule) -> impl Iterator<Item = Layout> {
    let edges = |range: &RangeInclusive<u64>| {
        let bounds = [*range.start(), *range.end()]
            .into_iter()
            .filter(|&bound| bound <= BOUNDARY_RANKS_MAX + 1);
        bounds.flat_map(|bound| bound.saturating_sub(1)..=bound + 1)
    };
    let by_ranks = edges(&rule.ranks).flat_map(|ranks| {
        [1, ranks.div_ceil(USUAL_RANKS_PER_NODE), ranks].map(|nodes| (ranks, nodes))
    });
    let by_nodes = edges(&rule.nodes).flat_map(|nodes| {
        [nodes, 2 * nodes + 1, USUAL_RANKS_PER_NODE * nodes].map(|ranks| (ranks, nodes))
    });
    // A rule for one shape of job, as `tune` writes them, fits none of those unless its nodes hold 8.
    let by_both = [(*rule.ranks.start(), *rule.nodes.start())].into_iter();
    let by_both = by_both.filter(|&(ranks, nodes)| (1..=ranks).contains(&nodes));
    let in_blocks_and_round_robin = |(ranks, nodes): (u64, u64)| {
        [
            Layout::from_nodes((0..ranks).map(|rank| rank * nodes / ranks)),
            Layout::from_nodes((0..ranks).map(|rank| rank % nodes)),
        ]
    };
    by_ranks
        .chain(by_nodes)
        .chain(by_both)
        .filter(|(ranks, _)| (9..=BOUNDARY_RANKS_MAX).contains(ranks))
        .flat_map(in_blocks_and_round_robin)
        .flatten()
}

pub(crate) fn draft_auto(
    collective: Collective,
    choice: &Choice,
    case: &Case,
) -> Result<Draft, BuildError> {
    let name = &choice.name;
    if collective.even() != case.collective.even() {
        let why = format!("`{name}` implements {collective}, not {}", case.collective);
        return Err(BuildError::Precondition(why));
    }
    let mut spec = Spec::new(name);
    spec.commutative = match choice.params.iter().at_most_one() {
        Ok(None) => true,
        Ok(Some((key, &Param::Bool(value)))) if key == OPERATOR => value,
        _ => {
            return Err(BuildError::invalid(format!(
                "`{name}` takes only `{OPERATOR}`, true or false; other parameters go in the rules"
            )));
        }
    };
    // The selected algorithm is held to its own allowances.
    spec.allows.rank_dependent_order = true;
    build(spec, case, |rank| {
        rank.at(Site::Nowhere);
        let mut arguments = Arguments::new(case.collective, rank.input(), rank.output());
        arguments.root = case.root.0.into();
        let request = rank.icall(Comm::WORLD, arguments)?;
        rank.wait([request])
    })
}
