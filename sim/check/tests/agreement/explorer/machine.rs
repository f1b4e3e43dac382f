//! What the explorer runs: lanes of instructions on one row of cells.

use std::ops::Range;

use quadrille_schedule::{Collective, Length, Placement, Side};

use super::calls::Part;
use super::{Contract, Kinds};

/// A run of cells. All ranks' buffers lie in one row.
pub type Cells = Range<usize>;

/// All ranks' work in one call.
#[derive(Clone, Debug)]
pub struct Machine {
    /// What it must compute.
    pub contract: Contract,
    /// Each rank's input.
    pub inputs: Vec<Cells>,
    /// Each rank's output, which in place overlaps its input.
    pub outputs: Vec<Cells>,
    /// Whether operands may come in any order.
    pub commutative: bool,
    /// Faults that show without a run.
    pub malformed: Kinds,
    /// Whether the members of some call differ in placement, so that it never ends.
    pub mixes_placements: bool,
    pub(super) lanes: Vec<Lane>,
    /// The inputs that callers expect back unchanged.
    pub(super) frozen: Vec<Cells>,
    pub(super) averages: bool,
    /// For each cell, the length of its block and its index there, if that has been noted.
    pub(super) places: Vec<Option<(Length, usize)>>,
}

#[derive(Clone, Debug)]
pub(super) struct Lane {
    pub rank: usize,
    /// The lanes that run beside this one on the same buffers, itself included.
    pub team: Range<usize>,
    pub code: Vec<Instruction>,
}

/// One instruction of one lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct At {
    pub lane: usize,
    pub index: usize,
}

/// A first-in, first-out connection between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    pub comm_id: usize,
    pub from: usize,
    pub to: usize,
}

/// `Send`, `Recv` and `Collective` post a request, which holds its cells until a `Wait` names it.
#[derive(Clone, Debug)]
pub enum Instruction {
    /// Waits until all of these have been performed.
    After(Vec<At>),
    /// Waits for ever.
    Never,
    /// Waits until `queue` holds fewer than `depth` messages.
    Room { queue: Queue, depth: usize },
    /// Unless it is sure to be `buffered`, a send may last until its receive is posted.
    Send {
        queue: Queue,
        data: Cells,
        buffered: bool,
    },
    /// The message takes the given side of the operator, against the cells `with`.
    Recv {
        queue: Queue,
        into: Cells,
        with: Option<(Cells, Side)>,
    },
    /// A part in a call, split or creation.
    Collective(Box<Part>),
    /// Waits for the requests at these indices of the lane.
    Wait(Range<usize>),
    /// `into = from`.
    Copy { from: Cells, into: Cells },
    /// `into = left op right`.
    Reduce {
        left: Cells,
        right: Cells,
        into: Cells,
    },
    /// `data = data / by`.
    Divide { data: Cells, by: usize },
    /// Each cell must hold the same element of each of these ranks' inputs, once.
    Expect {
        data: Cells,
        contributors: Vec<usize>,
    },
}

impl Machine {
    /// The callers' buffers, each rank's in its own placement, and no lanes yet.
    pub fn new(contract: Contract, placements: &[Placement]) -> Self {
        let mut machine = Self {
            contract,
            inputs: Vec::new(),
            outputs: Vec::new(),
            commutative: false,
            malformed: Kinds::new(),
            mixes_placements: false,
            lanes: Vec::new(),
            frozen: Vec::new(),
            averages: false,
            places: Vec::new(),
        };
        for (rank, &placement) in placements.iter().enumerate() {
            machine.add_buffers(rank, placement);
        }
        machine
    }

    fn add_buffers(&mut self, rank: usize, placement: Placement) {
        let ins = self.contract.input_parts(rank);
        let outs = self.contract.output_parts(rank);
        let mut input = self.allocate(ins.iter().sum());
        let mut output = self.allocate(outs.iter().sum());
        let own_part = |whole: &Cells, parts: &[usize]| {
            let start = whole.start + parts[..rank].iter().sum::<usize>();
            start..start + parts[rank]
        };
        if placement == Placement::OutOfPlace || ins.is_empty() || outs.is_empty() {
            self.frozen.push(input.clone());
        } else if ins.len() == outs.len() {
            input = output.clone();
        } else if ins.len() < outs.len() {
            input = own_part(&output, &outs);
        } else {
            output = own_part(&input, &ins);
            if self.contract.collective.even() == Collective::Scatter {
                self.frozen
                    .extend([input.start..output.start, output.end..input.end]);
            }
        }
        self.inputs.push(input);
        self.outputs.push(output);
    }

    /// New, undefined cells.
    pub fn allocate(&mut self, len: usize) -> Cells {
        let start = self.places.len();
        self.places.resize(start + len, None);
        start..start + len
    }

    /// The number that the next lane will get.
    pub fn lane_count(&self) -> usize {
        self.lanes.len()
    }

    /// Adds lanes that run side by side on `rank`. Each must start with an [`Instruction::After`],
    /// which stands for entering the call.
    pub fn add_lanes(&mut self, rank: usize, codes: Vec<Vec<Instruction>>) {
        let team = self.lanes.len()..self.lanes.len() + codes.len();
        let lane = |code| Lane {
            rank,
            team: team.clone(),
            code,
        };
        self.lanes.extend(codes.into_iter().map(lane));
    }

    pub(super) fn instruction(&self, at: At) -> &Instruction {
        &self.lanes[at.lane].code[at.index]
    }
}

/// The cells that an instruction uses.
#[derive(Default)]
pub(super) struct Footprint {
    pub reads: [Cells; 2],
    pub writes: Cells,
}

impl Footprint {
    pub fn conflicts_with(&self, other: &Self) -> bool {
        let disturbs = |a: &Self, b: &Self| b.reads.iter().any(|read| overlap(read, &a.writes));
        overlap(&self.writes, &other.writes) || disturbs(self, other) || disturbs(other, self)
    }

    pub fn is_empty(&self) -> bool {
        self.writes.is_empty() && self.reads.iter().all(Cells::is_empty)
    }
}

impl Instruction {
    pub(super) fn footprint(&self) -> Footprint {
        let none = &(0..0);
        let (first, second, writes) = match self {
            Self::Send { data, .. } | Self::Expect { data, .. } => (data, none, none),
            Self::Recv { into, with, .. } => {
                (with.as_ref().map_or(none, |with| &with.0), none, into)
            }
            Self::Collective(part) => (&part.input, none, &part.workspace),
            Self::Copy { from, into } => (from, none, into),
            Self::Reduce { left, right, into } => (left, right, into),
            Self::Divide { data, .. } => (data, none, data),
            _ => (none, none, none),
        };
        Footprint {
            reads: [first.clone(), second.clone()],
            writes: writes.clone(),
        }
    }
}

pub(super) fn overlap(a: &Cells, b: &Cells) -> bool {
    a.start.max(b.start) < a.end.min(b.end)
}
