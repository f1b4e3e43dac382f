//! The physical parameters that a fit may change.

use quadrille_topo::{LinkKind, MachineSpec};

/// What a parameter's value means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Unit {
    /// A ratio.
    Share,
    /// Seconds.
    Time,
    /// Bytes a second.
    Bandwidth,
}

pub(super) struct FitParameter {
    /// Its key in a topology file.
    pub name: &'static str,
    pub unit: Unit,
    /// How firmly the default is believed: a fit pays this for each squared logarithm that it strays.
    pub stiffness: f64,
    pub field: fn(&mut MachineSpec) -> &mut f64,
}

macro_rules! parameters {
    ($($name:literal, $unit:ident, $stiffness:literal, |$machine:ident| $field:expr;)*) => {
        [$(FitParameter {
            name: $name,
            unit: Unit::$unit,
            stiffness: $stiffness,
            field: |$machine| &mut $field,
        }),*]
    };
}

/// Where tables cannot tell two apart, the earlier one is fitted.
pub(super) const PARAMETERS: [FitParameter; 13] = parameters! {
    "links.network.efficiency", Share, 0.5, |it| it.links[LinkKind::Network].efficiency;
    "links.nvlink.efficiency", Share, 2.0, |it| it.links[LinkKind::Nvlink].efficiency;
    "links.xgmi.efficiency", Share, 2.0, |it| it.links[LinkKind::Xgmi].efficiency;
    "links.pcie.efficiency", Share, 2.0, |it| it.links[LinkKind::Pcie].efficiency;
    "links.cpu.efficiency", Share, 2.0, |it| it.links[LinkKind::Cpu].efficiency;
    "nccl.switch_efficiency", Share, 5.0, |it| it.nccl.switch_efficiency;
    "nccl.channel_bandwidth", Bandwidth, 2.0, |it| it.nccl.channel_bandwidth;
    "links.network.latency", Time, 0.02, |it| it.links[LinkKind::Network].latency;
    "costs.launch", Time, 0.05, |it| it.costs.launch;
    "costs.fence", Time, 0.1, |it| it.costs.fence;
    "nccl.net_overhead", Time, 0.5, |it| it.nccl.net_overhead;
    "nccl.ll_scale", Share, 0.1, |it| it.nccl.ll_scale;
    "nccl.net_ll_scale", Share, 0.1, |it| it.nccl.net_ll_scale;
};

/// It is read off the smallest sizes, not searched for.
pub(super) const HOST: FitParameter = FitParameter {
    name: "nccl.host_per_gpu",
    unit: Unit::Time,
    stiffness: 0.0,
    field: |it| &mut it.nccl.host_per_gpu,
};

impl FitParameter {
    /// Whether tables across nodes would blame it for what the network does.
    pub fn needs_one_node(&self) -> bool {
        self.name == "costs.fence"
    }

    /// Whether it could take the blame for another link, unless it limits the largest sizes.
    pub fn must_be_the_limit(&self, has_one_node: bool) -> bool {
        match self.name {
            "links.pcie.efficiency" | "links.cpu.efficiency" => true,
            "links.nvlink.efficiency" | "links.xgmi.efficiency" => !has_one_node,
            _ => self.is_network_efficiency(),
        }
    }

    pub fn is_network_efficiency(&self) -> bool {
        self.name == "links.network.efficiency"
    }

    /// Whether a value above 1 would beat the data sheet.
    pub fn is_efficiency(&self) -> bool {
        self.name.ends_with("efficiency")
    }
}
