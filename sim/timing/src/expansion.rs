//! Gives every call of a sub-collective its ranks, and then, for one size, its algorithm and lengths.

use quadrille_schedule::{Case, Collective, Counts, Lengths, Rank, Size};

use crate::error::{Result, within};
use crate::flat::{FlatSchedule, TOKEN};
use crate::{RunMode, TimingError, TimingOptions};

/// Operations in one simulation, counting every sub-collective and segment.
const SLOTS_MAX: usize = 1 << 27;
/// Message queues, counting every algorithm that a sub-collective may select.
const CONNECTIONS_MAX: usize = 1 << 23;
/// Members of calls, counted likewise.
const MEMBERS_MAX: usize = 1 << 25;

/// Every algorithm that a call can come to run, and on which ranks.
pub(crate) struct Expansion {
    flats: Vec<FlatSchedule>,
    root: Instance,
    /// The sender and receiver of every message queue, as ranks of the whole call.
    pub connections: Vec<(Rank, Rank)>,
}

/// A flat schedule on particular ranks.
struct Instance {
    flat: u32,
    members: Vec<Rank>,
    first_connection: u32,
    /// For each call site, an instance of each alternative.
    calls: Vec<Vec<Instance>>,
}

/// An instance that runs at one size.
pub(crate) struct CallPart<'a> {
    pub flat: &'a FlatSchedule,
    pub flat_index: u32,
    pub members: &'a [Rank],
    pub first_connection: u32,
    /// Each instruction has a slot in each segment, segment after segment from here.
    pub first_slot: u32,
    /// One segment's share of each shape.
    pub bytes: Vec<f64>,
    /// For each call site, the part that runs.
    pub callees: Vec<u32>,
    /// Whether each round, copy and reduction is a kernel of its own.
    pub launches_steps: bool,
    /// Whether it is one kernel, with all its callees.
    pub is_kernel: bool,
}

impl Expansion {
    /// The last of `flats` is the whole call's.
    pub fn new(flats: Vec<FlatSchedule>) -> Result<Self> {
        let mut placer = Placer {
            flats: &flats,
            connections: Vec::new(),
            members: 0,
        };
        let last = flats.len() - 1;
        let world = (0..flats[last].schedule.case().ranks()).map(Rank);
        let root = placer.place(last as u32, world.collect())?;
        let connections = placer.connections;
        Ok(Self {
            flats,
            root,
            connections,
        })
    }

    pub fn flat(&self, number: u32) -> Option<&FlatSchedule> {
        self.flats.get(number as usize)
    }

    /// The parts that run at `size`, by rising slot and the whole call's first, and the number of slots.
    pub fn bind(&self, size: &Size, options: TimingOptions) -> Result<(Vec<CallPart<'_>>, usize)> {
        let case = self.flats[self.root.flat as usize].schedule.case();
        validate(size, case)?;
        let mut binder = Binder {
            flats: &self.flats,
            options,
            element_bytes: size.element_bytes,
            parts: Vec::new(),
            slots: 0,
        };
        let counts = |index| Some(size.counts.get(index)? / u64::from(case.granule()));
        binder.bind(&self.root, &counts, false)?;
        Ok((binder.parts, binder.slots))
    }
}

struct Placer<'a> {
    flats: &'a [FlatSchedule],
    connections: Vec<(Rank, Rank)>,
    members: usize,
}

impl Placer<'_> {
    fn place(&mut self, number: u32, members: Vec<Rank>) -> Result<Instance> {
        let flat = &self.flats[number as usize];
        let first_connection = self.connections.len();
        let total = first_connection + flat.connections.len();
        within(total, CONNECTIONS_MAX, "message queues")?;
        self.members += members.len();
        within(self.members, MEMBERS_MAX, "members of calls")?;
        let outer = |rank: Rank| members[rank.index()];
        let ends = flat.connections.iter();
        self.connections
            .extend(ends.map(|&(from, to)| (outer(from), outer(to))));
        let calls = flat.calls.iter().map(|site| {
            let group = &flat.schedule.instances()[site.meeting.index()].group;
            let members: Vec<Rank> = group.members().iter().map(outer).collect();
            let alternatives = flat.alternatives[site.callee].iter();
            alternatives
                .map(|&one| self.place(one, members.clone()))
                .collect()
        });
        let calls = calls.collect::<Result<_>>()?;
        Ok(Instance {
            flat: number,
            members,
            first_connection: first_connection as u32,
            calls,
        })
    }
}

struct Binder<'a> {
    flats: &'a [FlatSchedule],
    options: TimingOptions,
    element_bytes: u64,
    parts: Vec<CallPart<'a>>,
    slots: usize,
}

impl<'a> Binder<'a> {
    fn bind(
        &mut self,
        instance: &'a Instance,
        counts: &dyn Fn(u64) -> Option<u64>,
        is_in_kernel: bool,
    ) -> Result<u32> {
        let flat = &self.flats[instance.flat as usize];
        let (schedule, number) = (&flat.schedule, self.parts.len());
        let too_large = || TimingError::Unfit("a buffer's size overflows".to_owned());
        let elements = flat.shapes.iter().map(|shape| shape.elements(&counts));
        let elements: Vec<u64> = elements.collect::<Option<_>>().ok_or_else(too_large)?;
        let first_slot = self.slots as u32;
        self.slots += flat.instructions.len() * self.options.segments as usize;
        within(self.slots, SLOTS_MAX, "operations in all segments")?;
        // A program is no kernel: each collective that it calls is one.
        let is_program =
            schedule.case().collective == Collective::Custom && !schedule.spec().is_imported();
        let is_kernel = self.options.mode == RunMode::Fused && !is_in_kernel && !is_program;
        let scale = self.element_bytes as f64 / f64::from(self.options.segments);
        self.parts.push(CallPart {
            flat,
            flat_index: instance.flat,
            members: &instance.members,
            first_connection: instance.first_connection,
            first_slot,
            bytes: elements.iter().map(|&len| len as f64 * scale).collect(),
            callees: Vec::new(),
            launches_steps: !is_kernel && !is_in_kernel,
            is_kernel,
        });
        for (site, instances) in flat.calls.iter().zip(&instance.calls) {
            let callee = &schedule.callees()[site.callee];
            let counts = |index: u64| Some(elements[*site.counts.get(index as usize)? as usize]);
            let bytes = callee.case().selection_bytes(&counts, self.element_bytes);
            let bytes = bytes.ok_or_else(too_large)?;
            let alternatives = &callee.alternatives;
            let serving = alternatives.partition_point(|one| one.bytes_min <= bytes) - 1;
            let part = self.bind(&instances[serving], &counts, is_in_kernel || is_kernel)?;
            self.parts[number].callees.push(part);
        }
        Ok(number as u32)
    }
}

impl CallPart<'_> {
    /// Whether a message of this shape is sent. One that happens to be empty is not, unless it is a token.
    pub fn travels(&self, shape: u32) -> bool {
        shape == TOKEN || self.bytes[shape as usize] > 0.0
    }
}

fn validate(size: &Size, case: &Case) -> Result<()> {
    let (counts, granule) = (&size.counts, u64::from(case.granule()));
    let is_complete = match counts {
        Counts::Uniform(_) => true,
        Counts::PerRank(list) | Counts::PerPair(list) => {
            case.collective.is_uneven() && list.len() as u64 == case.count_total()
        }
        Counts::OwnPairs { .. } => false,
    };
    let fault = match &case.lengths {
        _ if !is_complete => format!(
            "{} on {} ranks takes {} count(s)",
            case.collective,
            case.ranks(),
            case.count_total()
        ),
        _ if counts.get(0).is_some_and(|count| count % granule != 0) => {
            format!("the count must be a multiple of {granule}")
        }
        Lengths::Exact(made)
            if (0..case.count_total()).any(|index| made.get(index) != counts.get(index)) =>
        {
            format!("the schedule was made for the counts {made}, not {counts}")
        }
        _ => return Ok(()),
    };
    Err(TimingError::Unfit(fault))
}
