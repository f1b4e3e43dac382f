//! Four ranks add their numbers. One of them then leaves, and the others go on without it.

use std::sync::Arc;
use std::thread;

use quadrille::{Buffers, Call, Collective, Communicator, Error, Layout, Library, Options, Rank};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let options = Options::new(Arc::new(Library::from_env()?));
    // Under a launcher, each process would call `Communicator::from_env(&options)` instead.
    let comms = Communicator::threads(&Layout::single_node(4)?, &options)?;
    let threads = Vec::from_iter(comms.into_iter().map(|comm| thread::spawn(|| rank(comm))));
    for thread in threads {
        thread.join().expect("no rank panics")?;
    }
    Ok(())
}

fn rank(mut comm: Communicator) -> Result<(), Error> {
    let (me, sum) = (comm.rank(), Call::of(Collective::Allreduce, 1));

    let mut total = [0];
    comm.run(&sum, Buffers::new(&[me.0], &mut total))?;
    assert_eq!(total, [6]);
    if me == Rank(2) {
        return Ok(());
    }

    let request = comm.post(&sum, vec![me.0]);
    let error = request.wait().expect_err("rank 2 has left");
    assert_eq!(error.rank(), Some(Rank(2)));

    let mut survivors = comm.shrink()?;
    assert_eq!(survivors.post(&sum, vec![me.0]).wait()?, [4]);
    println!("rank {me} went on after: {error}");
    Ok(())
}

#[test]
fn the_example_runs() {
    main().unwrap();
}
