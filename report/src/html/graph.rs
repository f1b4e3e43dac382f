//! The wait-for graph as SVG: the ranks at the root on top, and below each box those who wait for it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use itertools::Itertools;
use maud::{Markup, html};
use quadrille_check::rank_list;
use quadrille_schedule::Rank;
use quadrille_traces::diagnosis::Role;

use super::lanes::role_name;

/// Boxes past these are folded into the last of their row, and rows into the last row.
const COLUMNS_MAX: usize = 4;
const ROWS_MAX: usize = 8;
const WIDTH: i32 = 250;
const HEIGHT: i32 = 66;
const GAP_X: i32 = 30;
const GAP_Y: i32 = 52;
/// What fits in a box; the rest is in its tooltip.
const CHARACTERS_MAX: usize = 34;

/// Ranks that are in the same call, or that others wait for and that are in none.
pub struct GraphBox {
    pub ranks: Vec<Rank>,
    pub role: Role,
    pub doing: String,
    pub group: String,
    /// Indices of other nodes.
    pub awaited: BTreeSet<usize>,
}

/// A box links to the lane of its first rank, among the lanes that have this `anchor`.
pub fn render(nodes: &[GraphBox], anchor: &str) -> Option<Markup> {
    let rows = rows(nodes);
    let columns = rows.iter().map(Vec::len).max()? as i32;
    let width = columns * (WIDTH + GAP_X) + 4 * GAP_X;
    let mut corners = vec![(0, 0); nodes.len()];
    for (row, boxes) in (0..).zip(&rows) {
        let left = (width + GAP_X - boxes.len() as i32 * (WIDTH + GAP_X)) / 2;
        for (column, folded) in (0..).zip(boxes) {
            folded.iter().for_each(|&node| {
                corners[node] = (
                    left + column * (WIDTH + GAP_X),
                    GAP_Y / 2 + row * (HEIGHT + GAP_Y),
                )
            });
        }
    }
    let edges = nodes
        .iter()
        .zip(&corners)
        .flat_map(|(node, &from)| node.awaited.iter().map(move |&to| (from, to)));
    let edges = edges
        .map(|(from, to)| (from, corners[to]))
        .filter(|(from, to)| from != to)
        .unique();
    let height = rows.len() as i32 * (HEIGHT + GAP_Y);
    Some(html! {
        p.muted { "An arrow leads from the ranks that wait to the ranks that they wait for." }
        svg.graph viewBox=(format!("0 0 {width} {height}")) width=(width) role="img" aria-label="Which ranks wait for which" {
            defs { marker #arrow viewBox="0 0 10 10" refX="10" refY="5" markerWidth="7" markerHeight="7" orient="auto" { path d="M0 0L10 5L0 10z" {} } }
            @for (from, to) in edges { path.edge d=(curve(from, to, width - GAP_X)) marker-end="url(#arrow)" {} }
            @for folded in rows.iter().flatten() { (drawn(nodes, folded, corners[folded[0]], anchor)) }
        }
    })
}

pub fn classes<K: Ord, V>(items: impl Iterator<Item = (K, V)>) -> BTreeMap<K, Vec<V>> {
    let mut classes: BTreeMap<K, Vec<V>> = BTreeMap::new();
    items.for_each(|(key, item)| classes.entry(key).or_default().push(item));
    classes
}

/// The nodes in each box of each row, by their distance from the root.
fn rows(nodes: &[GraphBox]) -> Vec<Vec<Vec<usize>>> {
    let waiters = classes(
        nodes
            .iter()
            .enumerate()
            .flat_map(|(index, node)| node.awaited.iter().map(move |&to| (to, index))),
    );
    let mut depths: Vec<Option<usize>> = vec![None; nodes.len()];
    // A cycle has no root, so it is entered at its culprit.
    for root in (0..nodes.len())
        .sorted_by_key(|&index| (!nodes[index].awaited.is_empty(), nodes[index].role))
    {
        let mut queue = VecDeque::from([(root, 0)]);
        while let Some((node, depth)) = queue.pop_front() {
            if depths[node].is_none() {
                depths[node] = Some(depth);
                queue.extend(
                    waiters
                        .get(&node)
                        .into_iter()
                        .flatten()
                        .map(|&waiter| (waiter, depth + 1)),
                );
            }
        }
    }
    let rows = classes(
        depths
            .iter()
            .enumerate()
            .map(|(node, depth)| (depth.unwrap_or(0).min(ROWS_MAX - 1), node)),
    );
    let boxes = |row: Vec<usize>| {
        let is_crowded = row.len() > COLUMNS_MAX;
        let key = |node: usize| {
            (
                nodes[node].role,
                &nodes[node].doing,
                if is_crowded { 0 } else { node },
            )
        };
        let mut boxes = classes(row.into_iter().map(|node| (key(node), node)))
            .into_values()
            .collect_vec();
        if boxes.len() > COLUMNS_MAX {
            let rest = boxes.split_off(COLUMNS_MAX - 1).concat();
            boxes.push(rest);
        }
        boxes
    };
    rows.into_values().map(boxes).collect()
}

/// An arrow between the boxes with these top left corners. Right of `margin` there are no boxes.
fn curve((x, y): (i32, i32), (to_x, to_y): (i32, i32), margin: i32) -> String {
    let (middle, to_middle) = (x + WIDTH / 2, to_x + WIDTH / 2);
    if to_y < y {
        let end = to_middle + (middle - to_middle) / 6;
        format!("M{middle} {y}L{end} {}", to_y + HEIGHT)
    } else if to_y == y {
        // Arrows to the right pass above their row, and those to the left below it.
        let (edge, bend) = if to_x > x {
            (y, y - GAP_Y / 2)
        } else {
            (y + HEIGHT, y + HEIGHT + GAP_Y / 2)
        };
        format!("M{middle} {edge}C{middle} {bend} {to_middle} {bend} {to_middle} {edge}")
    } else if to_y == y + HEIGHT + GAP_Y {
        format!(
            "M{} {}L{} {to_y}",
            middle + WIDTH / 3,
            y + HEIGHT,
            to_middle + WIDTH / 3
        )
    } else {
        // It closes a cycle, and goes round the rows in between.
        let (start, end, step) = (middle + WIDTH / 3, to_middle + WIDTH / 3, GAP_Y / 3);
        format!(
            "M{start} {}v{step}H{margin}V{}H{end}V{to_y}",
            y + HEIGHT,
            to_y - step
        )
    }
}

fn drawn(nodes: &[GraphBox], folded: &[usize], (x, y): (i32, i32), anchor: &str) -> Markup {
    let all = || folded.iter().map(|&node| &nodes[node]);
    let ranks = all()
        .flat_map(|node| node.ranks.iter().copied())
        .sorted()
        .dedup()
        .collect_vec();
    let role = all().map(|node| node.role).min().unwrap_or(Role::Unseen);
    let one_or = |texts: Vec<&String>, (before, things)| match texts.as_slice() {
        [text] => (*text).clone(),
        _ => format!("{before} {} {things}", texts.len()),
    };
    let list = rank_list(ranks.iter().copied());
    let lines = [
        if list.len() > CHARACTERS_MAX {
            format!("{} ranks", ranks.len())
        } else {
            list.clone()
        },
        one_or(
            all().map(|node| &node.doing).unique().collect(),
            ("in", "calls"),
        ),
        one_or(
            all().map(|node| &node.group).unique().collect(),
            ("of", "groups"),
        ),
    ];
    let fitted = |line: &str| match line.char_indices().nth(CHARACTERS_MAX) {
        Some((end, _)) => format!("{}…", &line[..end]),
        None => line.to_owned(),
    };
    html! {
        a href={ "#" (anchor) "-" (ranks[0].0) } class={ "node " (role_name(role)) } {
            title { (list) "\n" (lines[1]) "\n" (lines[2]) }
            rect x=(x) y=(y) width=(WIDTH) height=(HEIGHT) rx="6" {}
            @for (index, line) in (1..).zip(&lines) { text x=(x + WIDTH / 2) y=(y + 2 + 18 * index) { (fitted(line)) } }
        }
    }
}
