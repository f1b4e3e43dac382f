//! A schedule in a form that is easy to make up and to damage.

use std::collections::HashMap;
use std::fmt;
use std::sync::LazyLock;

use quadrille_schedule::{
    Arguments, Buffer, BuildError, Case, Collective, Comm, Draft, Layout, Position, Rank,
    RankBuilder, Side, Slice, Spec, Stop, build,
};

#[derive(Clone)]
pub struct Script {
    pub spec: Spec,
    pub case: Case,
    pub ranks: Vec<RankScript>,
}

#[derive(Clone, Default)]
pub struct RankScript {
    pub scratch: Vec<Scratch>,
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug)]
pub enum Scratch {
    /// A part for each of these count numbers.
    Parts(Vec<i64>),
    Like(Slice),
    Elements(u32),
}

/// Names a request or a group. Ranks use one name for what they do together.
pub type Name = usize;

pub const WORLD: Name = usize::MAX;

#[derive(Clone, Debug)]
pub enum Step {
    Post {
        name: Name,
        group: Name,
        request: Request,
        blocks: bool,
    },
    Wait(Vec<Name>),
    Copy {
        from: Slice,
        into: Slice,
    },
    Reduce {
        left: Slice,
        right: Slice,
        into: Slice,
    },
    Expect {
        data: Slice,
        contributors: Vec<i64>,
    },
    Group {
        name: Name,
        parent: Name,
        creation: Creation,
    },
}

#[derive(Clone, Debug)]
pub enum Request {
    Send {
        data: Slice,
        peer: i64,
    },
    Recv {
        into: Slice,
        with: Option<(Slice, Side)>,
        peer: i64,
    },
    Call(Arguments),
}

#[derive(Clone, Debug)]
pub enum Creation {
    Split { color: Option<i128>, key: i128 },
    Light(Vec<i64>),
    Created { members: Vec<i64>, lazy: bool },
}

/// A slice of the buffer with this index, on any rank.
pub fn slice(buffer: usize, start: Position, end: Position) -> Slice {
    // Slices have no constructor, so they are cut from buffers that are larger than any in use.
    static BUFFERS: LazyLock<Vec<Slice>> = LazyLock::new(|| {
        let case = |ranks| Case::new(Collective::Allgather, Layout::single_node(ranks).unwrap());
        let allocate = |rank: &mut RankBuilder<'_>| {
            (0..4096).try_for_each(|_| rank.scratch_like(&[]).map(drop))
        };
        let schedule = build(Spec::new("buffers"), &case(1), allocate)
            .unwrap()
            .without_calls()
            .unwrap();
        let shape = case(4096).shape(Rank(0), Buffer::OUTPUT);
        schedule.programs()[0]
            .buffers()
            .map(|buffer| shape.whole(buffer))
            .collect()
    });
    BUFFERS[buffer].between(start, end)
}

impl Script {
    pub fn draft(&self) -> Result<Draft, BuildError> {
        build(self.spec.clone(), &self.case, |rank| {
            self.ranks[rank.rank().index()].perform(rank)
        })
    }

    /// Whether two steps of a rank touch the same memory, and one writes it. Tokens count as one cell.
    pub fn conflict(&self, rank: usize, a: &Step, b: &Step) -> bool {
        let overlap = |a: Slice, b: Slice| {
            let [a, b] = [a, b].map(|slice| self.case.locate(Rank(rank as u32), slice));
            a.buffer() == b.buffer() && (a == b || a.start().max(b.start()) < a.end().min(b.end()))
        };
        let (mut a, mut b) = (a.clone(), b.clone());
        let theirs = b.slices();
        let clashes = |(own, writes): (&mut Slice, bool)| {
            theirs
                .iter()
                .any(|other| (writes || other.1) && overlap(*own, *other.0))
        };
        a.slices().into_iter().any(clashes)
    }
}

impl RankScript {
    fn perform(&self, rank: &mut RankBuilder<'_>) -> Result<(), Stop> {
        for scratch in &self.scratch {
            match scratch {
                Scratch::Parts(parts) => rank.scratch_for(&parts.iter().copied().collect())?,
                Scratch::Like(model) => rank.scratch_like(&[*model])?,
                Scratch::Elements(len) => rank.scratch_elements((*len).into())?,
            };
        }
        let (mut groups, mut requests) = (HashMap::from([(WORLD, Comm::WORLD)]), HashMap::new());
        for step in &self.steps {
            let comm = |name: Name| groups.get(&name).copied().unwrap_or(Comm::NULL);
            match step.clone() {
                Step::Post {
                    name,
                    group,
                    request,
                    blocks,
                } => {
                    let posted = match request {
                        Request::Send { data, peer } => rank.isend(comm(group), data, peer),
                        Request::Recv { into, with, peer } => match with {
                            None => rank.irecv(comm(group), into, peer),
                            Some((with, side)) => {
                                rank.ireduce_from(comm(group), into, with, peer, side)
                            }
                        },
                        Request::Call(arguments) => rank.icall(comm(group), arguments),
                    }?;
                    requests.entry(name).or_insert_with(Vec::new).push(posted);
                    rank.wait(blocks.then_some(posted))?;
                }
                Step::Wait(names) => {
                    let named = names.iter().filter_map(|name| requests.get(name));
                    rank.wait(named.flatten().copied())?
                }
                Step::Copy { from, into } => rank.copy(from, into)?,
                Step::Reduce { left, right, into } => rank.reduce(left, right, into)?,
                Step::Expect { data, contributors } => {
                    rank.expect(data, contributors.into_iter().collect())?
                }
                Step::Group {
                    name,
                    parent,
                    creation,
                } => {
                    let made = match creation {
                        Creation::Split { color, key } => rank.split(comm(parent), color, key),
                        Creation::Light(members) => {
                            rank.subgroup(comm(parent), &members.into_iter().collect())
                        }
                        Creation::Created { members, lazy } => {
                            rank.create_group(comm(parent), &members.into_iter().collect(), lazy)
                        }
                    }?;
                    groups.insert(name, made);
                }
            }
        }
        Ok(())
    }
}

impl Step {
    pub fn request(&self) -> Option<&Request> {
        match self {
            Self::Post { request, .. } => Some(request),
            _ => None,
        }
    }

    /// Each slice, and whether it is written.
    pub fn slices(&mut self) -> Vec<(&mut Slice, bool)> {
        match self {
            Self::Post { request, .. } => match request {
                Request::Send { data, .. } => vec![(data, false)],
                Request::Recv { into, with, .. } => {
                    let read = with.iter_mut().map(|with| (&mut with.0, false));
                    read.chain([(into, true)]).collect()
                }
                Request::Call(call) => {
                    let clobbers = call.collective == Collective::ReduceScatter;
                    let input = call.input.iter_mut().map(|input| (input, clobbers));
                    let output = call.output.iter_mut().map(|output| (output, true));
                    input.chain(output).collect()
                }
            },
            Self::Expect { data, .. } => vec![(data, false)],
            Self::Copy { from, into } => vec![(from, false), (into, true)],
            Self::Reduce { left, right, into } => vec![(left, false), (right, false), (into, true)],
            Self::Wait(_) | Self::Group { .. } => Vec::new(),
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (case, spec) = (&self.case, &self.spec);
        write!(f, "{}: {} {}, ", spec.name, case.collective, case.placement)?;
        writeln!(f, "root {}, {:?}", case.root, case.lengths)?;
        writeln!(f, "commutative: {}, {:?}", spec.commutative, spec.allows)?;
        let place = |Position { block, fraction }| {
            format!(
                "{block}+{}/{}",
                fraction.numerator(),
                fraction.denominator()
            )
        };
        for (number, rank) in self.ranks.iter().enumerate() {
            writeln!(f, "rank {number}")?;
            for step in &rank.steps {
                let mut text = format!("{step:?}").replace(&WORLD.to_string(), "world");
                for (slice, _) in step.clone().slices() {
                    let (start, end) = (place(slice.start()), place(slice.end()));
                    let short = format!("b{}[{start}..{end}]", slice.buffer().index());
                    text = text.replace(&format!("{slice:?}"), &short.replace("+0/1", ""));
                }
                writeln!(f, "  {text}")?;
            }
        }
        Ok(())
    }
}
