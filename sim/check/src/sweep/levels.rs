//! The ways in which a sweep adds further levels, such as sockets and racks, to a layout of nodes.

use itertools::Itertools;
use quadrille_schedule::{Layout, Level, Rank};
use rand::Rng;
use rand::rngs::StdRng;

/// Levels whose units hold whole nodes, besides the tiers of a fabric.
const ABOVE_NODES: [&str; 12] = [
    "domain",
    "row",
    "plane",
    "rack",
    "switch",
    "pod",
    "island",
    "zone",
    "cluster",
    "spine",
    "superpod",
    "datacenter",
];
/// The numbers of the patterns that [`divide`] knows.
pub(super) const PATTERNS: usize = 14;
/// The first patterns: coinciding, in blocks and interleaved.
pub(super) const PLAIN_PATTERNS: usize = 3;
/// One unit for all nodes, or one for each rank.
pub(super) const EXTREME_PATTERN: usize = 3;
pub(super) const RANDOM_PATTERN: usize = PATTERNS - 1;

/// Whether each unit of the level holds whole nodes. If not, it lies within a node.
pub fn holds_nodes(level: &str) -> bool {
    ABOVE_NODES.contains(&level) || tier(level).is_some()
}

/// The height of a level of switches, as topologies name them.
fn tier(level: &str) -> Option<u32> {
    match level {
        "leaf" => Some(1),
        "group" => Some(2),
        _ => level.strip_prefix("tier")?.parse().ok(),
    }
}

/// Whether that is so on every machine. Levels that are not known to nest may cross.
fn lies_within(inner: &str, outer: &str) -> bool {
    match (inner, outer) {
        (_, "node") => !holds_nodes(inner),
        ("node", _) => holds_nodes(outer),
        ("numa", "socket") | ("rack", "pod") | ("row", "plane") => true,
        _ => tier(inner).zip(tier(outer)).is_some_and(|(a, b)| a < b),
    }
}

/// Whether `level` is between the node and `name`.
fn is_nearer_the_node(level: &str, name: &str) -> bool {
    match holds_nodes(name) {
        true => lies_within(level, name),
        false => lies_within(name, level),
    }
}

/// Each of `layouts` with the `levels` that it lacks in every way, unless that makes more than `most`.
pub(super) fn exhaustive(
    layouts: &[Layout],
    levels: &[String],
    most: usize,
) -> Option<Vec<Layout>> {
    let partitions = all_assignments(layouts.first()?.ranks());
    let mut all = layouts.to_vec();
    for name in lacking(&layouts[0], levels) {
        let ways = itertools::iproduct!(&all, &partitions)
            .filter(|(layout, units)| nests(layout, name, units))
            .filter_map(|(layout, units)| layout.with_level(name, units).ok());
        all = Some(ways.take(most + 1).collect_vec()).filter(|ways| ways.len() <= most)?;
    }
    Some(all)
}

/// `layout` with the `levels` that it lacks in each pattern; several levels also in mixed ones.
pub(super) fn sampled(layout: &Layout, levels: &[String], random: &mut StdRng) -> Vec<Layout> {
    let mut all = (0..PATTERNS)
        .map(|pattern| in_pattern(layout, levels, pattern, random))
        .collect_vec();
    if lacking(layout, levels).len() > 1 {
        let draw = |random: &mut StdRng| random.random_range(0..PATTERNS);
        all.extend((0..PATTERNS).map(|_| add(layout, levels, draw, random)));
    }
    all
}

/// `layout` with the `levels` that it lacks, all in one pattern.
pub(super) fn in_pattern(
    layout: &Layout,
    levels: &[String],
    pattern: usize,
    random: &mut StdRng,
) -> Layout {
    add(layout, levels, |_| pattern, random)
}

fn add(
    layout: &Layout,
    levels: &[String],
    pattern: impl Fn(&mut StdRng) -> usize,
    random: &mut StdRng,
) -> Layout {
    let add_one = |layout: Layout, name: &str| {
        let mut units = divide(&layout, name, pattern(random), random);
        // A level that the user gave can rule a pattern out.
        if !nests(&layout, name, &units) {
            units = divide(&layout, name, 0, random);
        }
        layout.with_level(name, units).unwrap_or(layout)
    };
    (lacking(layout, levels).into_iter()).fold(layout.clone(), add_one)
}

/// Those nearest to the node first, since the others are made from them.
pub(super) fn lacking<'a>(layout: &Layout, levels: &'a [String]) -> Vec<&'a str> {
    let distance = |name: &&str| {
        let nearer = levels.iter().filter(|it| is_nearer_the_node(it, name));
        nearer.count()
    };
    let names = levels.iter().map(String::as_str).unique();
    names
        .filter(|name| layout.level(name).is_none())
        .sorted_by_key(distance)
        .collect()
}

/// Each rank's unit at the new level `name`, which groups the units of the nearest level below it,
/// or cuts up those of the nearest above it. With pattern 0 the two coincide.
fn divide(layout: &Layout, name: &str, pattern: usize, random: &mut StdRng) -> Vec<u32> {
    let (is_above, ranks) = (holds_nodes(name), layout.ranks());
    let nearer = (layout.levels()).filter(|level| is_nearer_the_node(level.name(), name));
    let base = match is_above {
        true => nearer.min_by_key(|level| level.unit_sizes().len()),
        false => nearer.max_by_key(|level| level.unit_sizes().len()),
    };
    let base = base.unwrap_or(layout.nodes());
    let parts = random.random_range(2..=4);
    let mut part = |index: u32, total: u32| match (pattern, is_above) {
        (0, false) | (3, true) => 0,
        (0, true) | (3, false) => index,
        (1, false) | (4, true) => index * 2 / total,
        (1, true) | (4, false) => index / 2,
        (2, _) => index % 2,
        (5, _) => index * 3 / total,
        (6, _) => index % 3,
        (7, _) => index * 4 / total,
        (8, _) => index % 4,
        (9, _) => index / 3,
        (10, _) => index.min(1),
        (11, _) => u32::from(index + 1 == total),
        _ => random.random_range(0..parts),
    };
    let sizes = base.unit_sizes();
    if is_above {
        let total = sizes.len() as u32;
        let of_unit = (0..total).map(|unit| part(unit, total)).collect_vec();
        let unit = |rank| of_unit[base.unit_of(Rank(rank)) as usize];
        return (0..ranks).map(unit).collect();
    }
    let mut numbers = indexmap::IndexSet::new();
    let unit = |rank| {
        let whole = base.unit_of(rank);
        let part = part(base.local_rank_of(rank), sizes[whole as usize]);
        numbers.insert_full((whole, part)).0 as u32
    };
    (0..ranks).map(Rank).map(unit).collect()
}

/// Whether `units`, as the level `name`, lies as it must to each level of `layout`.
fn nests(layout: &Layout, name: &str, units: &[u32]) -> bool {
    let fits = |level: &Level| {
        let pairs = || {
            (0..layout.ranks())
                .map(|rank| level.unit_of(Rank(rank)))
                .zip(units)
        };
        (!lies_within(level.name(), name) || determines(pairs().map(|(old, &new)| (old, new))))
            && (!lies_within(name, level.name())
                || determines(pairs().map(|(old, &new)| (new, old))))
    };
    layout.levels().all(fits)
}

/// Whether equal first numbers always come with equal second ones.
fn determines(mut pairs: impl Iterator<Item = (u32, u32)>) -> bool {
    let mut seen = rustc_hash::FxHashMap::default();
    pairs.all(|(first, second)| *seen.entry(first).or_insert(second) == second)
}

/// Every partition of the ranks, with nodes numbered by first appearance; fewest nodes first.
pub(super) fn all_assignments(ranks: u32) -> Vec<Vec<u32>> {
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
