//! One run without faults. A fault only takes events away, so their order serves for every fault.

use std::sync::OnceLock;

use quadrille_schedule::{Action, InstanceId, OpRef, Schedule};

use super::overwrite;
use crate::address_map::AddressMap;
use crate::interpreter::{Buffering, Observer, interpret};
use crate::scan::{all_ops, has_lanes};

/// A longer timeline would take gigabytes, and leave time for only a few faults.
const OPS_MAX: usize = 1 << 24;

#[derive(Clone, Copy)]
pub(super) enum TimelineEvent {
    /// An operation is performed or posted.
    Begin(OpRef),
    /// The wait for a request ends, on a rank that has begun its operations before index `begun`.
    End { request: OpRef, begun: u32 },
    /// The last member posts its part.
    AllArrived(InstanceId),
}

pub(super) struct Timeline<'a> {
    pub schedule: &'a Schedule,
    pub map: AddressMap<'a>,
    pub events: Vec<TimelineEvent>,
    /// For each operation, the places in `events` of its beginning and its end.
    places: Vec<Vec<[u32; 2]>>,
    /// While it is recorded, how many operations each rank has begun.
    begun: Vec<u32>,
    overwrites: OnceLock<Vec<OpRef>>,
}

impl<'a> Timeline<'a> {
    pub fn new(schedule: &'a Schedule) -> Result<Self, String> {
        if schedule.op_count() > OPS_MAX {
            return Err(format!(
                "the schedule is past the limit of {OPS_MAX} operations"
            ));
        }
        let programs = schedule.programs();
        let places = programs.iter().map(|it| vec![[0; 2]; it.ops().len()]);
        let mut timeline = Self {
            schedule,
            map: AddressMap::new(schedule)?,
            events: Vec::new(),
            places: places.collect(),
            begun: vec![0; programs.len()],
            overwrites: OnceLock::new(),
        };
        let buffering = match schedule.spec().allows.needs_buffering {
            true => Buffering::Unlimited,
            false => Buffering::Rendezvous,
        };
        if has_lanes(schedule) || !interpret(schedule, buffering, &mut timeline).is_empty() {
            return Err("the schedule does not finish on one lane a rank".to_owned());
        }
        Ok(timeline)
    }

    /// The operations that a fault can strike.
    pub fn steps(&self) -> impl Iterator<Item = OpRef> {
        all_ops(self.schedule).filter_map(|(at, action)| match action {
            Action::Copy { .. } | Action::Reduce { .. } | Action::Wait { .. } => Some(at),
            _ => action.is_request().then_some(at),
        })
    }

    /// About how many events one fault takes to replay. In a call, each member may hear from each.
    pub fn cost(&self) -> u64 {
        let instances = self.schedule.instances().iter();
        let pairs = instances.map(|instance| u64::from(instance.group.size()).pow(2));
        (self.events.len() + self.places.len()) as u64 + pairs.sum::<u64>()
    }

    pub fn beginning(&self, at: OpRef) -> u32 {
        match self.schedule.op(at).action {
            Action::Wait { first, .. } => self.end(OpRef { index: first, ..at }),
            _ => self.places[at.rank.index()][at.index as usize][0],
        }
    }

    pub fn end(&self, request: OpRef) -> u32 {
        self.places[request.rank.index()][request.index as usize][1]
    }

    /// The operations that write where their rank's input is.
    pub fn overwrites(&self) -> &[OpRef] {
        (self.overwrites).get_or_init(|| overwrite::overwrites(&self.map).collect())
    }
}

impl Observer for Timeline<'_> {
    fn perform(&mut self, at: OpRef, _: Action) {
        self.begun[at.rank.index()] = at.index + 1;
        self.places[at.rank.index()][at.index as usize][0] = self.events.len() as u32;
        self.events.push(TimelineEvent::Begin(at));
    }

    fn complete(&mut self, request: OpRef, _: Action) {
        let (rank, index) = (request.rank.index(), request.index as usize);
        self.places[rank][index][1] = self.events.len() as u32;
        let begun = self.begun[rank];
        self.events.push(TimelineEvent::End { request, begun });
    }

    fn all_arrived(&mut self, instance: InstanceId) {
        self.events.push(TimelineEvent::AllArrived(instance));
    }
}
