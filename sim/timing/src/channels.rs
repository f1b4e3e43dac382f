//! Spreads a message between two NVLink domains over the NICs of several of their GPUs.

use quadrille_schedule::Rank;
use quadrille_topo::{DeviceKind, LinkId, Topology};

use crate::hop::Hop;

pub(crate) struct NicChannels<'a> {
    topology: &'a Topology,
    wanted: u32,
    /// By domain, its ranks in the order of their GPUs.
    ranks: Vec<Vec<Rank>>,
}

impl<'a> NicChannels<'a> {
    pub fn new(topology: &'a Topology, wanted: u32) -> Self {
        let mut ranks: Vec<Vec<Rank>> = Vec::new();
        for rank in topology.all_ranks() {
            let domain = topology.domain_of(rank) as usize;
            ranks.resize_with(ranks.len().max(domain + 1), Vec::new);
            ranks[domain].push(rank);
        }
        ranks
            .iter_mut()
            .for_each(|ranks| ranks.sort_by_key(|&rank| topology.gpu_of(rank)));
        Self {
            topology,
            wanted,
            ranks,
        }
    }

    /// `None` if the message keeps to its own route.
    pub fn spread(&self, from: Rank, to: Rank) -> Option<Vec<Hop>> {
        let topology = self.topology;
        let [here, there] = [from, to].map(|rank| topology.domain_of(rank) as usize);
        let pairs = self.ranks[here].len().min(self.ranks[there].len());
        let count = pairs.min(self.wanted as usize);
        if here == there || count == 1 {
            return None;
        }
        let own = self.ranks[here].iter().position(|&rank| rank == from)?;
        let mut links = Vec::new();
        for pair in (0..count).map(|channel| (own + channel * pairs / count) % pairs) {
            let stops = [from, self.ranks[here][pair], self.ranks[there][pair], to];
            for leg in stops.windows(2) {
                links.extend(topology.route(leg[0], leg[1]).ok()?);
            }
        }
        links.retain(|&link| !self.is_relay_port(link, from, to));
        links.sort_unstable_by_key(|link| link.0);
        let hops = links.chunk_by(|a, b| a == b).map(|uses| Hop {
            link: uses[0].0,
            share: uses.len() as f64 / count as f64,
        });
        Some(hops.collect())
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
