//! The layouts that a sweep tries.

use itertools::Itertools;
use quadrille_schedule::Layout;
use rand::rngs::StdRng;
use rand::seq::SliceRandom;
use rand::{Rng, SeedableRng};

use super::levels::{self, EXTREME_PATTERN, PLAIN_PATTERNS, RANDOM_PATTERN, all_assignments};

/// Up to this many ranks, every assignment of ranks to nodes is tried.
pub(super) const EXHAUSTIVE_RANKS: u32 = 8;
/// Up to this many ranks, each assignment gets further levels in every way.
pub(super) const EXHAUSTIVE_LEVELS_RANKS: u32 = 6;
/// Past this many layouts of one number of ranks, levels are sampled. Any two levels stay below it.
const EXHAUSTIVE_LAYOUTS_MAX: usize = 100_000;
/// The ways to divide eight ranks: one level on one node, or on one rank a node.
const PARTITIONS_MAX: usize = 4140;
/// Above this many ranks, a given layout gets its levels only in the plain and the extreme patterns.
const SAMPLED_RANKS_MAX: u32 = 64;

/// Layouts of one number of ranks, the simplest first.
pub(super) struct Layouts {
    pub list: Vec<Layout>,
    /// Whether each assignment to nodes among them has its further levels in every way.
    pub has_all_levels: bool,
}

/// Assignments to nodes, with `levels`.
pub(super) fn varied(ranks: u32, levels: &[String]) -> Layouts {
    let of_nodes = |assignments: Vec<Vec<u32>>| {
        let layouts = assignments.into_iter().flat_map(Layout::from_nodes);
        layouts.unique().collect_vec()
    };
    let is_small = ranks <= EXHAUSTIVE_RANKS;
    let nodes = of_nodes(match is_small {
        true => all_assignments(ranks),
        false => awkward_assignments(ranks),
    });
    exhaustive_or(&nodes, levels, |random| {
        let mut list = Vec::new();
        for (index, layout) in nodes.iter().enumerate().filter(|_| is_small) {
            let patterns = [index % PLAIN_PATTERNS, RANDOM_PATTERN];
            list.extend(patterns.map(|it| levels::in_pattern(layout, levels, it, random)));
        }
        for layout in of_nodes(awkward_assignments(ranks)) {
            list.extend(levels::sampled(&layout, levels, random));
        }
        // One node, and one rank a node, leave the most room to a level.
        for index in [0, nodes.len() - 1].into_iter().filter(|_| is_small) {
            let all = levels::exhaustive(&nodes[index..=index], levels, PARTITIONS_MAX);
            list.extend(all.into_iter().flatten());
        }
        list
    })
}

/// `layout`, with those of `levels` that it lacks.
pub(super) fn completed(layout: &Layout, levels: &[String]) -> Layouts {
    exhaustive_or(std::slice::from_ref(layout), levels, |random| {
        match layout.ranks() <= SAMPLED_RANKS_MAX {
            true => levels::sampled(layout, levels, random),
            false => (0..=EXTREME_PATTERN)
                .map(|pattern| levels::in_pattern(layout, levels, pattern, random))
                .collect(),
        }
    })
}

/// `layout`, with each of `levels` that it lacks coinciding with its nodes.
pub(super) fn with_plain_levels(layout: &Layout, levels: &[String]) -> Layout {
    levels::in_pattern(layout, levels, 0, &mut StdRng::seed_from_u64(0))
}

fn exhaustive_or(
    layouts: &[Layout],
    levels: &[String],
    sample: impl FnOnce(&mut StdRng) -> Vec<Layout>,
) -> Layouts {
    let ranks = layouts[0].ranks();
    let all = match ranks {
        _ if levels::lacking(&layouts[0], levels).is_empty() => Some(layouts.to_vec()),
        ..=EXHAUSTIVE_LEVELS_RANKS => levels::exhaustive(layouts, levels, EXHAUSTIVE_LAYOUTS_MAX),
        _ => None,
    };
    Layouts {
        has_all_levels: all.is_some(),
        list: all.unwrap_or_else(|| sample(&mut StdRng::seed_from_u64(ranks.into()))),
    }
}

/// Blocks, round robins, unequal nodes, and seeded shuffles of equal and of unequal nodes.
fn awkward_assignments(ranks: u32) -> Vec<Vec<u32>> {
    let mut random = StdRng::seed_from_u64(ranks.into());
    let by = |node: &dyn Fn(u32) -> u32| (0..ranks).map(node).collect_vec();
    let divisors = (2..ranks)
        .filter(|size| ranks.is_multiple_of(*size))
        .collect_vec();
    let extremes = itertools::chain(divisors.first(), divisors.last());
    let even_sizes = extremes.copied().dedup().collect_vec();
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
    all.extend([3, (ranks / 3).max(1)].map(|nodes| {
        (0..ranks)
            .map(|_| random.random_range(0..nodes))
            .collect_vec()
    }));
    all
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counts(levels: &[&str], ranks: u32) -> Vec<usize> {
        let levels = levels.iter().map(|&name| name.to_owned()).collect_vec();
        let all = (1..=ranks).map(|ranks| varied(ranks, &levels));
        all.filter(|layouts| layouts.has_all_levels)
            .map(|layouts| layouts.list.iter().unique().count())
            .collect()
    }

    #[test]
    fn small_layouts_number_as_the_partitions_of_a_set_do() {
        assert_eq!(counts(&[], 8), [1, 2, 5, 15, 52, 203, 877, 4140]);
    }

    /// OEIS A000258 and A000307 count chains of two and of three partitions.
    #[test]
    fn nested_levels_number_as_chains_of_partitions_do() {
        for one in ["socket", "leaf"] {
            assert_eq!(counts(&[one], 7), [1, 3, 12, 60, 358, 2471]);
        }
        for two in [["socket", "rack"], ["numa", "socket"], ["leaf", "group"]] {
            assert_eq!(counts(&two, 6), [1, 4, 22, 154, 1304, 12915]);
        }
    }

    #[test]
    fn unrelated_levels_cross_and_too_many_are_not_called_exhaustive() {
        assert_eq!(counts(&["socket", "board"], 6)[..3], [1, 5, 38]);
        assert_eq!(counts(&["socket", "board"], 6).len(), 6);
        assert_eq!(counts(&["leaf", "domain"], 6).len(), 6);
        assert_eq!(counts(&["socket", "board", "bus"], 6).len(), 4);
    }
}
