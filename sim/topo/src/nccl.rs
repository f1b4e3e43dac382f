//! The parameters that only the model of NCCL uses.

use serde::{Deserialize, Serialize};

use crate::error::{Result, ensure};
use crate::units::{self, GB, US};

/// What NCCL's own collectives cost on a machine.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NcclCosts {
    /// The share of NVLink's achieved bandwidth that reduction in the switch reaches.
    pub switch_efficiency: f64,
    /// Bytes that one channel's thread block moves in a second. On Blackwell it moves twice this.
    #[serde(with = "units::bandwidth")]
    pub channel_bandwidth: f64,
    /// Seconds that the CPU thread which feeds a NIC spends on one message of the LL protocol.
    #[serde(with = "units::time")]
    pub net_overhead: f64,
    /// What the longer messages of the other protocols cost it, over that. No fit changes this: an
    /// allreduce cannot tell the two apart.
    pub net_chunk_scale: f64,
    /// The bandwidth of the LL protocol inside an NVLink domain, over what NCCL expects of it.
    pub ll_scale: f64,
    /// The same across the network, where LL's buffers are in the host's memory.
    pub net_ll_scale: f64,
    /// Seconds that a call costs for each GPU, when one thread drives all of a node's.
    #[serde(with = "units::time")]
    pub host_per_gpu: f64,
}

impl Default for NcclCosts {
    fn default() -> Self {
        Self {
            switch_efficiency: 0.84,
            channel_bandwidth: 20.5 * GB,
            net_overhead: 2.0 * US,
            net_chunk_scale: 1.0,
            ll_scale: 1.0,
            net_ll_scale: 1.0,
            host_per_gpu: 0.0,
        }
    }
}

impl NcclCosts {
    pub(crate) fn validate(&self) -> Result<()> {
        for (name, ratio) in [
            ("switch_efficiency", self.switch_efficiency),
            ("net_chunk_scale", self.net_chunk_scale),
            ("ll_scale", self.ll_scale),
            ("net_ll_scale", self.net_ll_scale),
        ] {
            ensure!(
                (1e-6..=16.0).contains(&ratio),
                "`nccl.{name}` is a ratio above 0, such as 0.8, not {ratio}"
            );
        }
        Ok(())
    }
}
