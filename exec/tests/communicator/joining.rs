use std::io::Write;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::{Arc, Barrier, Mutex};
use std::thread;
use std::time::Duration;

use quadrille_algos::Library;
use quadrille_exec::{Backend, Communicator, Error, ErrorKind, Launch, Options};
use quadrille_schedule::Rank;

use crate::{assert_blames, options, sum};

fn join_and_sum(launch: &Launch, options: &Options) -> Result<u32, Error> {
    sum(&mut Communicator::join(launch, options)?, 21)
}

fn local(rank: u32, size: usize, name: &str) -> Launch {
    Launch::new(Rank(rank), size, format!("{name} {}", std::process::id()))
}

#[test]
fn strays_and_wrong_tokens_neither_join_nor_disturb_a_job() {
    let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))
        .unwrap()
        .local_addr()
        .unwrap();
    let launch = |rank, token| {
        let mut launch = Launch::new(Rank(rank), 2, token);
        launch.address = Some(free.to_string());
        launch
    };
    let options = options(Backend::Tcp);
    thread::scope(|scope| {
        let hub = scope.spawn(|| join_and_sum(&launch(0, "right"), &options));
        let refusal = join_and_sum(&launch(1, "wrong"), &options).unwrap_err();
        assert!(refusal.message().contains("token"), "{refusal}");
        let silent = Vec::from_iter((0..80).map(|_| TcpStream::connect(free).unwrap()));
        TcpStream::connect(free)
            .unwrap()
            .write_all(&[0xff; 1000])
            .unwrap();
        assert_eq!(join_and_sum(&launch(1, "right"), &options).unwrap(), 42);
        assert_eq!(hub.join().unwrap().unwrap(), 42);
        drop(silent);
    });
}

#[test]
fn a_rank_that_never_joins_is_named() {
    let mut options = options(Backend::Shm);
    options.timeout = Duration::from_millis(100);
    for (me, missing) in [(0, 1), (1, 0)] {
        let error = join_and_sum(&local(me, 2, "alone"), &options).unwrap_err();
        assert_blames(&error, ErrorKind::Timeout, missing);
    }
}

#[test]
fn ranks_that_did_come_name_the_missing_one_and_not_rank_zero() {
    let mut options = options(Backend::Shm);
    options.timeout = Duration::from_secs(2);
    let rank = |me| join_and_sum(&local(me, 4, "one short"), &options).unwrap_err();
    thread::scope(|scope| {
        for thread in [0, 1, 3].map(|me| scope.spawn(move || rank(me))) {
            let error = thread.join().unwrap();
            assert_blames(&error, ErrorKind::Timeout, 2);
        }
    });
}

#[test]
fn a_rank_that_goes_before_the_last_has_come_is_named_at_once() {
    let patient = options(Backend::Shm);
    let mut hasty = patient.clone();
    hasty.timeout = Duration::from_secs(1);
    let rank = |me, options| join_and_sum(&local(me, 3, "hasty"), options).unwrap_err();
    thread::scope(|scope| {
        let hub = scope.spawn(|| rank(0, &patient));
        rank(1, &hasty);
        for error in [rank(2, &patient), hub.join().unwrap()] {
            assert_blames(&error, ErrorKind::PeerFailed, 1);
        }
    });
}

#[test]
fn ranks_must_agree_on_the_back_end() {
    thread::scope(|scope| {
        for (rank, backend) in [(0, Backend::Shm), (1, Backend::Tcp)] {
            scope.spawn(move || {
                let error = join_and_sum(&local(rank, 2, "mixed"), &options(backend)).unwrap_err();
                assert_blames(&error, ErrorKind::Mismatch, 1);
            });
        }
    });
}

#[test]
fn ranks_must_agree_on_the_selection_rules() {
    thread::scope(|scope| {
        for (rank, name) in [(0, "direct"), (1, "ring")] {
            scope.spawn(move || {
                let rules =
                    format!("version = 1\n[[rule]]\ncollective = 'allreduce'\nuse = '{name}'");
                let library = Library::new().with_rules_text("r.toml", &rules).unwrap();
                let options = Options::new(Arc::new(library));
                let error = join_and_sum(&local(rank, 2, "rules"), &options).unwrap_err();
                assert_eq!(error.kind(), ErrorKind::Mismatch);
                assert!(error.message().contains("selection rules"), "{error}");
            });
        }
    });
}

#[test]
fn ranks_can_meet_through_a_store_of_the_callers() {
    let (store, filled) = (Mutex::new(vec![String::new(); 3]), Barrier::new(3));
    let rank = |rank: u32| {
        let exchange = |mine| {
            store.lock().unwrap()[rank as usize] = mine;
            filled.wait();
            Ok(store.lock().unwrap().clone())
        };
        let ip = Ipv4Addr::LOCALHOST.into();
        let launch = local(rank, 3, "store");
        let mut comm = Communicator::join_through(&launch, ip, exchange, &options(Backend::Shm));
        assert_eq!(sum(comm.as_mut().unwrap(), rank).unwrap(), 3);
    };
    thread::scope(|scope| (0..3).for_each(|number| drop(scope.spawn(move || rank(number)))));
}
