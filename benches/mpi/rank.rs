//! Our side: `mpi_peer.c` again, call for call, on a `Communicator`.

use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, ensure};
use quadrille_algos::Library;
use quadrille_exec::{Backend, Buffers, Call, Communicator, Options};
use quadrille_schedule::Collective::{self, Allgather, Allreduce, Alltoall, Barrier, Broadcast};

const SIZES: [usize; 8] = [
    8,
    64,
    1 << 10,
    8 << 10,
    64 << 10,
    1 << 20,
    8 << 20,
    64 << 20,
];
const BATCHES: u32 = 7;
const SECONDS_PER_POINT: f64 = 0.014;

pub fn main(backend: Backend) -> Result<()> {
    let mut options = Options::new(Arc::new(Library::new()));
    options.backend = backend;
    let comm = Communicator::from_env(&options)?;
    let (rank, ranks) = (comm.rank().index(), comm.size());
    let (mut input, mut output) = (Vec::new(), Vec::new());
    let mut peer = Peer {
        comm,
        input: page_aligned(&mut input),
        output: page_aligned(&mut output),
    };
    for (index, element) in peer.input.iter_mut().enumerate() {
        *element = value(rank, index);
    }
    for collective in [Allreduce, Allgather, Broadcast, Alltoall] {
        for bytes in SIZES {
            let parts = if matches!(collective, Allgather | Alltoall) {
                ranks
            } else {
                1
            };
            let count = bytes / size_of::<f32>() / parts;
            if count > 0 {
                peer.check(collective, count, parts)?;
                let microseconds = peer.time(collective, count)? * 1e6;
                if rank == 0 {
                    println!("{collective}\t{bytes}\t{microseconds:.3}");
                }
            }
        }
    }
    Ok(())
}

struct Peer<'a> {
    comm: Communicator,
    input: &'a mut [f32],
    output: &'a mut [f32],
}

impl Peer<'_> {
    fn call(&mut self, collective: Collective, call: &Call) -> Result<()> {
        let buffers = match (collective, self.comm.rank().0) {
            (Broadcast, 0) => Buffers::in_place(self.input),
            (Broadcast, _) => Buffers::in_place(self.output),
            _ => Buffers::new(self.input, self.output),
        };
        Ok(self.comm.run(call, buffers)?)
    }

    fn check(&mut self, collective: Collective, count: usize, parts: usize) -> Result<()> {
        let (rank, ranks) = (self.comm.rank().index(), self.comm.size());
        self.output[..count * parts].fill(f32::NAN);
        self.call(collective, &Call::of(collective, count as u64))?;
        let expected = |index: usize| match collective {
            Allreduce => (0..ranks).map(|source| value(source, index)).sum(),
            Allgather => value(index / count, index % count),
            Alltoall => value(index / count, rank * count + index % count),
            _ => value(0, index),
        };
        let right = (0..count * parts).all(|index| self.output[index] == expected(index));
        ensure!(
            right || (collective, rank) == (Broadcast, 0),
            "wrong result: {collective}"
        );
        Ok(())
    }

    fn time(&mut self, collective: Collective, count: usize) -> Result<f64> {
        let call = Call::of(collective, count as u64);
        let mut best_of = |batches, calls| {
            let best = |best: f64, _| Ok(best.min(self.batch(collective, &call, calls)?));
            (0..batches).try_fold(f64::INFINITY, best) as Result<f64>
        };
        let calls = SECONDS_PER_POINT / f64::from(BATCHES) / (best_of(2, 1)? + 1e-9);
        best_of(BATCHES, (calls as u32).clamp(1, 2000))
    }

    /// The slowest rank's seconds per call.
    fn batch(&mut self, collective: Collective, call: &Call, calls: u32) -> Result<f64> {
        self.comm.run(&Call::of(Barrier, 0), Buffers::none())?;
        let began = Instant::now();
        for _ in 0..calls {
            self.call(collective, call)?;
        }
        let mut seconds = [began.elapsed().as_secs_f64() / f64::from(calls)];
        let slowest = Call::of(Allreduce, 1).op(quadrille_exec::ReduceOp::Max);
        self.comm.run(&slowest, Buffers::in_place(&mut seconds))?;
        Ok(seconds[0])
    }
}

fn value(rank: usize, index: usize) -> f32 {
    (rank * 1000 + index % 997) as f32
}

fn page_aligned(storage: &mut Vec<f32>) -> &mut [f32] {
    let len = SIZES[SIZES.len() - 1] / size_of::<f32>();
    *storage = vec![0.0; len + 1024];
    let start = storage.as_ptr().align_offset(4096);
    &mut storage[start..][..len]
}
