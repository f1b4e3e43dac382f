//! The estimates by which NCCL 2.30 chooses. The figures are those of its `src/graph/tuning.cc`,
//! in microseconds and GB/s; rows of three are for LL, LL128 and Simple.

use super::job::NcclJob;
use super::{NcclAlgo, NcclProto, Pattern, TunedCall};

const RING_NETWORK_HOP: [f64; 3] = [2.7, 4.0, 14.0];
const TREE_NETWORK_HOP: [f64; 3] = [5.0, 8.5, 14.0];

/// Tenths of its bandwidth that a tree reaches, for each power of two from 64 bytes.
const TREE_TENTHS: [[u8; 23]; 3] = [
    [
        10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9, 10, 10, 10, 10,
    ],
    [
        10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9, 10, 10,
    ],
    [
        9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9,
    ],
];

/// The share of a ring's bandwidth that PAT reaches.
pub(super) const PAT_EFFICIENCY: f64 = 0.75;

pub(super) fn estimate_us(job: &NcclJob, algorithm: NcclAlgo, call: &TunedCall) -> f64 {
    let (protocol, bytes) = (call.protocol, call.bytes);
    let bus_factor = job.pattern.bus_factor(job.ranks);
    let levels = f64::from(job.domains.ilog2());
    let (latency, algorithm_gbs) = match algorithm {
        NcclAlgo::Ring => (
            ring_latency(job, protocol, bytes),
            ring_gbs(job, protocol) / bus_factor,
        ),
        NcclAlgo::Tree => {
            let hop = if job.has_nvlink {
                [0.6, 1.25, 4.0]
            } else {
                [1.0, 1.9, 4.0]
            };
            let one_way = f64::from(job.per_domain - 1) * protocol.of(hop)
                + levels * protocol.of(TREE_NETWORK_HOP);
            let gbs = tree_gbs(job, protocol) * tree_share(protocol, bytes) / 2.0;
            (protocol.of([6.8, 14.0, 8.4]) + 2.0 * one_way, gbs)
        }
        NcclAlgo::Nvls | NcclAlgo::NvlsTree => (25.0 + 2.0 * levels * 20.9, switch_gbs(job)),
        NcclAlgo::Pat => (
            8.0 + 4.0 * levels + 2.8 * f64::from(job.ranks),
            job.ring_gbs() * PAT_EFFICIENCY,
        ),
        NcclAlgo::Direct => return 0.0,
    };
    latency + bytes / (algorithm_gbs * 1e3)
}

/// The share of its bandwidth that a tree reaches while its pipeline is short.
pub(super) fn tree_share(protocol: NcclProto, bytes: f64) -> f64 {
    let power = (bytes / 64.0).max(1.0).log2() as usize;
    let tenths = TREE_TENTHS[protocol as usize].get(power);
    tenths.map_or(1.0, |&tenths| f64::from(tenths) / 10.0)
}

fn ring_latency(job: &NcclJob, protocol: NcclProto, bytes: f64) -> f64 {
    let base = protocol.of([6.6, 14.0, 8.4]);
    let local = protocol.of(if job.has_nvlink {
        [0.6, 1.9, 3.4]
    } else {
        [1.0, 2.5, 5.7]
    });
    if matches!(job.pattern, Pattern::Broadcast | Pattern::Reduce) {
        let remote = protocol.of(RING_NETWORK_HOP);
        return base + if job.has_network() { remote } else { local };
    }
    let hops = job.pattern.ring_hops(job.ranks);
    if !job.has_network() {
        return base + hops * local;
    }
    let local = local.max(protocol.of([1.0, 1.0, 3.0]));
    let remote = protocol.of(if job.per_domain == 1 {
        TREE_NETWORK_HOP
    } else {
        RING_NETWORK_HOP
    });
    let remote_hops = job.pattern.ring_hops(job.domains);
    let has_plateau = (job.pattern, protocol) == (Pattern::Allreduce, NcclProto::Simple)
        && bytes >= 64.0 * job.channels() * f64::from(job.ranks);
    let plateau = if has_plateau {
        job.of_generation([1.9, 1.4, 1.4, 1.4])
    } else {
        1.0
    };
    (base + (hops - remote_hops) * local + remote_hops * remote) * plateau
}

fn ring_gbs(job: &NcclJob, protocol: NcclProto) -> f64 {
    let gbs = job.ring_gbs();
    let ll128_max = job.channels() / 2.0 * job.of_generation([20.0, 20.0, 36.7, 40.0]);
    protocol.of([
        (gbs / 2.0).min(job.ll_gbs()),
        (0.92 * gbs).min(ll128_max),
        gbs,
    ])
}

/// A tree over two domains crosses the network half as often as a deeper one.
fn tree_network_gbs(job: &NcclJob) -> f64 {
    job.network_gbs() * job.of_scale([1.0, 2.0, 1.0])
}

fn tree_gbs(job: &NcclJob, protocol: NcclProto) -> f64 {
    let most = |per_tree| job.channels() / 2.0 * job.of_scale(job.of_generation(per_tree));
    let simple_max = most([
        [26.5, 18.5, 10.0],
        [24.0, 23.6, 17.8],
        [38.7, 41.4, 36.0],
        [70.0, 42.8, 24.0],
    ]);
    let ll128_max = most([
        [20.0; 3],
        [20.0; 3],
        [36.7, 36.7, 29.0],
        [55.6, 31.67, 20.0],
    ]);
    let gbs = (0.92 * job.local_gbs.min(tree_network_gbs(job))).min(simple_max);
    let ll128_share = if job.has_network() {
        120.0 / 128.0
    } else {
        7.0 / 9.0
    };
    protocol.of([
        (gbs / 3.8).min(job.ll_gbs()),
        (gbs * ll128_share).min(ll128_max),
        gbs,
    ])
}

fn switch_gbs(job: &NcclJob) -> f64 {
    let heads = f64::from(job.per_domain.min(32));
    let others = 1.0 - 1.0 / heads;
    let pulled = job
        .local_gbs
        .min(heads * job.of_generation([60.0, 60.0, 60.0, 90.0]));
    let local = pulled * others * job.of_generation([0.85, 0.85, 0.85, 0.74]);
    if job.pattern != Pattern::Allreduce {
        return local * others;
    }
    let hopper = [f64::INFINITY, 57.7, 45.5];
    let per_rail = job.of_generation([hopper, hopper, hopper, [f64::INFINITY, 96.0, 80.0]]);
    let bus = (2.0 * local)
        .min(tree_network_gbs(job))
        .min(f64::from(job.rails) * job.of_scale(per_rail));
    bus / job.pattern.bus_factor(job.ranks)
}
