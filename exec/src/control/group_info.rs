//! What a group shares with the control thread and the flight recorder.

use std::sync::atomic::AtomicU64;

use quadrille_schedule::Rank;

/// Who is in a group, and how far this rank has got in it. Only the caller writes the counts of
/// calls begun, and only whoever holds the transport writes `finished`.
pub(super) struct GroupInfo {
    pub id: u64,
    /// What the caller calls the group, for the flight record.
    pub name: Option<String>,
    /// Ranks of the first job, by rank in the group.
    pub members: Vec<Rank>,
    /// This rank's position among them.
    pub rank: Rank,
    pub collectives: AtomicU64,
    pub calls: AtomicU64,
    pub finished: AtomicU64,
}
