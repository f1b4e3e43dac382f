//! What NCCL itself would do on a topology, and how long that would take.
//!
//! The two are kept apart, as they are in life. NCCL chooses by a table of its own (`choice`), which
//! knows nothing of the fabric beyond the NICs, nor of slow links. The time of what it chose
//! (`cost`, `direct`) comes from the bytes that this puts on every link (`routing`), and from the
//! messages that it hands to each NIC (`proxy`).

mod choice;
mod cost;
mod direct;
mod job;
mod pattern;
mod pins;
mod proxy;
mod routing;
mod traffic;

use itertools::Itertools;
use quadrille_topo::{Description, LinkId, Topology};

use self::job::Job;
pub use self::pattern::Pattern;
pub use self::pins::{Algorithm, Pins, Protocol};
use self::traffic::Traffic;

const MICROSECOND: f64 = 1e-6;

/// One pattern on one topology, ready to be timed at any size.
#[derive(Clone, Debug)]
pub struct Model {
    description: Description,
    job: Job,
    algorithms: Vec<(Algorithm, Traffic)>,
}

/// One way to run a call, and its time.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction {
    /// How the data is routed.
    pub algorithm: Algorithm,
    /// How it is handed over.
    pub protocol: Protocol,
    /// The whole call.
    pub time_us: f64,
    /// The part of that in which no link is the limit: launch, hops and filling the pipeline.
    pub latency_us: f64,
    /// The link that takes longest to carry its share; none for a single rank.
    pub busiest_link: Option<LinkId>,
}

/// Why there is no prediction.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The name is not that of a [`Pattern`].
    #[error("NCCL has no `{0}`; it has {all}", all = Pattern::all().join(", "))]
    Pattern(String),
    /// A setting is unknown, or leaves NCCL nothing to choose.
    #[error("{0}")]
    Setting(String),
    /// Dead links cut ranks apart.
    #[error(transparent)]
    Unreachable(#[from] quadrille_topo::Error),
}

/// A call of some size, and how it is run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    bytes: f64,
    /// Its index in the model.
    algorithm: usize,
    protocol: Protocol,
}

/// The seconds in which data streams, and those in which it waits.
struct Cost {
    latency: f64,
    transfer: f64,
}

impl Model {
    /// Routes every algorithm that NCCL has for `pattern` here. The root, if any, is rank 0.
    pub fn new(topology: &Topology, pattern: Pattern) -> Result<Self, Error> {
        let (job, algorithms) = routing::route(topology, pattern)?;
        Ok(Self {
            description: topology.description().clone(),
            job,
            algorithms,
        })
    }

    /// What NCCL would choose for `bytes`, the size as nccl-tests counts it.
    pub fn predict(&self, bytes: u64, pins: &Pins) -> Result<Prediction, Error> {
        Ok(self.time(self.choose(bytes, pins)?, &self.description))
    }

    /// Every algorithm and protocol that applies.
    pub fn candidates(&self, bytes: u64) -> Vec<Prediction> {
        self.calls(bytes)
            .map(|call| self.time(call, &self.description))
            .collect()
    }

    fn calls(&self, bytes: u64) -> impl Iterator<Item = Call> {
        let bytes = bytes as f64;
        (0..self.algorithms.len())
            .cartesian_product(Protocol::ALL)
            .filter(move |&(index, protocol)| match self.algorithms[index].0 {
                Algorithm::Direct => protocol == direct::protocol(&self.job, bytes),
                Algorithm::Ring | Algorithm::Tree => {
                    protocol != Protocol::Ll128 || self.job.has_ll128()
                }
                _ => protocol == Protocol::Simple,
            })
            .map(move |(algorithm, protocol)| Call {
                bytes,
                algorithm,
                protocol,
            })
    }

    pub(crate) fn choose(&self, bytes: u64, pins: &Pins) -> Result<Call, Error> {
        let algorithm = |call: &Call| self.algorithms[call.algorithm].0;
        let estimate = |call: &Call| {
            choice::estimate_us(&self.job, algorithm(call), call.protocol, call.bytes)
        };
        self.calls(bytes)
            .filter(|call| pins.allow(algorithm(call), call.protocol))
            .min_by(|a, b| estimate(a).total_cmp(&estimate(b)))
            .ok_or_else(|| {
                let name = |call| format!("{}/{}", algorithm(&call), call.protocol);
                Error::Setting(format!(
                    "`algo` and `proto` leave NCCL nothing for {} here; it has {}",
                    self.job.pattern,
                    self.calls(bytes).map(name).join(", ")
                ))
            })
    }

    /// `machine` may differ from the model's own description in its costs, but not in its shape.
    pub(crate) fn time(&self, call: Call, machine: &Description) -> Prediction {
        let (algorithm, traffic) = &self.algorithms[call.algorithm];
        let Cost { latency, transfer } = match algorithm {
            Algorithm::Direct => direct::cost(&self.job, traffic, machine, call),
            _ => cost::cost(&self.job, *algorithm, traffic, machine, call),
        };
        // The host queues the next call while the GPUs run this one.
        let host = machine.nccl.host_per_gpu * self.host_launches();
        let latency = (machine.costs.launch * self.job.slowdown + latency).max(host);
        Prediction {
            algorithm: *algorithm,
            protocol: call.protocol,
            time_us: (latency + transfer) / MICROSECOND,
            latency_us: latency / MICROSECOND,
            busiest_link: traffic.busiest(machine).map(|(link, _)| link),
        }
    }

    pub(crate) fn has_network(&self) -> bool {
        self.job.has_network()
    }

    /// The work, in launches, of one thread that drives all of a node's GPUs.
    pub(crate) fn host_launches(&self) -> f64 {
        /// Queuing a further send or receive, as a share of a launch.
        const QUEUING: f64 = 0.1;
        let further_calls = match self.job.pattern {
            Pattern::Alltoall => 2.0 * f64::from(self.job.ranks) - 1.0,
            pattern if pattern.is_direct() => 1.0,
            _ => 0.0,
        };
        f64::from(self.job.per_node) * (1.0 + QUEUING * further_calls)
    }
}
