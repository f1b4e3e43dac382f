//! Follows what abandoned requests deliver, exactly, a range at a time.

use std::ops::Range;

use quadrille_schedule::{
    Action, Buffer, Extent, InstanceId, OpRef, Rank, Schedule, ScheduledCall, Slice, SliceId,
};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::RankOutcome;
use super::run::FaultRun;
use super::timeline::TimelineEvent;
use crate::address_map::AddressMap;

/// The garbage in a slice, by offsets within it, with the abandoned request that it comes from.
type Taint = Vec<(Range<u64>, OpRef)>;

pub(super) fn mark_corrupt(run: &mut FaultRun<'_>) {
    if run.outcomes.contains(&RankOutcome::Success) {
        run.causes = propagate(run);
    }
    for rank in run.causes.keys() {
        run.outcomes[rank.index()] = RankOutcome::Corrupt;
    }
}

/// The ranks that finish with garbage where they promise data, each with a request that it comes from.
///
/// It replays operations that the fault prevents too: no rank that finishes depends on those.
fn propagate(run: &FaultRun<'_>) -> FxHashMap<Rank, OpRef> {
    let timeline = run.timeline;
    let mut tracker = TaintTracker {
        run,
        schedule: timeline.schedule,
        map: &timeline.map,
        memories: vec![RangeMap::new(); run.outcomes.len()],
        in_flight: FxHashMap::default(),
        broken: FxHashMap::default(),
    };
    for &event in &timeline.events {
        match event {
            TimelineEvent::Begin(at) => tracker.begin(at),
            TimelineEvent::End { request, .. } => tracker.end(request),
            TimelineEvent::AllArrived(instance) => tracker.all_arrived(instance),
        }
    }
    let case = timeline.schedule.case();
    for rank in (0..case.ranks()).map(Rank) {
        let (sources, _) = case.collective.sources(case.ranks(), case.root, rank, 0);
        if !sources.is_empty() {
            tracker.require_clean(rank, timeline.map.whole(rank, Buffer::OUTPUT));
        }
    }
    (tracker.broken).retain(|rank, _| run.outcomes[rank.index()] == RankOutcome::Success);
    tracker.broken
}

struct TaintTracker<'a> {
    run: &'a FaultRun<'a>,
    schedule: &'a Schedule,
    map: &'a AddressMap<'a>,
    memories: Vec<RangeMap<u64, OpRef>>,
    in_flight: FxHashMap<OpRef, Taint>,
    broken: FxHashMap<Rank, OpRef>,
}

impl TaintTracker<'_> {
    fn begin(&mut self, at: OpRef) {
        let (rank, map) = (at.rank, self.map);
        let span = |id: SliceId| map.span_of(rank, id);
        match self.schedule.op(at).action {
            Action::Send { data, .. } => {
                let taint = self.carried(at, span(data));
                if !taint.is_empty() {
                    self.in_flight.insert(at, taint);
                }
            }
            Action::Copy { from, into } => {
                self.write(rank, span(into), self.read(rank, span(from)))
            }
            Action::Reduce { left, right, into } => {
                let both = [left, right].map(|operand| self.read(rank, span(operand)));
                self.write(rank, span(into), both.concat());
            }
            Action::Expect(index) => {
                let slice = self.schedule.program(rank).expectations()[index as usize].data;
                self.require_clean(rank, map.span(rank, slice));
            }
            _ => {}
        }
    }

    fn end(&mut self, request: OpRef) {
        let Action::Recv {
            into,
            with,
            incoming,
            ..
        } = self.schedule.op(request).action
        else {
            return;
        };
        let rank = request.rank;
        let send = self.schedule.other_end(request);
        let sent = send.and_then(|send| self.in_flight.remove(&send));
        let mut taint = sent.unwrap_or_default();
        if incoming.is_some() {
            taint.extend(self.read(rank, self.map.span_of(rank, with)));
        }
        self.write(rank, self.map.span_of(rank, into), taint);
    }

    /// A call moves garbage as its contract moves data.
    fn all_arrived(&mut self, id: InstanceId) {
        let instance = &self.schedule.instances()[id.index()];
        let Some(calls) = self.schedule.calls(instance) else {
            return;
        };
        let (collective, root, size) = (calls[0].collective, calls[0].root, calls.len() as u32);
        let map = self.map;
        let parts = |rank, slice: Slice, extent| -> Vec<Range<u64>> {
            let count = if extent == Extent::All { size } else { 1 };
            let part = |index| map.span(rank, slice.chunk(count, index).unwrap_or(Slice::EMPTY));
            (0..count).map(part).collect()
        };
        let members = || instance.participants.iter().zip(&calls);
        let input = |(&(_, at), call): (&(u32, OpRef), &&ScheduledCall)| -> Vec<Taint> {
            let spans = parts(at.rank, call.input, collective.input(true));
            (spans.into_iter().map(|span| self.carried(at, span))).collect()
        };
        let inputs: Vec<Vec<Taint>> = members().map(input).collect();
        for (&(member, at), call) in members() {
            let spans = parts(at.rank, call.output, collective.output(true));
            for (span, part) in spans.into_iter().zip(0..) {
                let (sources, from) = collective.sources(size, Rank(root), Rank(member), part);
                let taint = sources.flat_map(|source| &inputs[source as usize][from as usize]);
                self.write(at.rank, span, taint.cloned().collect());
            }
        }
    }

    fn require_clean(&mut self, rank: Rank, span: Range<u64>) {
        if let Some(&(_, origin)) = self.read(rank, span).first() {
            self.broken.entry(rank).or_insert(origin);
        }
    }

    /// What a send or a call takes from `span`.
    fn carried(&self, request: OpRef, span: Range<u64>) -> Taint {
        match self.run.is_abandoned(request) && !span.is_empty() {
            true => vec![(0..span.end - span.start, request)],
            false => self.read(request.rank, span),
        }
    }

    fn read(&self, rank: Rank, span: Range<u64>) -> Taint {
        if span.is_empty() {
            return Taint::new();
        }
        let offset = |at: u64| at.clamp(span.start, span.end) - span.start;
        self.memories[rank.index()]
            .overlapping(&span)
            .map(|(range, &origin)| (offset(range.start)..offset(range.end), origin))
            .collect()
    }

    fn write(&mut self, rank: Rank, span: Range<u64>, taint: Taint) {
        let memory = &mut self.memories[rank.index()];
        if span.is_empty() {
            return;
        }
        memory.remove(span.clone());
        for (offsets, origin) in taint {
            memory.insert(span.start + offsets.start..span.start + offsets.end, origin);
        }
    }
}
