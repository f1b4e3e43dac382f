//! One process of a run. It panics on a wrong result or a leak.

use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};
use std::{fs, net, thread};

use quadrille_algos::Library;
use quadrille_exec::{Buffers, Call, Communicator, DataType, DeviceMemory, Error, Launch, Options};
use quadrille_schedule::Collective::{Allgather, Allreduce, Alltoall, Broadcast};
use quadrille_schedule::Rank;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};
use socket2::SockRef;

use crate::scenario::{Connection, Fault, Note, Scenario};

pub fn main(scenario: &Scenario, folder: &Path) {
    let before = resources();
    take_part(scenario, folder);
    // A thread that has been joined can stay listed for a moment.
    for _ in 0..100 {
        if resources() != before {
            thread::sleep(Duration::from_millis(10));
        }
    }
    assert_eq!(resources(), before, "descriptors, threads and mappings");
}

fn take_part(scenario: &Scenario, folder: &Path) {
    let launch = Launch::from_env().unwrap().unwrap();
    let me = launch.rank.0;
    let mut options = Options::new(Arc::new(Library::new()));
    options.backend = scenario.backend;
    options.timeout = scenario.timeout;
    options.node = me / scenario.ranks_per_node;
    let mut world = Communicator::join(&launch, &options).unwrap();
    let mut half = world.split(Some(me % 2), 0).unwrap().unwrap();
    Note::Ready(connections().into_iter().map(|it| it.1).collect()).append(folder, me);

    let must_err = AtomicBool::new(false);
    let (error, times) = thread::scope(|scope| {
        if me == scenario.victim && matches!(scenario.fault, Fault::Error | Fault::Cut) {
            scope.spawn(|| inject(scenario, folder, &must_err));
        }
        let mut random = StdRng::seed_from_u64(scenario.seed);
        loop {
            let comm = if random.random_bool(0.7) {
                &mut world
            } else {
                &mut half
            };
            let began = SystemTime::now();
            let result = match must_err.load(Ordering::Relaxed) {
                true => comm.run(&Call::recv(Rank(99), 0), Buffers::none()),
                false => random_call(comm, &mut random),
            };
            if let Err(error) = result {
                break (error, [began, SystemTime::now()]);
            }
        }
    });
    let failed = Note::Failed {
        times,
        kind: error.kind(),
        rank: error.rank(),
        witness: error.witness(),
        text: error.to_string(),
    };
    failed.append(folder, me);

    let survivors = world.shrink().ok().map(|mut comm| {
        let mut random = StdRng::seed_from_u64(!scenario.seed);
        (0..4).for_each(|_| random_call(&mut comm, &mut random).unwrap());
        comm.members().to_vec()
    });
    Note::Shrunk(survivors).append(folder, me);
}

fn inject(scenario: &Scenario, folder: &Path, must_err: &AtomicBool) {
    while !folder.join("go").exists() {
        thread::sleep(Duration::from_millis(1));
    }
    thread::sleep(scenario.moment);
    let all = connections();
    let cut = all.choose(&mut StdRng::seed_from_u64(scenario.seed));
    let cut = cut.filter(|_| scenario.fault == Fault::Cut);
    Note::Injected(SystemTime::now(), cut.map(|it| it.1)).append(folder, scenario.victim);
    match cut {
        Some((socket, _)) => SockRef::from(socket).shutdown(net::Shutdown::Both).unwrap(),
        None => must_err.store(true, Ordering::Relaxed),
    }
}

/// Data differs from call to call, so a stale or partial result cannot pass.
fn random_call(comm: &mut Communicator, random: &mut StdRng) -> Result<(), Error> {
    let (me, ranks) = (comm.rank().index(), comm.size());
    let collective = *[Allreduce, Allgather, Alltoall, Broadcast]
        .choose(random)
        .unwrap();
    let count = *[1, 300, 9_000, 70_000].choose(random).unwrap();
    let (salt, posted) = (random.random::<u32>(), random.random_bool(0.3));
    let root = salt as usize % ranks;
    let value = |rank: usize, index: usize| (salt ^ index as u32).wrapping_mul(2 * rank as u32 + 1);
    let expected = |index: usize| match collective {
        Allreduce => (0..ranks).fold(0, |sum: u32, rank| sum.wrapping_add(value(rank, index))),
        Allgather => value(index / count, index % count),
        Alltoall => value(index / count, me * count + index % count),
        _ => value(root, index),
    };
    let len = if matches!(collective, Allgather | Alltoall) {
        ranks * count
    } else {
        count
    };
    let input = Vec::from_iter((0..len).map(|index| value(me, index)));
    let call = Call::of(collective, count as u64).root(Rank(root as u32));
    let mut output = vec![0; len];
    match comm.device() {
        Some(device) => output = call_on_device(comm, &call, &input, device)?,
        None if posted => output = comm.post(&call, (input, output)).wait()?.1,
        None => comm.run(&call, Buffers::new(&input, &mut output))?,
    }
    assert!(
        output.into_iter().eq((0..len).map(expected)),
        "a wrong success in {collective}"
    );
    Ok(())
}

fn call_on_device(
    comm: &mut Communicator,
    call: &Call,
    input: &[u32],
    device: usize,
) -> Result<Vec<u32>, Error> {
    let mut bytes = Vec::from_iter(input.iter().flat_map(|element| element.to_ne_bytes()));
    let mut from = DeviceMemory::new(device, bytes.len())?;
    let into = DeviceMemory::new(device, bytes.len())?;
    from.upload(&bytes)?;
    comm.post(call, (DataType::U32, from, into))
        .wait()?
        .2
        .download(&mut bytes)?;
    Ok(bytes
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u32::from_ne_bytes)
        .collect())
}

/// The TCP connections of this process, all of which are the job's.
fn connections() -> Vec<(BorrowedFd<'static>, Connection)> {
    let describe = |entry: std::io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        fs::read_link(entry.path())
            .ok()?
            .to_str()?
            .strip_prefix("socket:")?;
        // SAFETY: the job's sockets stay open until the fault has been injected.
        let descriptor =
            unsafe { BorrowedFd::borrow_raw(entry.file_name().to_str()?.parse().ok()?) };
        let socket = SockRef::from(&descriptor);
        let ends = (
            socket.local_addr().ok()?.as_socket()?,
            socket.peer_addr().ok()?.as_socket()?,
        );
        Some((descriptor, ends))
    };
    fs::read_dir("/proc/self/fd")
        .unwrap()
        .filter_map(describe)
        .collect()
}

fn resources() -> [usize; 3] {
    let name = |task: fs::DirEntry| fs::read_to_string(task.path().join("comm")).ok();
    let threads = fs::read_dir("/proc/self/task")
        .unwrap()
        .flatten()
        .filter_map(name);
    let threads = threads
        .filter(|name| name.starts_with("quadrille-"))
        .count();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    let descriptors = fs::read_dir("/proc/self/fd").unwrap().count();
    [
        descriptors,
        threads,
        maps.matches("memfd:quadrille").count(),
    ]
}
