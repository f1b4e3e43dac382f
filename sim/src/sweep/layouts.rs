//! The layouts that a sweep tries.

use itertools::Itertools;
use quadrille_schedule::{Layout, Rank};
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

/// Up to this many ranks, every assignment of ranks to nodes is tried.
pub(super) const EXHAUSTIVE_RANKS: u32 = 8;
/// Up to this many ranks, each assignment gets every way of adding further levels; above, one in turn.
const ALL_LEVELS_RANKS: u32 = 6;
/// Levels whose units hold whole nodes. The units of any other level lie within nodes.
const ABOVE_NODES: [&str; 6] = ["rack", "switch", "pod", "island", "zone", "cluster"];
const LEVEL_VARIANTS: usize = 3;

/// The simplest first.
pub(super) fn varied(ranks: u32, levels: &[String]) -> Vec<Layout> {
    let assignments = if ranks <= EXHAUSTIVE_RANKS {
        all_assignments(ranks)
    } else {
        awkward_assignments(ranks)
    };
    let layouts = assignments
        .into_iter()
        .filter_map(|nodes| Layout::from_nodes(nodes).ok());
    let variants = |index: usize| match levels.is_empty() || ranks > ALL_LEVELS_RANKS {
        true => index..index + 1,
        false => 0..LEVEL_VARIANTS,
    };
    let with_variants = |(index, layout): (usize, Layout)| {
        variants(index).map(move |variant| with_levels(&layout, levels, variant))
    };
    layouts
        .enumerate()
        .flat_map(with_variants)
        .unique()
        .collect()
}

/// `layout`, with each of `levels` that it lacks coinciding with its nodes.
pub(super) fn with_plain_levels(layout: &Layout, levels: &[String]) -> Layout {
    with_levels(layout, levels, 0)
}

fn with_levels(layout: &Layout, levels: &[String], variant: usize) -> Layout {
    let nodes = layout.nodes();
    let add = |layout: Layout, name: &String| {
        let unit = |rank: Rank| {
            let (node, local) = (nodes.unit_of(rank), nodes.local_rank_of(rank));
            match (
                ABOVE_NODES.contains(&name.as_str()),
                variant % LEVEL_VARIANTS,
            ) {
                (_, 0) => (node, 0),
                (true, 1) => (node / 2, 0),
                (true, _) => (node % 2, 0),
                (false, 1) => (node, local * 2 / nodes.unit_sizes()[node as usize]),
                (false, _) => (node, local % 2),
            }
        };
        layout
            .with_level(name, (0..layout.ranks()).map(Rank).map(unit))
            .unwrap_or(layout)
    };
    levels
        .iter()
        .filter(|name| layout.level(name).is_none())
        .fold(layout.clone(), add)
}

/// Every partition of the ranks, with nodes numbered by first appearance; fewest nodes first.
fn all_assignments(ranks: u32) -> Vec<Vec<u32>> {
    let node_count = |nodes: &[u32]| nodes.iter().max().map_or(0, |last| last + 1);
    let extend = |nodes: &Vec<u32>| {
        (0..=node_count(nodes))
            .map(|node| [&nodes[..], &[node]].concat())
            .collect_vec()
    };
    let mut all = (0..ranks).fold(vec![Vec::new()], |shorter, _| {
        shorter.iter().flat_map(extend).collect_vec()
    });
    all.sort_by_key(|nodes| node_count(nodes));
    all
}

/// Blocks, round robins, unequal nodes, and seeded shuffles of equal and of unequal nodes.
fn awkward_assignments(ranks: u32) -> Vec<Vec<u32>> {
    let mut random = StdRng::seed_from_u64(ranks.into());
    let by = |node: &dyn Fn(u32) -> u32| (0..ranks).map(node).collect_vec();
    let divisors = (2..ranks)
        .filter(|size| ranks.is_multiple_of(*size))
        .collect_vec();
    let even_sizes = divisors
        .first()
        .into_iter()
        .chain(divisors.last())
        .copied()
        .dedup()
        .collect_vec();
    let mut all = vec![by(&|_| 0), by(&|rank| rank)];
    for size in even_sizes.iter().copied().chain([4, 8]) {
        all.extend([by(&|rank| rank / size), by(&|rank| rank % size)]);
    }
    all.extend([by(&|rank| rank.min(1)), by(&u32::isqrt)]);
    for size in even_sizes {
        let mut nodes = by(&|rank| rank / size);
        nodes.shuffle(&mut random);
        all.push(nodes);
    }
    all.extend([3, ranks / 3].map(|nodes| {
        (0..ranks)
            .map(|_| random.random_range(0..nodes))
            .collect_vec()
    }));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_layouts_number_as_the_partitions_of_a_set_do() {
        let counts = (1..=EXHAUSTIVE_RANKS)
            .map(|ranks| varied(ranks, &[]).len())
            .collect_vec();
        assert_eq!(counts, [1, 2, 5, 15, 52, 203, 877, 4140]);
    }
}
