use std::os::unix::process::ExitStatusExt;
use std::process::Command;
use std::sync::Barrier;
use std::time::Duration;
use std::{env, fs, thread};

use quadrille_exec::{Backend, Buffers, Call, Communicator, Error, ErrorKind, ReduceOp};
use quadrille_schedule::Collective::{Allgather, Allreduce, Alltoallv, Broadcast};
use quadrille_schedule::{Choice, Counts, Layout, Rank};
use serde_json::Value;

use crate::{HOST_BACKENDS, assert_blames, job, options, sum};

fn bad_call(comm: &mut Communicator) -> Error {
    comm.run(&Call::send(Rank(99), 0), Buffers::none())
        .unwrap_err()
}

#[track_caller]
fn assert_error(error: &Error, kind: ErrorKind, rank: u32, text: &str) {
    assert_blames(error, kind, rank);
    assert!(error.to_string().contains(text), "{error}");
}

#[test]
fn one_ranks_error_ends_calls_on_other_communicators_of_the_job() {
    for backend in HOST_BACKENDS {
        let split = Barrier::new(4);
        let errors = job(4, &options(backend), |mut comm| {
            let me = comm.rank().0;
            let mut child = comm.split(Some(me / 2), 0).unwrap().unwrap();
            split.wait();
            let error = match me {
                3 => bad_call(&mut comm),
                _ => child
                    .run(&Call::recv(Rank(1 - me % 2), 0), Buffers::none())
                    .unwrap_err(),
            };
            assert_eq!(
                sum(&mut comm, 1).unwrap_err().to_string(),
                error.to_string()
            );
            error
        });
        let text = "rank 3: peer 99 is not one of the 4 ranks";
        errors[..3]
            .iter()
            .for_each(|error| assert_error(error, ErrorKind::PeerFailed, 3, text));
        assert_error(&errors[3], ErrorKind::InvalidArgument, 3, text);
    }
}

#[test]
fn a_deadline_names_the_rank_that_never_called() {
    let mut options = options(Backend::Shm);
    options.timeout = Duration::from_secs(2);
    let ended = Barrier::new(4);
    let errors = job(4, &options, |mut comm| {
        // Rank 0 waits for rank 1, which waits for rank 2, which waits for rank 3.
        let next = Rank(comm.rank().0 + 1);
        let error = (next.0 < 4).then(|| comm.run(&Call::recv(next, 0), Buffers::none()));
        ended.wait();
        error
    });
    for error in errors.into_iter().flatten().map(Result::unwrap_err) {
        assert_error(&error, ErrorKind::Timeout, 3, "not in the call");
    }
}

#[test]
fn a_rank_that_leaves_early_is_named_but_its_last_message_still_counts() {
    for backend in HOST_BACKENDS {
        let results = job(2, &options(backend), |mut comm| {
            let mut data = [comm.rank().0 + 7];
            if comm.rank() == Rank(1) {
                comm.run(&Call::send(Rank(0), 1), Buffers::in_place(&mut data))
                    .unwrap();
                return None;
            }
            thread::sleep(Duration::from_millis(50));
            comm.run(&Call::recv(Rank(1), 1), Buffers::in_place(&mut data))
                .unwrap();
            Some((data, sum(&mut comm, 1).unwrap_err()))
        });
        let (data, error) = results[0].as_ref().unwrap();
        assert_eq!(data, &[8]);
        assert_error(error, ErrorKind::PeerFailed, 1, "left without");
    }
}

#[test]
fn ranks_that_disagree_are_told_on_what() {
    let usual = Call::of(Allreduce, 4);
    let cases = [
        (&usual, Call::of(Allreduce, 3), false, "count"),
        (&usual, usual.clone(), true, "type"),
        (&usual, usual.clone().op(ReduceOp::Max), false, "operator"),
        (
            &usual,
            usual.clone().algorithm(Choice::named("allreduce/ring")),
            false,
            "schedule",
        ),
        (&usual, Call::of(Allgather, 4), false, "allgather"),
        // Each waits for the other, so no message shows it.
        (
            &Call::of(Broadcast, 4).root(Rank(1)),
            Call::of(Broadcast, 4),
            false,
            "root",
        ),
    ];
    for (backend, compare_calls) in [
        (Backend::Shm, false),
        (Backend::Tcp, false),
        (Backend::Shm, true),
    ] {
        let mut options = options(backend);
        options.compare_calls = compare_calls;
        for (first, second, as_float, word) in &cases {
            let results = job(2, &options, |mut comm| match comm.rank().0 {
                0 => comm.run(first, Buffers::in_place(&mut [0_i32; 8])),
                _ if *as_float => comm.run(second, Buffers::in_place(&mut [0_f32; 8])),
                _ => comm.run(second, Buffers::in_place(&mut [0_i32; 8])),
            });
            for error in results.into_iter().map(Result::unwrap_err) {
                assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
                assert!(error.message().contains(word), "{error}");
            }
        }
    }
}

#[test]
fn a_count_of_zero_sends_nothing_and_is_still_found_to_differ() {
    for stays in [true, false] {
        let ended = Barrier::new(2);
        let results = job(2, &options(Backend::Shm), |mut comm| {
            let call = Call::of(Allreduce, 4 * u64::from(1 - comm.rank().0));
            let result = comm.run(&call, Buffers::in_place(&mut [0_i32; 4]));
            if stays {
                ended.wait();
            }
            result
        });
        let error = results[0].as_ref().unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Mismatch, "{error}");
        assert!(error.message().contains("count"), "{error}");
    }
}

#[test]
fn comparing_calls_catches_ranks_that_only_send_and_names_the_odd_one() {
    let mut options = options(Backend::Shm);
    options.compare_calls = true;
    let results = job(3, &options, |mut comm| {
        let call = Call::of(Broadcast, 1).root(Rank(comm.rank().0.min(1)));
        comm.run(&call, Buffers::in_place(&mut [0_u8]))
    });
    for error in results.into_iter().map(Result::unwrap_err) {
        assert_error(
            &error,
            ErrorKind::Mismatch,
            0,
            "has root 0, but rank 1 has 1",
        );
    }
}

#[test]
fn comparing_calls_covers_an_alltoallvs_counts_and_single_messages() {
    let mut options = options(Backend::Shm);
    options.compare_calls = true;
    let pairs = |count| Call::new(Alltoallv, Counts::PerPair([1, count, 1, 1].into()));
    for (sent, expected) in [(5, 0), (0, 5), (5, 5)] {
        let messages = [Call::send(Rank(1), sent), Call::recv(Rank(0), expected)];
        for calls in [[pairs(sent), pairs(expected)], messages] {
            let results = job(2, &options, |mut comm| {
                let call = &calls[comm.rank().index()];
                comm.run(call, Buffers::new(&[0_u8; 6], &mut [0; 6]))
            });
            let text = format!("count of {sent} where rank 1 expects {expected}");
            match &results[1] {
                Ok(()) => assert_eq!(sent, expected),
                Err(_) if sent == expected => panic!("{results:?}"),
                Err(error) => assert_error(error, ErrorKind::Mismatch, 0, &text),
            }
        }
    }
}

#[test]
fn bad_arguments_are_errors() {
    let allreduce = Call::of(Allreduce, 2);
    let named = |name| allreduce.clone().algorithm(Choice::named(name));
    for (call, text) in [
        (
            Call::of(Allreduce, 3),
            "holds 2 elements, but the call needs 3",
        ),
        (Call::of(Allreduce, u64::MAX), "overflows"),
        (Call::of(Broadcast, 1).root(Rank(1)), "root 1 is not one of"),
        (Call::send(Rank(0), 1), "to oneself"),
        (named("allreduce/rnig"), "allreduce/ring"),
        (named("allreduce/nccl"), "needs the `nccl` back end"),
    ] {
        let errors = job(1, &options(Backend::Shm), |mut comm| {
            comm.run(&call, Buffers::in_place(&mut [0_u32; 2]))
                .unwrap_err()
        });
        assert!(errors[0].message().contains(text), "{}", errors[0]);
    }
}

#[test]
fn another_thread_can_abort_a_call() {
    let layout = Layout::single_node(2).unwrap();
    let mut comms = Communicator::threads(&layout, &options(Backend::Threads)).unwrap();
    let aborter = comms[0].aborter();
    thread::scope(|scope| {
        let call = scope.spawn(|| sum(&mut comms[0], 1));
        thread::sleep(Duration::from_millis(20));
        aborter.abort("enough");
        let error = call.join().unwrap().unwrap_err();
        assert_error(&error, ErrorKind::Aborted, 0, "enough");
    });
}

#[test]
fn survivors_shrink_twice_and_go_on() {
    for backend in HOST_BACKENDS {
        let sums = job(4, &options(backend), |mut comm| {
            let me = comm.rank();
            for leaver in [Rank(0), Rank(2)] {
                if me == leaver {
                    return None;
                }
                assert_eq!(sum(&mut comm, 1).unwrap_err().rank(), Some(leaver));
                comm = comm.shrink().unwrap();
            }
            assert_eq!(comm.members(), [Rank(1), Rank(3)]);
            sum(&mut comm, me.0).ok()
        });
        assert_eq!(sums, [None, Some(4), None, Some(4)]);
    }
}

#[test]
fn a_failure_leaves_a_flight_record_of_the_latest_calls() {
    let (folder, mut options) = (tempfile::tempdir().unwrap(), options(Backend::Shm));
    options.dump_folder = Some(folder.path().into());
    job(2, &options, |mut comm| {
        (0..300).for_each(|_| assert_eq!(sum(&mut comm, 1).unwrap(), 2));
        if comm.rank() == Rank(0) {
            comm.run(
                &Call::of(Allgather, 2),
                Buffers::new(&[0_f32; 2], &mut [0.0; 4]),
            )
            .unwrap_err();
        }
    });
    let text = fs::read_to_string(folder.path().join("quadrille_trace_rank_0.json")).unwrap();
    let dump: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(dump["pg_config"]["0"]["ranks"], "[0, 1]");
    assert_eq!(dump["pg_status"]["0"]["last_completed_collective"], "300");
    let summary = |entry: &Value| {
        let keys = [
            "collective_seq_id",
            "profiling_name",
            "output_sizes",
            "input_dtypes",
            "state",
        ];
        keys.map(|key| entry[key].to_string().replace('"', ""))
            .join(" ")
    };
    let entries = Vec::from_iter(dump["entries"].as_array().unwrap().iter().map(summary));
    assert_eq!(
        entries[254..],
        [
            "300 quadrille:all_reduce [[1]] [UInt32] completed",
            "301 quadrille:all_gather [[4]] [Float] scheduled"
        ]
    );
}

#[test]
fn an_option_aborts_the_process_on_error() {
    const NAME: &str = "failures::an_option_aborts_the_process_on_error";
    if env::var_os(NAME).is_some() {
        let mut options = options(Backend::Shm);
        options.abort_on_error = true;
        job(1, &options, |mut comm| bad_call(&mut comm));
        return;
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.current_dir(env!("CARGO_TARGET_TMPDIR"));
    let output = child
        .args([NAME, "--nocapture"])
        .env(NAME, "child")
        .output()
        .unwrap();
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    assert!(String::from_utf8_lossy(&output.stderr).contains("peer 99"));
}
