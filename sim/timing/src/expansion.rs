//! Gives every call of a sub-collective its ranks, and then, for one size, its algorithm and lengths.

use quadrille_schedule::{Collective, Rank};

use crate::error::within;
use crate::template::{TOKEN, Template};
use crate::{Error, Mode, Options, Size};

/// Operations in one simulation, counting every sub-collective and segment.
const SLOTS_MAX: usize = 1 << 27;
/// Message queues, counting every algorithm that a sub-collective may select.
const CONNECTIONS_MAX: usize = 1 << 23;
/// Members of calls, counted likewise.
const MEMBERS_MAX: usize = 1 << 25;

/// Every algorithm that a call can come to run, and on which ranks.
pub(crate) struct Expansion {
    templates: Vec<Template>,
    root: Instance,
    /// The sender and receiver of every message queue, as ranks of the whole call.
    pub connections: Vec<(Rank, Rank)>,
}

/// A template on particular ranks.
struct Instance {
    template: u32,
    members: Vec<Rank>,
    first_connection: u32,
    /// For each call site, an instance of each alternative.
    calls: Vec<Vec<Instance>>,
}

/// An instance that runs at one size.
pub(crate) struct Part<'a> {
    pub template: &'a Template,
    pub template_number: u32,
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
    /// The last of `templates` is the whole call's.
    pub fn new(templates: Vec<Template>) -> Result<Self, Error> {
        let mut placer = Placer {
            templates: &templates,
            connections: Vec::new(),
            members: 0,
        };
        let last = templates.len() - 1;
        let world = (0..templates[last].schedule.case().ranks()).map(Rank);
        let root = placer.place(last as u32, world.collect())?;
        let connections = placer.connections;
        Ok(Self {
            templates,
            root,
            connections,
        })
    }

    pub fn template(&self, number: u32) -> Option<&Template> {
        self.templates.get(number as usize)
    }

    /// The parts that run at `size`, by rising slot and the whole call's first, and the number of slots.
    pub fn bind(&self, size: &Size, options: Options) -> Result<(Vec<Part<'_>>, usize), Error> {
        let case = self.templates[self.root.template as usize].schedule.case();
        size.validate(case)?;
        let mut binder = Binder {
            templates: &self.templates,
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
    templates: &'a [Template],
    connections: Vec<(Rank, Rank)>,
    members: usize,
}

impl Placer<'_> {
    fn place(&mut self, number: u32, members: Vec<Rank>) -> Result<Instance, Error> {
        let template = &self.templates[number as usize];
        let first_connection = self.connections.len();
        let total = first_connection + template.connections.len();
        within(total, CONNECTIONS_MAX, "message queues")?;
        self.members += members.len();
        within(self.members, MEMBERS_MAX, "members of calls")?;
        let outer = |rank: Rank| members[rank.index()];
        let ends = template.connections.iter();
        self.connections
            .extend(ends.map(|&(from, to)| (outer(from), outer(to))));
        let calls = template.calls.iter().map(|site| {
            let group = &template.schedule.instances()[site.meeting.index()].group;
            let members: Vec<Rank> = group.members().iter().map(outer).collect();
            let alternatives = template.alternatives[site.callee].iter();
            alternatives
                .map(|&one| self.place(one, members.clone()))
                .collect()
        });
        let calls = calls.collect::<Result<_, Error>>()?;
        Ok(Instance {
            template: number,
            members,
            first_connection: first_connection as u32,
            calls,
        })
    }
}

struct Binder<'a> {
    templates: &'a [Template],
    options: Options,
    element_bytes: u64,
    parts: Vec<Part<'a>>,
    slots: usize,
}

impl<'a> Binder<'a> {
    fn bind(
        &mut self,
        instance: &'a Instance,
        counts: &dyn Fn(u64) -> Option<u64>,
        is_in_kernel: bool,
    ) -> Result<u32, Error> {
        let template = &self.templates[instance.template as usize];
        let (schedule, number) = (&template.schedule, self.parts.len());
        let too_large = || Error::Unfit("a buffer's size overflows".to_owned());
        let elements = template.shapes.iter().map(|shape| shape.elements(&counts));
        let elements: Vec<u64> = elements.collect::<Option<_>>().ok_or_else(too_large)?;
        let first_slot = self.slots as u32;
        self.slots += template.instructions.len() * self.options.segments as usize;
        within(self.slots, SLOTS_MAX, "operations in all segments")?;
        // A program is no kernel: each collective that it calls is one.
        let is_program =
            schedule.case().collective == Collective::Custom && !schedule.spec().is_imported();
        let is_kernel = self.options.mode == Mode::Fused && !is_in_kernel && !is_program;
        let scale = self.element_bytes as f64 / f64::from(self.options.segments);
        self.parts.push(Part {
            template,
            template_number: instance.template,
            members: &instance.members,
            first_connection: instance.first_connection,
            first_slot,
            bytes: elements.iter().map(|&len| len as f64 * scale).collect(),
            callees: Vec::new(),
            launches_steps: !is_kernel && !is_in_kernel,
            is_kernel,
        });
        for (site, instances) in template.calls.iter().zip(&instance.calls) {
            let callee = &schedule.callees()[site.callee];
            let counts = |index: u64| Some(elements[*site.counts.get(index as usize)? as usize]);
            let bytes = callee.case().selection_bytes(&counts, self.element_bytes);
            let bytes = bytes.ok_or_else(too_large)?;
            let serving = callee
                .alternatives
                .partition_point(|one| one.bytes_min <= bytes)
                - 1;
            let part = self.bind(&instances[serving], &counts, is_in_kernel || is_kernel)?;
            self.parts[number].callees.push(part);
        }
        Ok(number as u32)
    }
}

impl Part<'_> {
    /// Whether a message of this shape is sent. One that happens to be empty is not, unless it is a token.
    pub fn travels(&self, shape: u32) -> bool {
        shape == TOKEN || self.bytes[shape as usize] > 0.0
    }
}
