//! The largest job.

use quadrille_schedule::Rank;

use crate::Result;

/// Every pair of ranks has a control link, and on one host a queue in each direction.
pub(crate) const RANKS_MAX: usize = 4096;

/// Returns the ranks of a job of this size.
pub(crate) fn check_size(size: usize) -> Result<Vec<Rank>> {
    if !(1..=RANKS_MAX).contains(&size) {
        return Err(invalid!("a job has 1 to {RANKS_MAX} ranks, not {size}"));
    }
    Ok((0..size as u32).map(Rank).collect())
}
