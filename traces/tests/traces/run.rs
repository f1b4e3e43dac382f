//! A job as each rank's list of calls, and a plain simulation of how far it gets.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Op {
    AllReduce,
    AllGather,
    ReduceScatter,
    AllToAll,
    /// From this member.
    Broadcast(usize),
    Barrier,
    /// To or from this global rank.
    Send(usize),
    Recv(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct RankCall {
    pub group: usize,
    pub op: Op,
    pub count: usize,
    pub is_half: bool,
    pub line: u32,
}

#[derive(Clone, Debug)]
pub struct Job {
    /// The first is the world.
    pub groups: Vec<Vec<usize>>,
    pub programs: Vec<Vec<RankCall>>,
}

/// A job that has ended, one way or another.
#[derive(Clone, Debug)]
pub struct Run {
    pub job: Job,
    /// How many calls each rank completed. If it has more, it is in the next.
    pub done: Vec<usize>,
}

impl RankCall {
    pub fn is_message(&self) -> bool {
        matches!(self.op, Op::Send(_) | Op::Recv(_))
    }

    /// Elements in and out.
    pub fn sizes(&self, members: usize) -> [usize; 2] {
        match self.op {
            Op::AllGather => [self.count, self.count * members],
            Op::ReduceScatter => [self.count * members, self.count],
            Op::Barrier => [1, 1],
            _ => [self.count; 2],
        }
    }
}

impl Job {
    /// Every call blocks until all who take part are in an equal one. `broken` is a rank and a call
    /// of it that the network never lets finish.
    pub fn run(self, broken: Option<(usize, usize)>) -> Run {
        let mut done = vec![0; self.programs.len()];
        loop {
            let current = |rank: usize| {
                self.programs[rank]
                    .get(done[rank])
                    .filter(|_| broken != Some((rank, done[rank])))
            };
            let ready = (0..done.len()).find_map(|rank| {
                let call = current(rank)?;
                let (ranks, answer) = match call.op {
                    Op::Send(peer) => (vec![rank, peer], Op::Recv(rank)),
                    Op::Recv(_) => return None,
                    op => (self.groups[call.group].clone(), op),
                };
                let answers = |other: &RankCall| {
                    *other
                        == RankCall {
                            op: answer,
                            line: other.line,
                            ..*call
                        }
                };
                ranks
                    .iter()
                    .all(|&other| other == rank || current(other).is_some_and(answers))
                    .then_some(ranks)
            });
            match ready {
                Some(ranks) => ranks.into_iter().for_each(|rank| done[rank] += 1),
                None => return Run { job: self, done },
            }
        }
    }
}

impl Run {
    pub fn ranks(&self) -> std::ops::Range<usize> {
        0..self.done.len()
    }

    pub fn hangs(&self) -> bool {
        self.ranks().any(|rank| self.open_call(rank).is_some())
    }

    pub fn open_call(&self, rank: usize) -> Option<&RankCall> {
        self.job.programs[rank].get(self.done[rank])
    }

    /// The calls that a rank has issued if its CPU is `lead` calls ahead of the one it is in.
    pub fn issued(&self, rank: usize, lead: usize) -> &[RankCall] {
        let program = &self.job.programs[rank];
        &program[..program.len().min(self.done[rank] + 1 + lead)]
    }

    pub fn place(&self, group: usize, rank: usize) -> usize {
        self.job.groups[group]
            .iter()
            .position(|&member| member == rank)
            .unwrap()
    }
}

/// How many of `calls` are collectives in `group`, and how many are messages.
pub fn counts(calls: &[RankCall], group: usize) -> [usize; 2] {
    [false, true].map(|is_message| {
        calls
            .iter()
            .filter(|call| call.group == group && call.is_message() == is_message)
            .count()
    })
}
