//! Follows single elements through all ranks' plans, one round of messages at a time.

use std::collections::{BTreeMap, HashMap, VecDeque};

use quadrille_schedule::{Memory, Plan, Region, Step, TransferKind};

/// A place in one of a rank's buffers.
pub type ElementAddress = u64;

pub fn address(memory: Memory, offset: u64) -> ElementAddress {
    ((memory as u64) << 62) + offset
}

/// What an element that is followed has become.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowedElement {
    /// Which of them it is.
    pub chunk: u32,
    /// How many inputs are in it.
    pub count: u32,
    /// Whose they are, as a bit for each rank modulo 64.
    pub ranks: u64,
}

/// The followed elements of a run of memory, by their offsets in it.
type Payload = Vec<(u64, FollowedElement)>;

/// A plan in less memory.
#[derive(Clone, Copy)]
enum FollowedOp {
    Send {
        peer: u32,
        from: ElementAddress,
        len: u64,
    },
    /// Reduces the message with what is at `with`, unless that is [`NOWHERE`].
    Recv {
        peer: u32,
        into: ElementAddress,
        with: ElementAddress,
        len: u64,
    },
    /// A copy, or likewise a reduction.
    Local {
        from: ElementAddress,
        into: ElementAddress,
        with: ElementAddress,
        len: u64,
    },
    EndOfRound,
}

const NOWHERE: ElementAddress = u64::MAX;

pub struct FollowedRank {
    ops: Vec<FollowedOp>,
    next: usize,
    /// Whether the current round's sends have left.
    has_sent: bool,
    pub memory: BTreeMap<ElementAddress, FollowedElement>,
}

/// A chunk's way from one rank to another.
pub struct ChunkMove {
    pub from: u32,
    pub to: u32,
    pub chunk: u32,
}

pub struct ElementFlow {
    pub ranks: Vec<FollowedRank>,
    queues: HashMap<(u32, u32), VecDeque<Payload>>,
}

impl FollowedRank {
    pub fn new(plan: &Plan) -> Self {
        let at = |region: Region| address(region.memory, region.start as u64);
        let local = |from, with, into: Region| FollowedOp::Local {
            from: at(from),
            into: at(into),
            with,
            len: into.len as u64,
        };
        let mut ops = Vec::new();
        for step in &plan.steps {
            match step {
                &Step::Copy { from, into } => ops.push(local(from, NOWHERE, into)),
                &Step::Reduce { left, right, into } => ops.push(local(left, at(right), into)),
                Step::Round { transfers, .. } => {
                    ops.extend(transfers.iter().map(|transfer| {
                        let peer = transfer.peer.0;
                        let receive = |into: Region, with| FollowedOp::Recv {
                            peer,
                            into: at(into),
                            with,
                            len: into.len as u64,
                        };
                        match transfer.kind {
                            TransferKind::Send(data) => FollowedOp::Send {
                                peer,
                                from: at(data),
                                len: data.len as u64,
                            },
                            TransferKind::Recv(into) => receive(into, NOWHERE),
                            TransferKind::RecvReduce { into, with, .. } => receive(into, at(with)),
                        }
                    }));
                    ops.push(FollowedOp::EndOfRound);
                }
            }
        }
        ops.shrink_to_fit();
        Self {
            ops,
            next: 0,
            has_sent: false,
            memory: BTreeMap::new(),
        }
    }

    /// The fewest elements that it moves at once.
    pub fn finest(&self) -> Option<u64> {
        let lengths = self.ops.iter().map(|op| match *op {
            FollowedOp::Send { len, .. }
            | FollowedOp::Recv { len, .. }
            | FollowedOp::Local { len, .. } => len,
            FollowedOp::EndOfRound => 0,
        });
        lengths.filter(|&len| len > 0).min()
    }

    fn read(&self, from: ElementAddress, len: u64) -> Payload {
        let held = self.memory.range(from..from + len);
        held.map(|(at, &value)| (at - from, value)).collect()
    }

    /// A reduction of unlike elements gives one that is not followed.
    fn write(
        &mut self,
        mut payload: Payload,
        with: ElementAddress,
        into: ElementAddress,
        len: u64,
    ) {
        payload.retain_mut(|(offset, value)| {
            if with == NOWHERE {
                return true;
            }
            let other = self.memory.get(&(with + *offset));
            let other = other.filter(|other| other.chunk == value.chunk);
            other
                .inspect(|other| {
                    value.count = value.count.saturating_add(other.count);
                    value.ranks |= other.ranks;
                })
                .is_some()
        });
        for (offset, _) in self.read(into, len) {
            self.memory.remove(&(into + offset));
        }
        self.memory.extend(
            payload
                .into_iter()
                .map(|(offset, value)| (into + offset, value)),
        );
    }

    fn work_locally(&mut self) {
        while let Some(&FollowedOp::Local {
            from,
            into,
            with,
            len,
        }) = self.ops.get(self.next)
        {
            self.write(self.read(from, len), with, into, len);
            self.next += 1;
        }
    }
}

impl ElementFlow {
    pub fn new(ranks: Vec<FollowedRank>) -> Self {
        let queues = HashMap::new();
        Self { ranks, queues }
    }

    /// Lets each rank send its next round, and take what has come. `None` once nothing can move.
    pub fn step(&mut self) -> Option<Vec<ChunkMove>> {
        let (mut moves, mut has_moved) = (Vec::new(), false);
        for (follower, rank) in self.ranks.iter_mut().zip(0..) {
            if follower.has_sent || follower.next == follower.ops.len() {
                continue;
            }
            follower.work_locally();
            for op in &follower.ops[follower.next..] {
                match *op {
                    FollowedOp::Send { peer, from, len } => {
                        let queue = self.queues.entry((rank, peer)).or_default();
                        queue.push_back(follower.read(from, len));
                    }
                    FollowedOp::EndOfRound => break,
                    _ => {}
                }
            }
            (follower.has_sent, has_moved) = (true, true);
        }
        for (follower, to) in self.ranks.iter_mut().zip(0..) {
            while let Some(&op) = follower
                .ops
                .get(follower.next)
                .filter(|_| follower.has_sent)
            {
                if let FollowedOp::Recv {
                    peer: from,
                    into,
                    with,
                    len,
                } = op
                {
                    let Some(payload) = self
                        .queues
                        .get_mut(&(from, to))
                        .and_then(VecDeque::pop_front)
                    else {
                        break;
                    };
                    moves.extend(
                        payload
                            .iter()
                            .map(|&(_, FollowedElement { chunk, .. })| ChunkMove {
                                from,
                                to,
                                chunk,
                            }),
                    );
                    follower.write(payload, with, into, len);
                }
                (follower.next, has_moved) = (follower.next + 1, true);
                if matches!(op, FollowedOp::EndOfRound) {
                    follower.has_sent = false;
                    follower.work_locally();
                }
            }
        }
        has_moved.then_some(moves)
    }
}
