//! Shrinking when a rank is late. `abort/tests/protocol` has the races that threads cannot stage.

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

/// Neither part hears from the other in time, as when a network splits.
#[test]
fn only_a_part_with_a_quorum_goes_on() {
    let mut options = options(Backend::Threads);
    options.timeout = Duration::from_secs(2);
    for (part, goes_on) in [(&[0, 3][..], true), (&[1, 2], false), (&[0], false)] {
        let ended = Barrier::new(4);
        let outcomes = job(4, &options, |comm| {
            if !part.contains(&comm.rank().0) {
                ended.wait();
                return None;
            }
            let shrunk = comm.shrink();
            ended.wait();
            Some(shrunk.map(|comm| comm.size()))
        });
        for outcome in outcomes.into_iter().flatten() {
            match outcome {
                Ok(size) => assert!(goes_on && size == part.len(), "{part:?}"),
                Err(error) => assert!(!goes_on && error.message().contains("quorum"), "{error}"),
            }
        }
    }
}

#[test]
fn the_last_rank_goes_on_if_the_others_have_left() {
    let sizes = job(4, &options(Backend::Threads), |comm| {
        (comm.rank() == Rank(3)).then(|| comm.shrink().unwrap().size())
    });
    assert_eq!(sizes[3], Some(1));
}
