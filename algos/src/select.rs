//! The algorithms that serve a call when nothing names one.

use quadrille_schedule::{Case, Choice, Collective, Selected};

/// From here on, a call's time goes to moving bytes rather than to its number of steps.
const LONG_BYTES: u64 = 64 << 10;
/// A ring's schedule grows with the square of its ranks.
const RING_RANKS_MAX: u32 = 8;

/// Only flat algorithms are chosen, so selection always ends.
pub(crate) fn select(case: &Case, commutative: bool) -> Vec<Selected> {
    use Collective::*;
    let is_few = case.ranks() <= RING_RANKS_MAX;
    let by_size: &[&str] = match case.collective {
        Allreduce => &["recursive_doubling", "rabenseifner"],
        ReduceScatter | ReduceScatterv if !commutative => &["butterfly"],
        ReduceScatter | ReduceScatterv if is_few => &["ring"],
        ReduceScatter | ReduceScatterv => &["recursive_halving"],
        Allgather | Allgatherv if is_few => &["ring"],
        Allgather | Allgatherv => &["bruck"],
        Alltoall | Alltoallv => &["pairwise"],
        Reduce | Broadcast | Gather | Scatter => &["binomial"],
        Gatherv | Scatterv => &["linear"],
        Scan | Exscan => &["recursive_doubling"],
        Barrier => &["dissemination"],
        _ => &[],
    };
    let selected = |(name, bytes_min)| Selected {
        bytes_min,
        choice: Choice::named(format!("{}/{name}", case.collective.even())),
    };
    by_size.iter().zip([0, LONG_BYTES]).map(selected).collect()
}
