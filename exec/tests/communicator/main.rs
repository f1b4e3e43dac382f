//! The library, with ranks as threads.

mod averages;
mod collectives;
mod failures;
mod groups;
mod joining;
mod kernels;
mod requests;
mod schedules;
mod shrinking;
mod stored;

use std::sync::{Arc, LazyLock};
use std::thread;
use std::time::Duration;

use quadrille_algos::Library;
use quadrille_exec::{Backend, Buffers, Call, Communicator, Error, ErrorKind, Options};
use quadrille_schedule::{Collective, Layout, Rank};

/// Shared, so that each schedule is checked once for all tests.
static OPTIONS: LazyLock<Options> = LazyLock::new(|| Options::new(Arc::new(Library::new())));

const HOST_BACKENDS: [Backend; 2] = [Backend::Shm, Backend::Tcp];

fn options(backend: Backend) -> Options {
    let mut options = OPTIONS.clone();
    options.backend = backend;
    options.timeout = Duration::from_secs(60);
    options.dump_folder = Some(concat!(env!("CARGO_TARGET_TMPDIR"), "/dumps").into());
    options
}

/// What `rank` returns on each of `ranks` threads, two to a node.
fn job<T: Send>(ranks: u64, options: &Options, rank: impl Fn(Communicator) -> T + Sync) -> Vec<T> {
    let comms = Communicator::threads(&Layout::blocks(ranks, 2).unwrap(), options).unwrap();
    thread::scope(|scope| {
        let threads = Vec::from_iter(comms.into_iter().map(|comm| scope.spawn(|| rank(comm))));
        let ends = threads.into_iter().map(|thread| thread.join().unwrap());
        ends.collect()
    })
}

fn sum(comm: &mut Communicator, value: u32) -> Result<u32, Error> {
    let mut data = [value];
    comm.run(
        &Call::of(Collective::Allreduce, 1),
        Buffers::in_place(&mut data),
    )?;
    Ok(data[0])
}

#[track_caller]
fn assert_blames(error: &Error, kind: ErrorKind, rank: u32) {
    let expected = (kind, Some(Rank(rank)));
    assert_eq!((error.kind(), error.rank()), expected, "{error}");
}
