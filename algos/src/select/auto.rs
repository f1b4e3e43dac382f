//! `COLLECTIVE/auto` as an algorithm: one call that names none. Checking it checks what is selected.

use itertools::Itertools;
use quadrille_schedule::{
    Allowances, Arguments, BuildError, Case, Choice, Collective, Comm, Draft, Layout, Param, Rule,
    Site, Spec, build,
};

use super::{choices, resolve};
use crate::{Description, Library, Parameter, names};

const OPERATOR: &str = "commutative";
/// A ring on more ranks than this takes too long to check unasked.
const BOUNDARY_RANKS_MAX: u64 = 1024;
const USUAL_RANKS_PER_NODE: u64 = 8;

/// The collective of a name such as `allreduce/auto`.
pub(crate) fn auto_collective(name: &str) -> Option<Collective> {
    let (prefix, algorithm) = name.split_once('/')?;
    let collective = (names::squeeze(algorithm) == "auto").then(|| prefix.parse().ok())??;
    (collective != Collective::Custom).then_some(collective)
}

pub(crate) fn describe_auto(
    library: &Library,
    collective: Collective,
) -> Result<Description, BuildError> {
    let (own, implements) = (library.selector.own(), collective.uneven());
    let (mut levels, mut layouts) = (own.levels.clone(), Vec::new());
    for rule in &own.rules {
        let Some(&form) = rule.collectives.iter().find(|it| it.uneven() == implements) else {
            continue;
        };
        for written in choices(rule) {
            let (_, algorithm) = resolve(library, rule, form, written)?;
            levels.extend(algorithm.description().levels.iter().cloned());
        }
        layouts.extend(boundaries(rule));
    }
    let operator = collective.reduces().then(|| Parameter {
        name: OPERATOR.to_owned(),
        values: vec![Param::Bool(true), Param::Bool(false)],
    });
    let cases = layouts.into_iter().unique();
    Ok(Description {
        name: format!("{}/auto", collective.even()),
        summary: "Whichever algorithm the selection rules give.".to_owned(),
        implements,
        requires: Vec::new(),
        allows: Allowances::default(),
        params: operator.into_iter().collect(),
        levels: levels.into_iter().unique().collect(),
        cases: cases.map(|layout| Case::new(implements, layout)).collect(),
        on_fault: None,
        rules: None,
        cost: None,
    })
}

/// Layouts on both sides of the rule's bounds, where those are past the exhaustive part of a sweep.
fn boundaries(rule: &Rule) -> impl Iterator<Item = Layout> {
    let edges = |start: u64, end: u64| [start.saturating_sub(1), start, end, end.saturating_add(1)];
    let by_ranks = edges(*rule.ranks.start(), *rule.ranks.end()).into_iter();
    let by_nodes = edges(*rule.nodes.start(), *rule.nodes.end()).into_iter();
    let by_ranks = by_ranks.cartesian_product([u64::MAX, USUAL_RANKS_PER_NODE, 1]);
    let by_nodes = by_nodes
        .cartesian_product([USUAL_RANKS_PER_NODE, 1])
        .map(|(nodes, per_node)| (nodes.saturating_mul(per_node), per_node));
    by_ranks
        .chain(by_nodes)
        .filter(|(ranks, _)| (9..=BOUNDARY_RANKS_MAX).contains(ranks))
        .filter_map(|(ranks, per_node)| Layout::blocks(ranks, per_node).ok())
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
