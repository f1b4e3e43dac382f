//! A fabric's switches and trunks for a given number of nodes.

use std::ops::RangeInclusive;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::error::{Result, ensure};
use crate::limits::LINKS_MAX;

/// The switches on a path, by their numbers in the network.
pub(super) type SwitchPath = SmallVec<[u32; 16]>;

#[derive(Clone, Debug, Default)]
pub(crate) struct FabricGraph {
    pub(super) nodes: u32,
    /// The peak of each rail of a node.
    pub ports: Vec<f64>,
    pub switches: Vec<FabricSwitch>,
    /// Two switches and the peak between them.
    pub trunks: Vec<(u32, u32, f64)>,
    /// The switch of each rail of each node.
    pub entries: Vec<u32>,
    /// From the smallest units up: a level's name and each node's unit.
    pub levels: Vec<(String, Vec<u32>)>,
    pub(super) trunk_between: FxHashMap<(u32, u32), u32>,
}

/// A switch.
#[derive(Clone, Debug)]
pub(crate) struct FabricSwitch {
    pub name: String,
    /// 0 for a leaf.
    pub height: u8,
    /// The first and last nodes beneath it.
    pub nodes: RangeInclusive<u32>,
}

impl FabricGraph {
    pub(super) fn node_peak(&self) -> f64 {
        self.ports.iter().sum()
    }

    /// Run `index` of `size` nodes, as far as they exist.
    pub(super) fn run_of_nodes(&self, index: u32, size: u32) -> RangeInclusive<u32> {
        let (first, last) = (index.saturating_mul(size), self.nodes - 1);
        first.min(last)..=first.saturating_add(size - 1).min(last)
    }

    /// Plugs each rail of each node into `switch_of(node, rail)`.
    pub(super) fn plug_in(&mut self, switch_of: impl Fn(u32, u32) -> u32) {
        let rails = (0..self.nodes).cartesian_product(0..self.ports.len() as u32);
        self.entries = rails.map(|(node, rail)| switch_of(node, rail)).collect();
    }

    pub(super) fn add_switch(
        &mut self,
        name: String,
        height: u8,
        nodes: RangeInclusive<u32>,
    ) -> u32 {
        self.switches.push(FabricSwitch {
            name,
            height,
            nodes,
        });
        self.switches.len() as u32 - 1
    }

    pub(super) fn add_trunk(&mut self, a: u32, b: u32, peak: f64) -> Result<()> {
        let count = self.trunks.len() as u32;
        ensure!(
            2 * u64::from(count) < LINKS_MAX,
            "the fabric has more links than the limit of {LINKS_MAX}"
        );
        let (a, b) = (a.min(b), a.max(b));
        if *self.trunk_between.entry((a, b)).or_insert(count) == count {
            self.trunks.push((a, b, peak));
        }
        Ok(())
    }

    /// A level whose units are runs of `size` nodes.
    pub(super) fn add_level(&mut self, name: &str, size: u32) {
        let units = (0..self.nodes).map(|node| node / size);
        self.levels.push((name.to_owned(), units.collect()));
    }
}

/// A hash of two numbers that is the same in every version and on every machine (SplitMix64).
pub(crate) fn hash_pair(a: u64, b: u64) -> u64 {
    let mut bits = (a.rotate_left(32) ^ b)
        .wrapping_add(1)
        .wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
