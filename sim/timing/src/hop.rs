//! One link of a connection's route.

use quadrille_topo::{LinkId, Topology};

#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub link: u32,
    /// The share of the connection's bytes that cross it.
    pub share: f64,
}

impl Hop {
    pub fn bandwidth(self, topology: &Topology) -> f64 {
        topology.link(LinkId(self.link)).bandwidth
    }
}
