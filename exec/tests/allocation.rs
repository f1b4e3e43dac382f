//! A call that has been made before allocates nothing, on any thread.
#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout as Memory, System};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier};
use std::thread;

use quadrille_algos::Library;
use quadrille_exec::{Buffers, Call, Communicator, Options};
use quadrille_schedule::{Collective, Layout, Rank};

static ALLOCATIONS: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: everything is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Memory) -> *mut u8 {
        ALLOCATIONS.fetch_add(1, SeqCst);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Memory) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_repeated_call_allocates_nothing() {
    // Two nodes, so that both shared memory and TCP are used.
    let layout = Layout::blocks(4, 2).unwrap();
    let comms = Communicator::threads(&layout, &Options::new(Arc::new(Library::new()))).unwrap();
    let together = Barrier::new(comms.len());
    let rank = |mut comm: Communicator| {
        let partner = Rank(comm.rank().0 ^ 1);
        let calls = [1, 50_000].map(|count| {
            let collectives = [
                Collective::Allreduce,
                Collective::Alltoall,
                Collective::Broadcast,
            ];
            let [a, b, c] = collectives.map(|collective| Call::of(collective, count));
            [a, b, c, Call::send_recv(partner, count, partner, count)]
        });
        let mut buffers = (vec![1_f32; 200_000], vec![0.0; 200_000]);
        // Enough calls for the flight record to wrap.
        [2, 20].map(|repeats| {
            together.wait();
            let before = ALLOCATIONS.load(SeqCst);
            together.wait();
            for call in (0..repeats).flat_map(|_| calls.as_flattened()) {
                comm.run(call, Buffers::new(&buffers.0, &mut buffers.1))
                    .unwrap();
                buffers = comm
                    .post(call, std::mem::take(&mut buffers))
                    .wait()
                    .unwrap();
            }
            together.wait();
            let after = ALLOCATIONS.load(SeqCst);
            together.wait();
            after - before
        })
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(comms.into_iter().map(|comm| scope.spawn(|| rank(comm))));
        for thread in threads {
            let [first, later] = thread.join().unwrap();
            assert!(first > 0, "the allocator does count");
            assert_eq!(later, 0);
        }
    });
}
