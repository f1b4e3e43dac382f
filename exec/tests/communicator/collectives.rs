use quadrille_exec::{Backend, Buffers, Call, ReduceOp};
use quadrille_schedule::{Choice, Collective, Counts, Rank};

use crate::{HOST_BACKENDS, job, options, sum};

/// Lengths around every change of path, in an order that leaves the rings at odd positions.
#[test]
fn messages_of_every_kind_of_length_arrive_intact() {
    let edges = [
        0,
        96,
        4 << 10,
        16 << 10,
        32 << 10,
        64 << 10,
        256 << 10,
        512 << 10,
    ];
    let lens = edges.map(|edge: usize| [edge.saturating_sub(1), edge, edge + 1, 2 * edge + 7]);
    let byte = |rank: u32, len: usize, index: usize| ((rank as usize + len + index) % 251) as u8;
    for backend in HOST_BACKENDS {
        job(3, &options(backend), |mut comm| {
            let me = comm.rank().0;
            let (right, left) = ((me + 1) % 3, (me + 2) % 3);
            for &len in lens.as_flattened().iter().cycle().take(200) {
                let message = |rank| Vec::from_iter((0..len).map(|index| byte(rank, len, index)));
                let call = Call::send_recv(Rank(right), len as u64, Rank(left), len as u64);
                let mut received = vec![255; len];
                comm.run(&call, Buffers::new(&message(me), &mut received))
                    .unwrap();
                assert!(received == message(left), "{backend}, {len} bytes");
            }
        });
    }
}

/// A pair's first large message is read directly, where the kernel allows it.
#[test]
fn a_direct_read_of_any_length_leaves_the_queue_in_step() {
    for len in (256 << 10..300 << 10).step_by(4099) {
        job(2, &options(Backend::Shm), |mut comm| {
            for len in [len, 1000] {
                let message = Vec::from_iter((0..len).map(|index| (index % 251) as u8));
                let (call, mut output) =
                    (Call::of(Collective::Broadcast, len as u64), vec![0; len]);
                comm.run(&call, Buffers::new(&message, &mut output))
                    .unwrap();
                assert!(output == message, "{len} bytes");
            }
        });
    }
}

#[test]
fn ranks_may_mix_placements_in_a_large_reduction() {
    const COUNT: u64 = 300_007;
    let ring = Call::of(Collective::Allreduce, COUNT).algorithm(Choice::named("allreduce/ring"));
    for backend in HOST_BACKENDS {
        job(4, &options(backend), |mut comm| {
            let me = u64::from(comm.rank().0);
            for round in 0..4 {
                let input = Vec::from_iter((0..COUNT).map(|index| (index + round) << me));
                let mut output = input.clone();
                let buffers = match (me + round) % 2 {
                    0 => Buffers::in_place(&mut output),
                    _ => Buffers::new(&input, &mut output),
                };
                comm.run(&ring, buffers).unwrap();
                assert!(
                    output
                        .into_iter()
                        .eq((0..COUNT).map(|index| (index + round) * 15))
                );
            }
        });
    }
}

#[test]
fn a_sender_that_runs_far_ahead_overwrites_nothing() {
    job(2, &options(Backend::Shm), |mut comm| {
        let call = Call::of(Collective::Broadcast, 1).root(Rank(1));
        for number in 0..20_000 {
            let mut data = [number * comm.rank().0];
            comm.run(&call, Buffers::in_place(&mut data)).unwrap();
            assert_eq!(data, [number]);
        }
    });
}

#[test]
fn an_alltoallv_needs_only_the_ranks_own_counts() {
    let outputs = job(3, &options(Backend::Shm), |mut comm| {
        let (rank, me) = (comm.rank(), u64::from(comm.rank().0));
        let counts = Counts::OwnPairs {
            rank,
            sends: [0, 1, 2].into(),
            receives: [me; 3].into(),
        };
        let input = [1, 2, 3].map(|element| 10 * me + element);
        let mut output = vec![0; 3 * rank.index()];
        let call = Call::new(Collective::Alltoallv, counts);
        comm.run(&call, Buffers::new(&input, &mut output)).unwrap();
        output
    });
    assert_eq!(outputs, [&[][..], &[1, 11, 21], &[2, 3, 12, 13, 22, 23]]);
}

#[test]
fn an_average_in_place_divides_only_the_ranks_own_part() {
    let parts = job(2, &options(Backend::Shm), |mut comm| {
        let mut data = [-7, 9].map(|value| value * comm.rank().0 as i32);
        let call = Call::of(Collective::ReduceScatter, 1).op(ReduceOp::Avg);
        comm.run(&call, Buffers::in_place(&mut data)).unwrap();
        data[comm.rank().index()]
    });
    assert_eq!(parts, [-3, 4]);
}

#[test]
fn a_split_groups_by_colour_and_orders_by_key() {
    for backend in HOST_BACKENDS {
        let seen = job(5, &options(backend), |mut comm| {
            let me = comm.rank().0;
            let color = (me < 4).then_some(u32::MAX - me % 2);
            let mut child = comm.split(color, -(me as i32)).unwrap()?;
            drop(comm);
            Some((
                child.rank().0,
                child.members()[0].0,
                sum(&mut child, me).unwrap(),
            ))
        });
        let expected = [(1, 2, 2), (1, 3, 4), (0, 2, 2), (0, 3, 4)].map(Some);
        assert_eq!(seen, [&expected[..], &[None]].concat());
    }
}
