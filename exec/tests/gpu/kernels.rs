//! The kernels give the bits that the CPU gives.

use quadrille_exec::{Backend, Buffers, Call, Communicator, DataType, DeviceMemory, ReduceOp};

use crate::job::{self, allreduce, options, threads};

/// Past two blocks of packs for the widest type, and not a multiple of anything.
const COUNT: usize = 1031;

/// Zeros, infinities, NaNs, subnormals and the integers' extremes, in every pairing between ranks 0
/// and 1, then random bits.
fn operands(data_type: DataType, rank: usize) -> Vec<u8> {
    let (width, sign) = (data_type.bytes(), 1_u64 << (data_type.bytes() * 8 - 1));
    let infinity = match data_type {
        DataType::F16 => 0x7c00,
        DataType::Bf16 => 0x7f80,
        DataType::F32 => 0x7f80_0000,
        DataType::F64 => 0x7ff0 << 48,
        _ => sign >> 1,
    };
    let awkward = [
        0,
        1,
        3,
        infinity - 1,
        infinity,
        infinity + 1,
        sign - 1,
        infinity >> 1,
    ];
    let element = |index: usize| {
        let pick = if rank == 0 { index % 16 } else { index / 16 };
        let random = (0..3).fold((index * 16 + rank) as u64, |x, _| {
            (x ^ x >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        });
        let bits = if index < 256 && rank < 2 {
            awkward[pick % 8] | (sign * (pick / 8) as u64)
        } else {
            random
        };
        bits.to_le_bytes().into_iter().take(width)
    };
    (0..COUNT).flat_map(element).collect()
}

/// Runs `call` with the input and output shifted by so many elements, and checks that nothing
/// round the output changes.
fn on_gpu(
    comm: &mut Communicator,
    call: &Call,
    data_type: DataType,
    input: &[u8],
    shifts: [usize; 2],
) -> Vec<u8> {
    let [from, into] = shifts.map(|shift| 16 + shift * data_type.bytes());
    let padded = |offset| [&vec![0xa5; offset][..], input, &[0xa5; 32]].concat();
    let [source, target] = [from, into].map(|offset| {
        let mut memory =
            DeviceMemory::new(comm.device().unwrap(), offset + input.len() + 32).unwrap();
        memory.upload(&padded(offset)).unwrap();
        memory
    });
    let spans = [source.address() + from, target.address() + into].map(|at| (at, input.len()));
    // SAFETY: both spans are inside buffers that outlive the call.
    comm.run(call, unsafe {
        Buffers::from_raw(data_type, Some(spans[0]), spans[1], Some(0))
    })
    .unwrap();
    let mut bytes = padded(into);
    target.download(&mut bytes).unwrap();
    let output = bytes.drain(into..into + input.len()).collect();
    assert!(bytes.iter().all(|&byte| byte == 0xa5));
    output
}

fn compare_with_cpu(algorithm: &str, ranks: usize, shifts: &[[usize; 2]]) {
    let cases = || {
        let of_type = |&data_type| ReduceOp::ALL.iter().map(move |&op| (data_type, op));
        DataType::ALL.iter().flat_map(of_type)
    };
    let call = |op| allreduce(algorithm, COUNT as u64).op(op);
    let expected = threads(&options(Backend::Threads), ranks, |mut comm| {
        let result = |(data_type, op)| {
            let mut data = operands(data_type, comm.rank().index());
            comm.run(&call(op), Buffers::bytes(data_type, None, &mut data))
                .unwrap();
            data
        };
        cases().map(result).collect::<Vec<_>>()
    });
    job::on_both(ranks, |mut comm| {
        for ((data_type, op), expected) in cases().zip(&expected[0]) {
            let input = operands(data_type, comm.rank().index());
            for &shifts in shifts {
                let output = on_gpu(&mut comm, &call(op), data_type, &input, shifts);
                let first = output
                    .iter()
                    .zip(expected)
                    .position(|(ours, theirs)| ours != theirs);
                assert_eq!(first, None, "{data_type} {op} shifted by {shifts:?}");
            }
        }
    });
}

#[test]
fn at_every_alignment_and_with_operands_either_way_round() {
    compare_with_cpu("recursive_doubling", 2, &[[0, 0], [1, 1], [3, 3], [0, 1]]);
}

#[test]
fn when_more_sources_are_fused_than_one_kernel_takes() {
    compare_with_cpu("direct", 10, &[[0, 0]]);
}
