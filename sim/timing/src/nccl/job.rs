//! What NCCL finds out about a job when it makes a communicator.

use quadrille_topo::Generation;

use super::Pattern;

/// Bandwidths are NCCL's planning figures in GB/s, which no calibration or what-if changes.
#[derive(Clone, Debug)]
pub(super) struct NcclJob {
    pub pattern: Pattern,
    pub generation: Generation,
    pub ranks: u32,
    /// NVLink domains, which are what NCCL calls nodes.
    pub domains: u32,
    /// The most ranks in a domain, and on a node.
    pub per_domain: u32,
    pub per_node: u32,
    /// The fewest network ports that a domain's ranks have.
    pub rails: u32,
    /// Of all rings inside a domain; infinite if it has one rank.
    pub local_gbs: f64,
    /// Of one network port; infinite if there is one domain.
    pub port_gbs: f64,
    /// Whether rings inside a domain avoid PCIe.
    pub has_nvlink: bool,
    /// Whether a GPU reaches its NIC over PCIe through a CPU.
    pub nic_is_behind_cpu: bool,
    /// That of the slowest rank.
    pub slowdown: f64,
}

impl NcclJob {
    /// This generation's entry in a row for Volta, Ampere, Hopper and Blackwell.
    pub fn of_generation<T: Copy>(&self, row: [T; 4]) -> T {
        match self.generation {
            Generation::Pascal | Generation::Volta => row[0],
            Generation::Hopper => row[2],
            Generation::Blackwell => row[3],
            _ => row[1],
        }
    }

    /// This job's entry in a row for one, two and more domains.
    pub fn of_scale(&self, row: [f64; 3]) -> f64 {
        row[self.domains.min(3) as usize - 1]
    }

    pub fn has_network(&self) -> bool {
        self.domains > 1
    }

    /// LL128 relies on 128-byte stores arriving whole.
    pub fn has_ll128(&self) -> bool {
        use Generation::{Ada, Ampere, Blackwell, Hopper, Volta};
        self.has_nvlink
            && !self.nic_is_behind_cpu
            && matches!(self.generation, Volta | Ampere | Ada | Hopper | Blackwell)
    }

    pub fn network_gbs(&self) -> f64 {
        f64::from(self.rails) * self.port_gbs
    }

    pub fn ring_gbs(&self) -> f64 {
        if !self.has_network() {
            return self.local_gbs;
        }
        // Each rank sends one ring in `per_domain` to the network, and not to a neighbour.
        let local_share = 1.0 - 1.0 / f64::from(self.per_domain);
        (self.local_gbs / local_share).min(self.network_gbs())
    }

    /// Thread blocks: two for each ring that NCCL's search finds.
    pub fn channels(&self) -> f64 {
        let rings = if self.has_network() {
            let rings = (self.network_gbs() / 24.0).round();
            (rings.max(self.rails.into())).min(self.of_generation([8.0, 8.0, 8.0, 16.0]))
        } else {
            (self.local_gbs / self.of_generation([20.0, 20.0, 30.0, 45.0])).round()
        };
        2.0 * rings.clamp(1.0, 16.0)
    }

    /// The most that LL carries, in GB/s.
    pub fn ll_gbs(&self) -> f64 {
        self.of_scale([self.of_generation([39.0, 87.7, 141.0, 282.0]), 39.0, 20.4])
    }
}
