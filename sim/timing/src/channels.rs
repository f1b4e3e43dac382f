//! Spreads a message between two NVLink domains over the NICs of several of their GPUs.

use std::collections::HashMap;

use itertools::Itertools;
use quadrille_schedule::Rank;
use quadrille_topo::{DeviceKind, LinkId, Topology};

pub(crate) struct NicChannels<'a> {
    topology: &'a Topology,
    wanted: u32,
    /// By domain, its ranks in the order of their GPUs.
    ranks: HashMap<u32, Vec<Rank>>,
}

impl<'a> NicChannels<'a> {
    pub fn new(topology: &'a Topology, wanted: u32) -> Self {
        let ranks = topology
            .all_ranks()
            .sorted_by_key(|&it| topology.gpu_of(it));
        Self {
            topology,
            wanted,
            ranks: ranks.into_group_map_by(|&rank| topology.domain_of(rank)),
        }
    }

    /// The links, each with its share of the bytes. `None` if the message keeps to its own route.
    pub fn spread(&self, from: Rank, to: Rank) -> Option<Vec<(LinkId, f64)>> {
        let topology = self.topology;
        let [here, there] = [from, to].map(|rank| &self.ranks[&topology.domain_of(rank)]);
        let pairs = here.len().min(there.len());
        let count = pairs.min(self.wanted as usize);
        if topology.domain_of(from) == topology.domain_of(to) || count == 1 {
            return None;
        }
        let own = here.iter().position(|&rank| rank == from)?;
        let mut links = Vec::new();
        for pair in (0..count).map(|channel| (own + channel * pairs / count) % pairs) {
            let stops = [from, here[pair], there[pair], to];
            for leg in stops.windows(2) {
                links.extend(topology.route(leg[0], leg[1]).ok()?);
            }
        }
        links.retain(|&link| !self.is_relay_port(link, from, to));
        let uses = links.into_iter().sorted_unstable().dedup_with_count();
        Some(
            uses.map(|(uses, link)| (link, uses as f64 / count as f64))
                .collect(),
        )
    }

    /// NCCL orders each channel's ring so that it leaves a node from the GPU that has the NIC. That
    /// GPU's port on the NVSwitch then carries no more than any other, so relaying is not charged to
    /// it, unless it is slower.
    fn is_relay_port(&self, link: LinkId, from: Rank, to: Rank) -> bool {
        let (topology, link) = (self.topology, self.topology.link(link));
        let own_port = topology.switch_links(from);
        let is_switch = |device| topology.device(device).kind == DeviceKind::Nvswitch;
        (is_switch(link.from) || is_switch(link.to))
            && own_port.is_some_and(|(up, _)| link.bandwidth >= topology.link(up).bandwidth)
            && link.from != topology.device_of(from)
            && link.to != topology.device_of(to)
    }
}
