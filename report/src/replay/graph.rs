//! The boxes of the wait-for graph.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use quadrille_schedule::Rank;
use quadrille_traces::diagnosis::{Diagnosis, Role};

use crate::html::graph::{GraphBox, classes};

pub fn nodes(diagnosis: &Diagnosis) -> Vec<GraphBox> {
    let lane = |rank: Rank| {
        let index = diagnosis.lanes.binary_search_by_key(&rank, |it| it.rank);
        index.ok().map(|index| &diagnosis.lanes[index])
    };
    let role = |rank: Rank| lane(rank).map_or(Role::Unseen, |lane| lane.role);
    let (mut nodes, mut homes, mut waits) = (Vec::new(), BTreeMap::new(), Vec::new());
    let mut add = |homes: &mut BTreeMap<Rank, usize>, ranks: Vec<Rank>, doing, group| {
        for &rank in &ranks {
            homes.entry(rank).or_insert(nodes.len());
        }
        nodes.push(GraphBox {
            role: role(ranks[0]),
            ranks,
            doing,
            group,
            awaited: BTreeSet::new(),
        });
    };
    for wait in &diagnosis.waits {
        let group = diagnosis.groups.get(wait.group).map_or("", |it| &it.label);
        let doing = format!("in {}", wait.call);
        for ranks in classes(wait.waiters.iter().map(|&rank| (role(rank), rank))).into_values() {
            add(&mut homes, ranks, doing.clone(), group.to_owned());
            waits.push(wait);
        }
    }
    let awaited = diagnosis.waits.iter().flat_map(|wait| &wait.awaited);
    let absent = awaited.filter(|rank| !homes.contains_key(rank)).unique();
    let state = |rank| lane(rank).map_or(String::new(), |lane| lane.state.clone());
    for ((_, doing), ranks) in classes(absent.map(|&rank| ((role(rank), state(rank)), rank))) {
        let (doing, after) = doing.split_at(doing.find(" after ").unwrap_or(doing.len()));
        add(&mut homes, ranks, doing.to_owned(), after.trim().to_owned());
    }
    for (node, wait) in nodes.iter_mut().zip(waits) {
        let awaited = wait.awaited.iter().filter_map(|rank| homes.get(rank));
        node.awaited = awaited.copied().collect();
    }
    nodes
}
