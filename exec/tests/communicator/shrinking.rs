//! Shrinking when a rank is late. `schedule/tests/protocol` has the races that threads cannot stage.

use std::sync::Barrier;
use std::time::Duration;

use quadrille_exec::{Backend, ErrorKind};
use quadrille_schedule::Rank;

use crate::{job, options};

#[test]
fn only_the_rank_that_comes_late_is_left_out_though_all_deadlines_pass_together() {
    let mut options = options(Backend::Threads);
    options.timeout = Duration::from_secs(3);
    let (begun, ended) = (Barrier::new(6), Barrier::new(6));
    let outcomes = job(6, &options, |comm| {
        let is_late = comm.rank() == Rank(0);
        begun.wait();
        if is_late {
            ended.wait();
        }
        let shrunk = comm.shrink();
        if !is_late {
            ended.wait();
        }
        (shrunk.map(|comm| comm.members().to_vec())).map_err(|error| error.kind())
    });
    assert_eq!(outcomes[0], Err(ErrorKind::Aborted));
    assert_eq!(outcomes[1..], vec![Ok(Vec::from_iter((1..6).map(Rank))); 5]);
}
