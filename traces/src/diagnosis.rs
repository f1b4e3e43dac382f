//! What the evidence shows, as data for the reports to render.

pub use quadrille_check::{Claim, Finding, Kind, Severity, Verdict};
use quadrille_schedule::Rank;

use crate::evidence::{CallState, Citation, StackFrame};

/// The outcome of a replay.
#[derive(Clone, Debug)]
pub struct Diagnosis {
    /// `Unknown` if the evidence shows neither a fault nor a job that communicated without one.
    pub verdict: Verdict,
    /// The verdict in one sentence, in lower case and with no full stop.
    pub headline: String,
    /// The faults, causes before their effects.
    pub findings: Vec<Finding>,
    /// Every rank of the job, in order.
    pub lanes: Vec<RankLane>,
    /// The groups, which steps and waits name by index.
    pub groups: Vec<GroupInfo>,
    /// The wait-for graph.
    pub waits: Vec<WaitEdges>,
    /// How many calls were read, over all ranks.
    pub call_count: usize,
    /// What the evidence cannot show, and the settings that would capture it.
    pub advice: Vec<String>,
    /// Files that were damaged or not used, each by name.
    pub warnings: Vec<String>,
    /// A program that fails in the same way, or why there is none.
    pub program: Result<String, String>,
}

impl Diagnosis {
    /// The ranks that any error convicts, in order.
    pub fn culprits(&self) -> Vec<Rank> {
        let errors = (self.findings.iter()).filter(|found| found.severity == Severity::Error);
        let mut culprits: Vec<Rank> = errors.flat_map(|found| found.culprits.clone()).collect();
        culprits.sort_unstable();
        culprits.dedup();
        culprits
    }
}

/// One rank around the first divergence. Ranks with equal `role` and `state` can be folded.
#[derive(Clone, Debug)]
pub struct RankLane {
    /// The global rank.
    pub rank: Rank,
    /// Its host.
    pub host: Option<String>,
    /// Its part in the failure.
    pub role: Role,
    /// Where it ended, such as `waits in allreduce #8 of group 0`.
    pub state: String,
    /// A few of its calls before and after the divergence, or else its last, oldest first.
    pub steps: Vec<LaneCall>,
}

/// A rank's part in a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    /// The evidence convicts it.
    Culprit,
    /// It is at the root of the failure, but the evidence does not convict it.
    Suspect,
    /// It waits for another rank, or failed because of one.
    Victim,
    /// Nothing is wrong with it.
    Bystander,
    /// Nothing was read about it.
    Unseen,
}

/// A call in a [`RankLane`].
#[derive(Clone, Debug)]
pub struct LaneCall {
    /// An index into [`Diagnosis::groups`].
    pub group: usize,
    /// Its number in the group.
    pub number: u64,
    /// Such as `allreduce of 512 float32`.
    pub call: String,
    /// How far it got.
    pub progress: CallState,
    /// Whether this is where the rank diverged or stopped.
    pub is_focus: bool,
    /// The line of the user's program.
    pub frame: Option<StackFrame>,
    /// Where it was read.
    pub citation: Citation,
}

/// A group of ranks.
#[derive(Clone, Debug)]
pub struct GroupInfo {
    /// Such as `group 3 (mesh_tp)`.
    pub label: String,
    /// The global ranks of the members that are known.
    pub members: Vec<Rank>,
}

/// Edges of the wait-for graph: each of `waiters` waits for each of `awaited`.
#[derive(Clone, Debug)]
pub struct WaitEdges {
    /// The ranks that are in the call.
    pub waiters: Vec<Rank>,
    /// The ranks that have not come; empty if all have.
    pub awaited: Vec<Rank>,
    /// An index into [`Diagnosis::groups`].
    pub group: usize,
    /// Such as `allreduce #8`.
    pub call: String,
}
