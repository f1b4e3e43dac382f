//! Puts real counts into one rank's share of a lowered schedule.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashMap;

use super::scratch::ScratchLayout;
use super::{
    CommunicatorSplit, Memory, Overlap, Plan, PlanError, Region, Step, Transfer, TransferKind,
    aliasing,
};
use crate::group::GroupOrigin;
use crate::{
    Action, Buffer, CollectiveInstance, CollectiveOp, Counts, Group, Lengths, Link, Placement,
    Rank, Schedule, ScheduledCall, Slice, SliceId,
};

/// What a schedule leaves open until a call is made.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Binding {
    /// The rank that makes the call.
    pub rank: Rank,
    /// The real counts.
    pub counts: Counts,
    /// The size of an element, by which sub-collectives are selected.
    pub element_bytes: usize,
    /// This rank's placement. It may differ from the schedule's and from other ranks'.
    pub placement: Placement,
}

/// The plan of one rank of a schedule that [`lower`](crate::lower) made.
pub fn plan(lowered: &Schedule, binding: &Binding) -> Result<Plan, PlanError> {
    let (case, rank) = (lowered.case(), binding.rank);
    check_fit(lowered, binding).map_err(PlanError::Unfit)?;
    let counts = |index| Some(binding.counts.get(index)? / u64::from(case.granule()));
    let addressable = |elements| size(elements, binding.element_bytes);
    let len = |buffer| addressable(case.shape(rank, buffer).elements(&counts));
    let input = Region::new(Memory::Input, 0, len(Buffer::INPUT)?);
    let output = Region::new(Memory::Output, 0, len(Buffer::OUTPUT)?);
    let overlap = match case.nesting(rank) {
        Some((_, at)) => Some(Overlap {
            outer: match at.buffer {
                Buffer::INPUT => Memory::Input,
                _ => Memory::Output,
            },
            inner_start: addressable(case.shape(rank, at.buffer).offset(at.start, &counts))?,
        }),
        None => None,
    };
    let mut planner = PlanBuilder {
        element_bytes: binding.element_bytes,
        steps: Vec::new(),
        splits: Vec::new(),
        scratch: ScratchLayout::new(binding.element_bytes),
    };
    let world: Vec<Rank> = (0..case.ranks()).map(Rank).collect();
    let view = CommView {
        communicator: 0,
        rank_there: world.iter().map(|rank| rank.0).collect(),
        is_whole: true,
    };
    planner.inline(&PlanFrame {
        schedule: lowered,
        rank,
        counts: &counts,
        input,
        output,
        world_ranks: &world,
        view,
    })?;
    let (mut steps, mut scratch) = (planner.steps, planner.scratch);
    if let Some(overlap) = overlap {
        let (from, to) = (case.placement, binding.placement);
        aliasing::adapt(&mut steps, &mut scratch, [input, output], overlap, from, to)?;
    }
    steps.retain(|step| !matches!(step, Step::Copy { from, into } if from == into));
    let scratch_len = scratch.compact(&mut steps);
    let overlap = overlap.filter(|_| binding.placement == Placement::InPlace);
    Ok(Plan {
        steps,
        splits: planner.splits,
        input_len: input.len,
        output_len: output.len,
        scratch_len,
        overlap,
    })
}

fn check_fit(schedule: &Schedule, binding: &Binding) -> Result<(), String> {
    let (rank, counts, placement) = (&binding.rank, &binding.counts, binding.placement);
    let (case, name) = (schedule.case(), &schedule.spec().name);
    let (collective, ranks, granule) = (case.collective, case.ranks(), u64::from(case.granule()));
    let fits = match counts {
        Counts::Uniform(count) => count % granule == 0,
        Counts::PerRank(list) | Counts::PerPair(list) => {
            collective.is_uneven() && list.len() as u64 == case.count_total()
        }
        Counts::OwnPairs {
            rank: owner,
            sends,
            receives,
        } => {
            collective == crate::Collective::Alltoallv
                && (owner, sends.len(), receives.len()) == (rank, ranks as usize, ranks as usize)
                && sends.get(rank.index()) == receives.get(rank.index())
        }
    };
    match &case.lengths {
        _ if rank.0 >= ranks => Err(format!("rank {rank} is not one of the {ranks} ranks")),
        _ if placement == Placement::InPlace && !collective.has_in_place_form() => {
            Err(format!("{collective} has no in-place form"))
        }
        _ if !fits && granule > 1 => Err(format!(
            "`{name}` needs a count that is a multiple of {granule}"
        )),
        _ if !fits => Err(format!(
            "the counts {counts} do not describe {collective} on {ranks} ranks"
        )),
        Lengths::Exact(checked)
            if (0..case.count_total())
                .any(|i| counts.get(i).is_some_and(|n| Some(n) != checked.get(i))) =>
        {
            Err(format!(
                "`{name}` was checked for the counts {checked}, not {counts}"
            ))
        }
        _ => Ok(()),
    }
}

/// A number of elements whose bytes can be addressed.
fn size(elements: Option<u64>, element_bytes: usize) -> Result<usize, PlanError> {
    let fits = |&len: &usize| {
        len.checked_mul(element_bytes)
            .is_some_and(|bytes| bytes <= isize::MAX as usize)
    };
    elements
        .and_then(|len| usize::try_from(len).ok())
        .filter(fits)
        .ok_or(PlanError::Size)
}

struct PlanBuilder {
    element_bytes: usize,
    steps: Vec<Step>,
    splits: Vec<CommunicatorSplit>,
    scratch: ScratchLayout,
}

/// The schedule or one of its sub-collectives, as this rank runs it.
struct PlanFrame<'a> {
    schedule: &'a Schedule,
    rank: Rank,
    counts: &'a dyn Fn(u64) -> Option<u64>,
    input: Region,
    output: Region,
    /// For each rank of this schedule, its rank in the outermost one.
    world_ranks: &'a [Rank],
    /// What carries the group of all its ranks.
    view: CommView,
}

/// The communicator that carries a group's messages.
#[derive(Clone)]
struct CommView {
    communicator: usize,
    /// For each rank of the frame that is in the group, its rank in the communicator.
    rank_there: std::rc::Rc<[u32]>,
    /// Whether the group is all of the communicator, so that it can really be split.
    is_whole: bool,
}

/// A frame's scratch buffers and communicators so far.
#[derive(Default)]
struct FrameState<'a> {
    scratch: FxHashMap<Buffer, Region>,
    /// The groups that splits made, by their members.
    views: Vec<(Vec<Rank>, CommView)>,
    by_communicator: FxHashMap<&'a Group, CommView>,
}

impl PlanBuilder {
    fn inline(&mut self, frame: &PlanFrame<'_>) -> Result<(), PlanError> {
        let (schedule, program) = (frame.schedule, frame.schedule.program(frame.rank));
        let mut state = FrameState::default();
        let (mut transfers, mut communicator) = (Vec::new(), 0);
        for op in program.ops() {
            let mut region = |id: SliceId| self.region(frame, &mut state, schedule.slice(id));
            let (comm_id, peer, kind, slice) = match op.action {
                Action::Send {
                    comm_id,
                    peer,
                    data,
                } => (comm_id, peer, TransferKind::Send(region(data)?), data),
                Action::Recv {
                    comm_id,
                    peer,
                    into: slice,
                    with,
                    incoming,
                } => {
                    let into = region(slice)?;
                    let kind = match incoming {
                        None => TransferKind::Recv(into),
                        Some(incoming) => TransferKind::RecvReduce {
                            into,
                            with: region(with)?,
                            incoming,
                        },
                    };
                    (comm_id, peer, kind, slice)
                }
                Action::Copy { from, into } => {
                    let (from, into) = (region(from)?, region(into)?);
                    self.steps
                        .extend((into.len > 0).then_some(Step::Copy { from, into }));
                    continue;
                }
                Action::Reduce { left, right, into } => {
                    let (left, right, into) = (region(left)?, region(right)?, region(into)?);
                    self.steps
                        .extend((into.len > 0).then_some(Step::Reduce { left, right, into }));
                    continue;
                }
                Action::Collective(coll) => {
                    self.collective_op(frame, &mut state, coll)?;
                    continue;
                }
                _ => {
                    let transfers = std::mem::take(&mut transfers);
                    self.steps
                        .extend((!transfers.is_empty()).then_some(Step::Round {
                            communicator,
                            transfers,
                        }));
                    continue;
                }
            };
            if kind.payload().len > 0 || slice == SliceId::EMPTY {
                let view = state.view(frame, schedule.communicator(comm_id));
                communicator = view.communicator;
                let peer_in_communicator = view.rank_there[peer.index()];
                transfers.push(Transfer {
                    peer: frame.world_ranks[peer.index()],
                    peer_in_communicator,
                    kind,
                });
            }
        }
        Ok(())
    }

    fn region(
        &mut self,
        frame: &PlanFrame<'_>,
        state: &mut FrameState<'_>,
        slice: Slice,
    ) -> Result<Region, PlanError> {
        if slice.is_empty() {
            return Ok(Region::NONE);
        }
        let shape = frame.schedule.buffer_shape(frame.rank, slice.buffer);
        let offset = |at| size(shape.offset(at, &frame.counts), self.element_bytes);
        let (start, end) = (offset(slice.start)?, offset(slice.end)?);
        let whole = match (slice.buffer, state.scratch.get(&slice.buffer)) {
            _ if start == end => return Ok(Region::NONE),
            (Buffer::INPUT, _) => frame.input,
            (Buffer::OUTPUT, _) => frame.output,
            (_, Some(&whole)) => whole,
            (buffer, None) => {
                let whole = self
                    .scratch
                    .allocate(size(shape.elements(&frame.counts), self.element_bytes)?)?;
                *state.scratch.entry(buffer).or_insert(whole)
            }
        };
        Ok(Region::new(whole.memory, whole.start + start, end - start))
    }

    fn collective_op<'a>(
        &mut self,
        frame: &PlanFrame<'a>,
        state: &mut FrameState<'a>,
        coll: u32,
    ) -> Result<(), PlanError> {
        let schedule = frame.schedule;
        let (id, member) = schedule.instance_of(frame.rank, coll);
        let instance = &schedule.instances()[id.index()];
        let mut carrier = state.view(frame, instance.group.communicator());
        carrier.is_whole &= instance.group.communicator().size() == instance.group.size();
        let op = &schedule.program(frame.rank).collective_ops()[coll as usize];
        match (op, schedule.link(id)) {
            (CollectiveOp::Call(call), &Link::Callee(callee)) => {
                self.call(frame, state, (instance, member), call, callee, carrier)
            }
            (CollectiveOp::Call(_), _) => Err(PlanError::Unfit(
                "a sub-collective has no algorithm".to_owned(),
            )),
            (&CollectiveOp::Split { color, .. }, _) => {
                state
                    .views
                    .extend(self.split(frame, instance, color, &carrier));
                Ok(())
            }
            // Rounds keep messages apart without a communicator, so a created group borrows one.
            (CollectiveOp::Create(_), _) => Ok(()),
        }
    }

    fn call(
        &mut self,
        frame: &PlanFrame<'_>,
        state: &mut FrameState<'_>,
        (instance, member): (&CollectiveInstance, u32),
        call: &ScheduledCall,
        callee: u32,
        mut view: CommView,
    ) -> Result<(), PlanError> {
        let callee = &frame.schedule.callees()[callee as usize];
        let shape = |count| frame.schedule.count_shape(instance, count);
        let counts = |count| shape(count)?.elements(&frame.counts);
        let bytes = match callee.alternatives.len() {
            1 => 0,
            _ => callee
                .case()
                .selection_bytes(&counts, self.element_bytes as u64)
                .ok_or(PlanError::Size)?,
        };
        let chosen = callee
            .alternatives
            .partition_point(|it| it.bytes_min <= bytes)
            - 1;
        let members = || instance.group.members().iter().map(Rank::index);
        let world_ranks: Vec<Rank> = members().map(|rank| frame.world_ranks[rank]).collect();
        view.rank_there = members().map(|rank| view.rank_there[rank]).collect();
        let inner = PlanFrame {
            schedule: &callee.alternatives[chosen].schedule,
            rank: Rank(member),
            counts: &counts,
            input: self.region(frame, state, call.input)?,
            output: self.region(frame, state, call.output)?,
            world_ranks: &world_ranks,
            view,
        };
        self.inline(&inner)
    }

    /// Plans a split, a real one if all of a communicator takes part, and returns the members and communicator that this rank gets.
    fn split(
        &mut self,
        frame: &PlanFrame<'_>,
        instance: &CollectiveInstance,
        color: Option<i32>,
        parent: &CommView,
    ) -> Option<(Vec<Rank>, CommView)> {
        let all = frame.schedule.split_arguments(instance);
        let same_color = all.iter().filter(|other| other.0 == color);
        let members: Vec<Rank> = same_color.map(|other| other.2).collect();
        // The group may order the communicator's ranks differently, so ties are settled here.
        let key = members.iter().position(|&rank| rank == frame.rank)? as i32;
        let mut hasher = DefaultHasher::new();
        all.iter().for_each(|&(color, _, rank)| {
            (color, parent.rank_there[rank.index()]).hash(&mut hasher)
        });
        if !parent.is_whole {
            return color.map(|_| (members, parent.clone()));
        }
        self.splits.push(CommunicatorSplit {
            parent: parent.communicator,
            color,
            key,
            fingerprint: hasher.finish(),
        });
        color?;
        let mut rank_there = vec![0; frame.world_ranks.len()];
        for (rank, member) in members.iter().zip(0..) {
            rank_there[rank.index()] = member;
        }
        let view = CommView {
            communicator: self.splits.len(),
            rank_there: rank_there.into(),
            is_whole: true,
        };
        Some((members, view))
    }
}

impl<'a> FrameState<'a> {
    /// All members of a communicator took part in the same splits of it, so they all find the same view.
    fn view(&mut self, frame: &PlanFrame<'_>, communicator: &'a Group) -> CommView {
        let find = || {
            let is_split = matches!(communicator.origin(), GroupOrigin::Split(_));
            let is_own =
                |members: &[Rank]| communicator.members().iter().eq(members.iter().copied());
            match self.views.iter().find(|it| is_split && is_own(&it.0)) {
                Some((_, view)) => view.clone(),
                None => CommView {
                    is_whole: frame.view.is_whole && communicator.is_world(),
                    ..frame.view.clone()
                },
            }
        };
        let entry = self.by_communicator.entry(communicator);
        entry.or_insert_with(find).clone()
    }
}
