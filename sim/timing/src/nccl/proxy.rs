//! What the CPU thread that feeds a NIC costs. It posts one message at a time, so their number
//! matters, and NCCL's `enqueue.cc` decides that. Rows of three are for LL, LL128 and Simple.

use quadrille_topo::MachineSpec;

use super::job::NcclJob;
use super::{NcclProto, TunedCall};

/// The bytes for which a call takes a further channel.
const CHANNEL_BYTES: [f64; 3] = [4096.0, 5120.0, 32_768.0];
/// The most data in one step of a channel.
const CHUNK_BYTES: [f64; 3] = [32_768.0, 576_000.0, 524_288.0];
/// As measured, a step slows no further past this many channels.
const BUSY_CHANNELS_MAX: f64 = 3.0;
/// The turns that a chunk takes in a tree over one, two and more domains, as measured.
const TREE_CHUNK_TURNS: [f64; 3] = [0.0, 0.75, 1.75];

/// The least seconds from one hop of a ring to the next.
pub(super) fn ring_step(job: &NcclJob, machine: &MachineSpec, call: TunedCall) -> f64 {
    if call.protocol != NcclProto::Ll {
        return turn(job, machine, call.protocol, call.bytes);
    }
    let part = call.bytes / f64::from(job.ranks);
    let chunks = part / job.channels() / call.protocol.of(CHUNK_BYTES);
    chunks.max(1.0) * turn(job, machine, call.protocol, part)
}

/// What a hop of a tree waits for messages other than its own.
pub(super) fn tree_wait(job: &NcclJob, machine: &MachineSpec, call: TunedCall) -> f64 {
    (tree_turn(job, machine, call) - machine.nccl.net_overhead).max(0.0)
}

/// The least seconds in which a tree passes on all chunks after the first.
pub(super) fn tree_transfer(job: &NcclJob, machine: &MachineSpec, call: TunedCall) -> f64 {
    let per_channel = call.bytes / channels(job, call.protocol, call.bytes);
    let chunks = per_channel / tree_chunk_bytes(job, call.protocol, per_channel);
    (chunks - 1.0).max(0.0) * job.of_scale(TREE_CHUNK_TURNS) * tree_turn(job, machine, call)
}

/// A node of a tree has three peers, so one full channel keeps the proxy as busy as three of a ring.
fn tree_turn(job: &NcclJob, machine: &MachineSpec, call: TunedCall) -> f64 {
    turn(job, machine, call.protocol, 3.0 * call.bytes)
}

/// The seconds in which the proxy moves each of its channels on by one chunk.
fn turn(job: &NcclJob, machine: &MachineSpec, protocol: NcclProto, bytes: f64) -> f64 {
    let busy = channels(job, protocol, bytes).min(BUSY_CHANNELS_MAX);
    let long = machine.nccl.net_chunk_scale;
    // Simple sends a chunk as two slices.
    busy * protocol.of([1.0, long, 2.0 * long]) * machine.nccl.net_overhead
}

fn channels(job: &NcclJob, protocol: NcclProto, bytes: f64) -> f64 {
    (bytes / protocol.of(CHANNEL_BYTES)).clamp(1.0, job.channels())
}

/// LL128 halves its chunks until there are enough to fill the tree.
fn tree_chunk_bytes(job: &NcclJob, protocol: NcclProto, per_channel: f64) -> f64 {
    let mut chunk = protocol.of(CHUNK_BYTES);
    if protocol == NcclProto::Ll128 {
        let per_domain = f64::from(job.per_domain);
        let depth = 1.0 + f64::from(job.domains.ilog2()) + 0.1 * per_domain;
        for (wanted, least) in [(64.0, 131_072.0), (16.0, 32_768.0)] {
            while per_channel / chunk < depth * wanted / per_domain && chunk > least {
                chunk /= 2.0;
            }
        }
    }
    chunk
}
