//! Random training loops on a mesh, and faults to put in them.

use rand::prelude::*;

use crate::run::{Job, Op, RankCall};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    None,
    /// The rank stops outside any call.
    Stall,
    /// It does, and leaves no dump.
    Death,
    Size,
    DataType,
    Operation,
    Root,
    Skip,
    Repeat,
    Swap,
    /// A call never finishes, though no rank is wrong.
    Network,
}

impl Fault {
    pub const ALL: [Self; 11] = [
        Self::None,
        Self::Stall,
        Self::Death,
        Self::Size,
        Self::DataType,
        Self::Operation,
        Self::Root,
        Self::Skip,
        Self::Repeat,
        Self::Swap,
        Self::Network,
    ];

    /// Puts the fault at a call of a program, if it can be there.
    pub fn inject(self, program: &mut Vec<RankCall>, at: usize) -> Option<()> {
        let call = program[at];
        match (self, call.op) {
            (Self::None | Self::Network, _) => {}
            (Self::Stall | Self::Death, _) => program.truncate(at),
            (Self::Size | Self::DataType, Op::Barrier) => return None,
            (Self::Size, _) => program[at].count += 8,
            (Self::DataType, _) => program[at].is_half ^= true,
            (Self::Operation, Op::Send(_) | Op::Recv(_)) => return None,
            (Self::Operation, Op::AllReduce) => {
                program[at] = RankCall {
                    op: Op::AllGather,
                    line: 99,
                    ..call
                }
            }
            (Self::Operation, _) => {
                program[at] = RankCall {
                    op: Op::AllReduce,
                    line: 99,
                    ..call
                }
            }
            (Self::Root, Op::Broadcast(root)) => program[at].op = Op::Broadcast(root ^ 1),
            (Self::Root, _) => return None,
            (Self::Skip, _) => _ = program.remove(at),
            (Self::Repeat, _) => program.insert(at, call),
            (Self::Swap, _) => program.swap(at, at + 1),
        }
        Some(())
    }
}

/// Steps in a job, between a first and a last barrier.
pub const STEPS: usize = 7;

/// How each step passes a message down each column, if it does.
#[derive(Clone, Copy, PartialEq)]
pub enum Messages {
    None,
    InColumns,
    /// On the default group, which also has a collective in each step.
    InWorld,
}

/// Rows and columns are groups.
pub fn random_job(rng: &mut impl Rng, route: Messages) -> Job {
    let (rows, columns) = *[
        (1, 2),
        (1, 3),
        (1, 5),
        (2, 2),
        (2, 3),
        (3, 2),
        (2, 4),
        (4, 3),
    ]
    .choose(rng)
    .unwrap();
    let size = rows * columns;
    let mut groups = vec![Vec::from_iter(0..size)];
    groups.extend((0..rows).map(|row| Vec::from_iter(row * columns..(row + 1) * columns)));
    groups.extend((0..columns).map(|column| Vec::from_iter((column..size).step_by(columns))));
    let ops = [
        Op::AllReduce,
        Op::AllReduce,
        Op::AllGather,
        Op::ReduceScatter,
        Op::AllToAll,
        Op::Broadcast(0),
    ];
    let mut body = Vec::new();
    for line in 10..10 + rng.random_range(2..6) {
        let (op, count) = (*ops.choose(rng).unwrap(), 24 << rng.random_range(0..4));
        let call = RankCall {
            group: rng.random_range(0..if rows > 1 { 3 } else { 2 }),
            op,
            count,
            is_half: rng.random(),
            line,
        };
        body.extend(vec![call; *[1, 1, 1, 3].choose(rng).unwrap()]);
    }
    body.extend((route == Messages::InWorld).then_some(RankCall {
        group: 0,
        op: Op::AllReduce,
        count: 3,
        is_half: false,
        line: 30,
    }));
    let pass_at = rng.random_range(0..body.len());
    let program = |rank: usize| {
        let mine = [0, 1 + rank / columns, 1 + rows + rank % columns];
        let mut step: Vec<RankCall> = body
            .iter()
            .map(|call| RankCall {
                group: mine[call.group],
                ..*call
            })
            .collect();
        let messages = [
            (rank >= columns).then(|| (Op::Recv(rank - columns), 50)),
            (rank + columns < size).then_some((Op::Send(rank + columns), 51)),
        ];
        let messages = messages
            .into_iter()
            .flatten()
            .filter(|_| route != Messages::None);
        step.splice(
            pass_at..pass_at,
            messages.map(|(op, line)| RankCall {
                group: if route == Messages::InWorld {
                    0
                } else {
                    mine[2]
                },
                op,
                count: 40,
                is_half: false,
                line,
            }),
        );
        let barrier = |line| {
            vec![RankCall {
                group: 0,
                op: Op::Barrier,
                count: 1,
                is_half: false,
                line,
            }]
        };
        [barrier(5), step.repeat(STEPS), barrier(90)].concat()
    };
    Job {
        groups,
        programs: (0..size).map(program).collect(),
    }
}
