//! A torus with a router for each node.

use super::Fabric;
use super::network::{FabricGraph, SwitchPath};
use crate::error::Result;

/// The first dimension varies fastest in a router's number.
#[derive(Clone, Debug)]
pub(crate) struct Torus {
    shape: Vec<u32>,
}

impl Torus {
    /// Each dimension's stride and length.
    fn dimensions(&self) -> impl Iterator<Item = (u32, u32)> {
        self.shape.iter().scan(1, |stride, &length| {
            Some((std::mem::replace(stride, *stride * length), length))
        })
    }

    /// One dimension after another, the short way round. Neighbours break a tie in opposite ways.
    pub fn stops(&self, mut at: u32, to: u32) -> SwitchPath {
        let mut stops = SwitchPath::from_slice(&[at]);
        for (stride, length) in self.dimensions() {
            let place = |router: u32| router / stride % length;
            let ahead = (place(to) + length - place(at)) % length;
            let goes_ahead =
                2 * ahead < length || 2 * ahead == length && place(at).is_multiple_of(2);
            while place(at) != place(to) {
                at = moved(at, stride, length, if goes_ahead { 1 } else { length - 1 });
                stops.push(at);
            }
        }
        stops
    }
}

fn moved(router: u32, stride: u32, length: u32, steps: u32) -> u32 {
    let place = router / stride % length;
    router - place * stride + (place + steps) % length * stride
}

/// A link between routers carries what one node can send.
pub(super) fn build(network: &mut FabricGraph, fabric: &Fabric) -> Result<Torus> {
    let shape = if fabric.shape.is_empty() {
        cube(network.nodes)
    } else {
        fabric.shape.clone()
    };
    let torus = Torus { shape };
    let peak = network.node_peak() / fabric.taper();
    for router in 0..torus.shape.iter().product() {
        network.add_switch(
            format!("router{router}"),
            0,
            network.run_of_nodes(router, 1),
        );
        for (stride, length) in torus.dimensions().filter(|(_, length)| *length > 1) {
            network.add_trunk(router, moved(router, stride, length, 1), peak)?;
        }
    }
    network.plug_in(|node, _| node);
    for (name, (stride, length)) in ["row", "plane"].into_iter().zip(torus.dimensions()) {
        network.add_level(name, stride * length);
    }
    Ok(torus)
}

/// Up to three lengths, as equal as can be and rising, whose product is `nodes`.
fn cube(nodes: u32) -> Vec<u32> {
    let divisor = |of: u32, most: u32| (2..=most).rfind(|&it| of.is_multiple_of(it)).unwrap_or(1);
    let x = divisor(nodes, (f64::from(nodes) + 0.5).cbrt() as u32);
    let y = divisor(nodes / x, (nodes / x).isqrt());
    let mut shape = vec![x, y, nodes / x / y];
    shape.sort_unstable();
    shape.retain(|&length| length > 1 || nodes == 1);
    shape
}
