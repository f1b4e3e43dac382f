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
            let corner = (
                left + column * (WIDTH + GAP_X),
                GAP_Y / 2 + row * (HEIGHT + GAP_Y),
            );
            folded.iter().for_each(|&node| corners[node] = corner);
        }
    }
    let edges = waits(nodes).map(|(awaited, waiter)| (corners[waiter], corners[awaited]));
    let edges = edges.filter(|(from, to)| from != to).unique();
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

/// Each node that is awaited, with one that waits for it.
fn waits(nodes: &[GraphBox]) -> impl Iterator<Item = (usize, usize)> {
    let waiters = nodes.iter().enumerate();
    waiters.flat_map(|(index, node)| node.awaited.iter().map(move |&to| (to, index)))
}

/// The nodes in each box of each row, by their distance from the root.
fn rows(nodes: &[GraphBox]) -> Vec<Vec<Vec<usize>>> {
    let waiters = classes(waits(nodes));
    let mut depths: Vec<Option<usize>> = vec![None; nodes.len()];
    // A cycle has no root, so it is entered at its culprit.
    let order = |&index: &usize| (!nodes[index].awaited.is_empty(), nodes[index].role);
    for root in (0..nodes.len()).sorted_by_key(order) {
        let mut queue = VecDeque::from([(root, 0)]);
        while let Some((node, depth)) = queue.pop_front() {
            if depths[node].is_none() {
                depths[node] = Some(depth);
                let below = waiters.get(&node).into_iter().flatten();
                queue.extend(below.map(|&waiter| (waiter, depth + 1)));
            }
        }
    }
    let rows = depths.iter().map(|it| it.unwrap_or(0).min(ROWS_MAX - 1));
    let rows = classes(rows.zip(0..));
    let boxes = |row: Vec<usize>| {
        let is_crowded = row.len() > COLUMNS_MAX;
        let keyed = row.into_iter().map(|node| {
            let own = if is_crowded { 0 } else { node };
            ((nodes[node].role, &nodes[node].doing, own), node)
        });
        let mut boxes = classes(keyed).into_values().collect_vec();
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
    let (start, end, bottom) = (middle + WIDTH / 3, to_middle + WIDTH / 3, y + HEIGHT);
    if to_y < y {
        let end = to_middle + (middle - to_middle) / 6;
        format!("M{middle} {y}L{end} {}", to_y + HEIGHT)
    } else if to_y == y {
        // Arrows to the right pass above their row, and those to the left below it.
        let (edge, bend) = if to_x > x {
            (y, y - GAP_Y / 2)
        } else {
            (bottom, bottom + GAP_Y / 2)
        };
        format!("M{middle} {edge}C{middle} {bend} {to_middle} {bend} {to_middle} {edge}")
    } else if to_y == bottom + GAP_Y {
        format!("M{start} {bottom}L{end} {to_y}")
    } else {
        // It closes a cycle, and goes round the rows in between.
        let (step, above) = (GAP_Y / 3, to_y - GAP_Y / 3);
        format!("M{start} {bottom}v{step}H{margin}V{above}H{end}V{to_y}")
    }
}

fn drawn(nodes: &[GraphBox], folded: &[usize], (x, y): (i32, i32), anchor: &str) -> Markup {
    let all = || folded.iter().map(|&node| &nodes[node]);
    let ranks = all().flat_map(|node| node.ranks.iter().copied());
    let ranks = ranks.sorted().dedup().collect_vec();
    let role = all().map(|node| node.role).min().unwrap_or(Role::Unseen);
    let one_or = |before, things, text: fn(&GraphBox) -> &String| match all()
        .map(text)
        .unique()
        .collect_vec()[..]
    {
        [text] => text.clone(),
        ref texts => format!("{before} {} {things}", texts.len()),
    };
    let list = rank_list(ranks.iter().copied());
    let count = (list.len() > CHARACTERS_MAX).then(|| format!("{} ranks", ranks.len()));
    let lines = [
        count.unwrap_or(list.clone()),
        one_or("in", "calls", |node| &node.doing),
        one_or("of", "groups", |node| &node.group),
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
