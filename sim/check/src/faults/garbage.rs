//! Follows what abandoned requests deliver, exactly, a range at a time.

use std::ops::Range;

use quadrille_schedule::{
    Action, Buffer, Call, Extent, MeetingId, OpRef, Rank, Schedule, Slice, SliceId,
};
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::Fate;
use super::run::Run;
use super::timeline::Event;
use crate::ruler::Ruler;

/// The garbage in a slice, by offsets within it, with the abandoned request that it comes from.
type Stains = Vec<(Range<u64>, OpRef)>;

pub(super) fn mark_corrupt(run: &mut Run<'_>) {
    if run.fates.contains(&Fate::Success) {
        run.causes = spread(run);
    }
    for rank in run.causes.keys() {
        run.fates[rank.index()] = Fate::Corrupt;
    }
}

/// The ranks that finish with garbage where they promise data, each with a request that it comes from.
///
/// It replays operations that the fault prevents too: no rank that finishes depends on those.
fn spread(run: &Run<'_>) -> FxHashMap<Rank, OpRef> {
    let timeline = run.timeline;
    let mut garbage = Garbage {
        run,
        schedule: timeline.schedule,
        ruler: &timeline.ruler,
        memories: vec![RangeMap::new(); run.fates.len()],
        in_flight: FxHashMap::default(),
        broken: FxHashMap::default(),
    };
    for &event in &timeline.events {
        match event {
            Event::Begin(at) => garbage.begin(at),
            Event::End { request, .. } => garbage.end(request),
            Event::Meet(meeting) => garbage.meet(meeting),
        }
    }
    let case = timeline.schedule.case();
    for rank in (0..case.ranks()).map(Rank) {
        let (sources, _) = case.collective.sources(case.ranks(), case.root, rank, 0);
        if !sources.is_empty() {
            garbage.promise(rank, timeline.ruler.whole(rank, Buffer::OUTPUT));
        }
    }
    (garbage.broken).retain(|rank, _| run.fates[rank.index()] == Fate::Success);
    garbage.broken
}

struct Garbage<'a> {
    run: &'a Run<'a>,
    schedule: &'a Schedule,
    ruler: &'a Ruler<'a>,
    memories: Vec<RangeMap<u64, OpRef>>,
    in_flight: FxHashMap<OpRef, Stains>,
    broken: FxHashMap<Rank, OpRef>,
}

impl Garbage<'_> {
    fn begin(&mut self, at: OpRef) {
        let (rank, ruler) = (at.rank, self.ruler);
        let span = |id: SliceId| ruler.span_of(rank, id);
        match self.schedule.op(at).action {
            Action::Send { data, .. } => {
                let stains = self.carried(at, span(data));
                if !stains.is_empty() {
                    self.in_flight.insert(at, stains);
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
                self.promise(rank, ruler.span(rank, slice));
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
        let mut stains = self
            .schedule
            .other_end(request)
            .and_then(|send| self.in_flight.remove(&send))
            .unwrap_or_default();
        if incoming.is_some() {
            stains.extend(self.read(rank, self.ruler.span_of(rank, with)));
        }
        self.write(rank, self.ruler.span_of(rank, into), stains);
    }

    /// A call moves garbage as its contract moves data.
    fn meet(&mut self, id: MeetingId) {
        let meeting = &self.schedule.meetings()[id.index()];
        let Some(calls) = self.schedule.calls(meeting) else {
            return;
        };
        let (collective, root, size) = (calls[0].collective, calls[0].root, calls.len() as u32);
        let ruler = self.ruler;
        let parts = |rank, slice: Slice, extent| -> Vec<Range<u64>> {
            let count = if extent == Extent::All { size } else { 1 };
            let part = |index| ruler.span(rank, slice.chunk(count, index).unwrap_or(Slice::EMPTY));
            (0..count).map(part).collect()
        };
        let members = || meeting.attendees.iter().zip(&calls);
        let input = |(&(_, at), call): (&(u32, OpRef), &&Call)| -> Vec<Stains> {
            let spans = parts(at.rank, call.input, collective.input(true));
            (spans.into_iter().map(|span| self.carried(at, span))).collect()
        };
        let inputs: Vec<Vec<Stains>> = members().map(input).collect();
        for (&(member, at), call) in members() {
            let spans = parts(at.rank, call.output, collective.output(true));
            for (span, part) in spans.into_iter().zip(0..) {
                let (sources, from) = collective.sources(size, Rank(root), Rank(member), part);
                let stains = sources.flat_map(|source| &inputs[source as usize][from as usize]);
                self.write(at.rank, span, stains.cloned().collect());
            }
        }
    }

    fn promise(&mut self, rank: Rank, span: Range<u64>) {
        if let Some(&(_, origin)) = self.read(rank, span).first() {
            self.broken.entry(rank).or_insert(origin);
        }
    }

    /// What a send or a call takes from `span`.
    fn carried(&self, request: OpRef, span: Range<u64>) -> Stains {
        match self.run.is_abandoned(request) && !span.is_empty() {
            true => vec![(0..span.end - span.start, request)],
            false => self.read(request.rank, span),
        }
    }

    fn read(&self, rank: Rank, span: Range<u64>) -> Stains {
        if span.is_empty() {
            return Stains::new();
        }
        let offset = |at: u64| at.clamp(span.start, span.end) - span.start;
        self.memories[rank.index()]
            .overlapping(&span)
            .map(|(range, &origin)| (offset(range.start)..offset(range.end), origin))
            .collect()
    }

    fn write(&mut self, rank: Rank, span: Range<u64>, stains: Stains) {
        let memory = &mut self.memories[rank.index()];
        if span.is_empty() {
            return;
        }
        memory.remove(span.clone());
        for (offsets, origin) in stains {
            memory.insert(span.start + offsets.start..span.start + offsets.end, origin);
        }
    }
}
