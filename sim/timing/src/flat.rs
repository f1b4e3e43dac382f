//! A schedule in the form that the engine steps through: one flat list of small instructions.

use std::ops::Range;

use quadrille_schedule::{
    Action, Collective, CommId, InstanceId, Link, OpRef, Rank, Schedule, Shape, Slice, SliceId,
    SpanId,
};
use rustc_hash::FxHashMap;

/// One distinct schedule, whatever its size and whichever ranks run it.
pub(crate) struct FlatSchedule {
    pub schedule: Schedule,
    /// One for each operation, rank after rank.
    pub instructions: Vec<Instruction>,
    /// Where each rank's begin.
    starts: Vec<u32>,
    /// The sender and receiver of each message queue.
    pub connections: Vec<(Rank, Rank)>,
    /// The distinct lengths of data. The first is [`TOKEN`]'s.
    pub shapes: Vec<Shape>,
    pub calls: Vec<CallSite>,
    /// For each callee, the flat schedules of its alternatives.
    pub alternatives: Vec<Vec<u32>>,
}

/// The shape of a message that carries no data and must be delivered all the same.
pub(crate) const TOKEN: u32 = 0;

/// Other instructions are named by their places in the flat schedule.
#[derive(Clone, Copy)]
pub(crate) enum Instruction {
    Send {
        connection: u32,
        shape: u32,
        receive: u32,
    },
    Receive {
        shape: u32,
        send: u32,
        reduces: bool,
    },
    Wait {
        first: u32,
        count: u32,
    },
    Work {
        shape: u32,
        reduces: bool,
    },
    Call {
        site: u32,
        member: u32,
    },
    /// Waits until that instruction is done, whichever lane or rank has it.
    After(u32),
    Nothing,
    Never,
}

/// A meeting at which a sub-collective runs.
pub(crate) struct CallSite {
    pub meeting: InstanceId,
    pub callee: usize,
    /// The shapes that are as long as the callee's counts.
    pub counts: Vec<u32>,
}

impl FlatSchedule {
    /// Adds `schedule` and its sub-collectives to `flats`, and returns its place, the last.
    pub fn compile(schedule: &Schedule, flats: &mut Vec<Self>) -> u32 {
        let alternatives = schedule.callees().iter().map(|callee| {
            let all = callee.alternatives.iter();
            all.map(|one| Self::compile(&one.schedule, flats)).collect()
        });
        let alternatives = alternatives.collect();
        let mut flattener = Flattener::new(schedule, alternatives);
        (0..schedule.case().ranks()).for_each(|rank| flattener.add_rank(Rank(rank)));
        flats.push(flattener.flat);
        flats.len() as u32 - 1
    }

    /// The instructions of each of a rank's lanes that has any.
    pub fn lanes(&self, rank: Rank) -> impl Iterator<Item = Range<u32>> {
        let (program, start) = (self.schedule.program(rank), self.starts[rank.index()]);
        (0..program.lane_count())
            .map(move |lane| program.lane(lane))
            .filter(|lane| !lane.is_empty())
            .map(move |lane| start + lane.start..start + lane.end)
    }

    /// The operation that an instruction was made from.
    pub fn source(&self, instruction: u32) -> OpRef {
        let rank = self.starts.partition_point(|&start| start <= instruction) - 1;
        OpRef {
            rank: Rank(rank as u32),
            index: instruction - self.starts[rank],
        }
    }

    /// An operation that was written at `span`.
    pub fn first_use(&self, span: SpanId) -> Option<OpRef> {
        let mut programs = self.schedule.programs().iter().zip((0..).map(Rank));
        programs.find_map(|(program, rank)| {
            let index = program.ops().iter().position(|op| op.span == span)? as u32;
            Some(OpRef { rank, index })
        })
    }
}

struct Flattener<'a> {
    schedule: &'a Schedule,
    flat: FlatSchedule,
    /// For each meeting, its place among the calls.
    sites: Vec<Option<u32>>,
    shape_numbers: FxHashMap<Shape, u32>,
    /// The numbers of the shapes of the present rank's buffers.
    buffers: Vec<u32>,
    /// For each slice, the shape of its buffer at its last use, and its own shape then.
    last_uses: Vec<Option<(u32, u32)>>,
    /// The present rank's connections.
    connections: FxHashMap<(CommId, Rank), u32>,
}

impl<'a> Flattener<'a> {
    fn new(schedule: &'a Schedule, alternatives: Vec<Vec<u32>>) -> Self {
        let starts = schedule.programs().iter().scan(0, |next, program| {
            Some(std::mem::replace(next, *next + program.ops().len() as u32))
        });
        let mut flattener = Self {
            schedule,
            flat: FlatSchedule {
                schedule: schedule.clone(),
                instructions: Vec::with_capacity(schedule.op_count()),
                starts: starts.collect(),
                connections: Vec::new(),
                shapes: vec![schedule.shape(Rank(0), Slice::EMPTY)],
                calls: Vec::new(),
                alternatives,
            },
            sites: Vec::new(),
            shape_numbers: FxHashMap::default(),
            buffers: Vec::new(),
            last_uses: vec![None; schedule.slices().len()],
            connections: FxHashMap::default(),
        };
        for meeting in 0..schedule.instances().len() as u32 {
            let site = flattener.add_call(InstanceId(meeting));
            flattener.sites.push(site);
        }
        flattener
    }

    fn add_call(&mut self, id: InstanceId) -> Option<u32> {
        let (schedule, meeting) = (self.schedule, &self.schedule.instances()[id.index()]);
        let &Link::Callee(callee) = schedule.link(id) else {
            return None;
        };
        let callee = callee as usize;
        let counts = (0..schedule.callees()[callee].case().count_total()).map(|count| {
            let (rank, slice) = schedule.count_slice(meeting, count)?;
            Some(self.number(schedule.shape(rank, slice)))
        });
        let site = CallSite {
            meeting: id,
            callee,
            counts: counts.collect::<Option<_>>()?,
        };
        self.flat.calls.push(site);
        Some(self.flat.calls.len() as u32 - 1)
    }

    fn add_rank(&mut self, rank: Rank) {
        let (schedule, program) = (self.schedule, self.schedule.program(rank));
        self.connections.clear();
        self.buffers.clear();
        for buffer in program.buffers() {
            let shape = self.number(schedule.buffer_shape(rank, buffer).into_owned());
            self.buffers.push(shape);
        }
        for (op, index) in program.ops().iter().zip(0..) {
            let instruction = self.instruction(OpRef { rank, index }, op.action);
            let instructions = &mut self.flat.instructions;
            instructions.push(instruction.unwrap_or(Instruction::Never));
        }
    }

    /// `None` if the operation can never end.
    fn instruction(&mut self, at: OpRef, action: Action) -> Option<Instruction> {
        let (schedule, start) = (self.schedule, self.flat.starts[at.rank.index()]);
        Some(match action {
            Action::Send {
                comm_id,
                peer,
                data,
            } => Instruction::Send {
                connection: self.connection(comm_id, at.rank, peer),
                shape: self.shape(data),
                receive: self.partner(at, peer)?,
            },
            Action::Recv {
                peer,
                into,
                incoming,
                ..
            } => Instruction::Receive {
                shape: self.shape(into),
                send: self.partner(at, peer)?,
                reduces: incoming.is_some(),
            },
            Action::Wait { first, count } => Instruction::Wait {
                first: start + first,
                count,
            },
            Action::Copy { from, into } => {
                let memory = |id| schedule.case().locate(at.rank, schedule.slice(id));
                match memory(from) == memory(into) {
                    true => Instruction::Nothing,
                    false => self.work(into, false),
                }
            }
            Action::Reduce { into, .. } => self.work(into, true),
            Action::Collective(join) => {
                let (meeting, member) = schedule.instance_of(at.rank, join);
                // Communicators are made once, not in every call.
                self.sites[meeting.index()].map_or(Instruction::Nothing, |site| Instruction::Call {
                    site,
                    member,
                })
            }
            Action::After(awaited) => Instruction::After(start + awaited?),
            Action::AwaitRoom { .. } if schedule.matching().has_room(at) => Instruction::Nothing,
            Action::AwaitRoom { peer, .. } => Instruction::After(self.partner(at, peer)?),
            Action::Expect(_) => Instruction::Nothing,
            Action::Reject => return None,
        })
    }

    fn work(&mut self, into: SliceId, reduces: bool) -> Instruction {
        let shape = self.shape(into);
        Instruction::Work { shape, reduces }
    }

    fn partner(&self, at: OpRef, peer: Rank) -> Option<u32> {
        Some(self.flat.starts[peer.index()] + self.schedule.matching().partner(at)?)
    }

    fn connection(&mut self, comm_id: CommId, from: Rank, to: Rank) -> u32 {
        *self.connections.entry((comm_id, to)).or_insert_with(|| {
            self.flat.connections.push((from, to));
            self.flat.connections.len() as u32 - 1
        })
    }

    fn shape(&mut self, id: SliceId) -> u32 {
        if id == SliceId::EMPTY || self.schedule.case().collective == Collective::Barrier {
            return TOKEN;
        }
        let slice = self.schedule.slice(id);
        let whole = self.buffers[slice.buffer().index()];
        match self.last_uses[id.index()] {
            Some((buffer, shape)) if buffer == whole => shape,
            _ => {
                let shape = self.number(self.flat.shapes[whole as usize].of(slice));
                self.last_uses[id.index()] = Some((whole, shape));
                shape
            }
        }
    }

    fn number(&mut self, shape: Shape) -> u32 {
        *self.shape_numbers.entry(shape).or_insert_with_key(|shape| {
            self.flat.shapes.push(shape.clone());
            self.flat.shapes.len() as u32 - 1
        })
    }
}
