//! The time of NCCL's sends and receives, after their launch.

use super::cost::{CostInputs, channel_bandwidth, ramp};
use super::job::NcclJob;
use super::{CallTime, MICROSECOND, NcclProto, Pattern};

/// What each peer across the network costs: a fixed time, and some of the proxy's messages.
const PEER_US: f64 = 3.0;
const PEER_MESSAGES: f64 = 1.5;
/// The share of a link that transfers with many peers fill.
const MANY_PEERS_EFFICIENCY: f64 = 0.95;
/// Across the network, `k` channels to one peer carry `share * k ^ power` channels' worth.
const NETWORK_CHANNEL_SHARE: f64 = 0.73;
const NETWORK_CHANNEL_POWER: f64 = 0.78;

pub(super) fn cost(inputs: &CostInputs) -> CallTime {
    let (job, traffic) = (inputs.job, inputs.traffic);
    let (machine, call) = (inputs.machine, inputs.call);
    if job.ranks == 1 {
        return CallTime {
            latency: 0.0,
            transfer: call.bytes / machine.costs.copy,
        };
    }
    let message = message_bytes(job, call.bytes);
    let mut channels = channels(job, message);
    if job.has_network() {
        channels = NETWORK_CHANNEL_SHARE * channels.powf(NETWORK_CHANNEL_POWER);
    }
    let (efficiency, remote_peers) = match job.pattern {
        Pattern::SendRecv => (1.0, u32::from(job.has_network())),
        _ => (MANY_PEERS_EFFICIENCY, job.ranks - job.per_domain),
    };
    let transfer = (call.bytes * traffic.seconds_per_byte(machine) / efficiency)
        .max(message / (channels * channel_bandwidth(job, machine)));
    let far = traffic.far.seconds(machine);
    let hop = far.max(traffic.near.seconds(machine));
    let fenced = match call.protocol {
        NcclProto::Simple => far + machine.costs.fence + ramp(traffic, machine, transfer),
        _ => 0.0,
    };
    let peer = PEER_US * MICROSECOND + PEER_MESSAGES * machine.nccl.net_overhead;
    CallTime {
        latency: hop + fenced + f64::from(remote_peers) * peer,
        transfer,
    }
}

pub(super) fn protocol(job: &NcclJob, bytes: f64) -> NcclProto {
    let message = message_bytes(job, bytes);
    if job.ranks > 1 && message <= 16_384.0 * channels(job, message) {
        NcclProto::Ll
    } else {
        NcclProto::Simple
    }
}

fn message_bytes(job: &NcclJob, bytes: f64) -> f64 {
    bytes / (job.pattern.collective()).map_or(1, |it| it.parts(job.ranks)) as f64
}

/// The channels that carry one message, by the rules of NCCL's `paths.cc` and `enqueue.cc`. It
/// keeps enough back for every other peer, unless the message is long.
fn channels(job: &NcclJob, message: f64) -> f64 {
    let power_of_two = |count: f64| count.max(1.0).log2().ceil().exp2();
    let all = power_of_two(job.channels());
    let leaving_room_for = |peers: u32, wanted: f64| {
        wanted.min((all / f64::from(peers)).max(1.0).log2().floor().exp2())
    };
    let (most, part_min, part_max) = if job.has_network() {
        let wanted = power_of_two(job.port_gbs / 14.0);
        let batches = job.ranks.div_ceil(8);
        (leaving_room_for(batches, wanted), 65_536.0, 131_072.0)
    } else {
        (all, 65_536.0, 16_777_216.0)
    };
    let mut channels = leaving_room_for(job.ranks, most).min((message / part_min).ceil().max(1.0));
    while message / channels > part_max && 2.0 * channels <= most {
        channels *= 2.0;
    }
    channels
}
