use std::sync::{Arc, Barrier, mpsc};

use quadrille_exec::{Backend, Call, Communicator, ErrorKind};
use quadrille_schedule::Collective::Allreduce;
use quadrille_schedule::{Layout, Rank};

use crate::{HOST_BACKENDS, job, options, sum};

fn pair() -> [Communicator; 2] {
    let comms = Communicator::threads(&Layout::single_node(2).unwrap(), &options(Backend::Shm));
    comms.unwrap().try_into().ok().unwrap()
}

#[test]
fn a_request_is_pending_until_the_peer_calls() {
    let ([mut first, mut second], call) = (pair(), Call::of(Allreduce, 2));
    let early = first.post(&call, vec![1, 2]);
    assert!(early.test().is_none());
    let late = second.post(&call, (vec![10, 20], vec![0; 2]));
    assert_eq!(late.wait().unwrap(), (vec![10, 20], vec![11, 22]));
    assert_eq!(early.wait().unwrap(), [11, 22]);
}

#[test]
fn posted_and_direct_calls_keep_their_order() {
    for backend in HOST_BACKENDS {
        job(3, &options(backend), |mut comm| {
            let post = |len| comm.post(&Call::of(Allreduce, len), vec![len; len as usize]);
            let requests = Vec::from_iter((1..=20).map(post));
            assert_eq!(sum(&mut comm, 5).unwrap(), 15);
            for (request, len) in requests.into_iter().zip(1..) {
                assert!(matches!(request.test(), Some(Ok(()))));
                assert_eq!(request.wait().unwrap(), vec![3 * len; len as usize]);
            }
        });
    }
}

#[test]
fn a_callback_runs_on_success_and_is_skipped_on_error() {
    let ([mut first, mut second], call) = (pair(), Call::of(Allreduce, 1));
    let (sender, results) = mpsc::channel();
    let mut post = |value: i32| {
        let sender = sender.clone();
        first
            .post(&call, vec![value])
            .on_success(move |data| sender.send(data).unwrap());
    };
    post(1);
    post(2);
    drop(sender);
    second.post(&call, vec![10]).wait().unwrap();
    assert_eq!(results.recv().unwrap(), [11]);
    second.abort("enough");
    assert!(results.recv().is_err());
}

#[test]
fn a_request_that_was_refused_has_that_status() {
    let [mut first, _second] = pair();
    let request = first.post(&Call::of(Allreduce, 2), vec![0_u8]);
    assert_eq!(
        request.test().unwrap().unwrap_err().kind(),
        ErrorKind::InvalidArgument
    );
    let (buffer, status) = request.finish();
    assert_eq!(
        (buffer, status.unwrap_err().rank()),
        (vec![0], Some(Rank(0)))
    );
}

#[test]
fn a_drop_does_not_wait_for_a_callback_that_waits_for_the_dropper() {
    let ([mut first, mut second], call) = (pair(), Call::of(Allreduce, 1));
    let turns = Arc::new(Barrier::new(2));
    let theirs = turns.clone();
    first.post(&call, vec![1]).on_success(move |_| {
        theirs.wait();
        theirs.wait();
    });
    assert_eq!(second.post(&call, vec![2]).wait().unwrap(), [3]);
    turns.wait();
    drop(first);
    turns.wait();
}

#[test]
fn calls_go_on_when_requests_and_communicator_are_dropped_or_forgotten() {
    const COUNT: usize = 100_000;
    for backend in HOST_BACKENDS {
        let dropped = Barrier::new(2);
        job(2, &options(backend), |mut comm| {
            let call = Call::of(Allreduce, COUNT as u64);
            if comm.rank() == Rank(0) {
                drop(comm.post(&call, vec![1; COUNT]));
                std::mem::forget(comm.post(&call, vec![2; COUNT]));
                let last = comm.post(&call, vec![3; COUNT]);
                drop(comm);
                dropped.wait();
                assert_eq!(last.wait().unwrap(), [13; COUNT]);
            } else {
                dropped.wait();
                for total in 11..=13 {
                    assert_eq!(
                        comm.post(&call, vec![10; COUNT]).wait().unwrap(),
                        [total; COUNT]
                    );
                }
            }
        });
    }
}
