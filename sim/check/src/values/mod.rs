//! Follows the data through a run, exactly, a range at a time.

mod breach;
mod calls;
mod census;
mod contract;
mod memory;
mod outbox;
mod same_bits;
mod terms;

use std::ops::Range;

use quadrille_schedule::{Action, Buffer, MeetingId, OpRef, Rank, Schedule};
use rustc_hash::FxHashSet;

use crate::finding::Findings;
use crate::ruler::Ruler;
use crate::walk::Observer;
use crate::{Finding, Kind, words};
use memory::{Data, Memory, Piece, push};
use outbox::Outbox;
use terms::{Bracketing, Term, Terms};

/// Pieces of data that may be moved in one run before the checker gives up.
const PIECES_MAX: u64 = 1 << 31;

/// What every rank's memory holds, as a run goes on.
pub(crate) struct Values<'a> {
    ruler: &'a Ruler<'a>,
    schedule: &'a Schedule,
    memories: Vec<Memory>,
    terms: Terms,
    /// Where each rank's input starts when all are laid end to end, and where the last ends.
    input_starts: Vec<u64>,
    /// What each send carries, until it is received.
    outboxes: Vec<Outbox>,
    bracketings: calls::Bracketings,
    undefined_reads: Vec<OpRef>,
    /// The ranks and places of `undefined_reads`.
    reported: FxHashSet<(Rank, quadrille_schedule::SpanId)>,
    expectations: Vec<(OpRef, Data)>,
    /// Whether some call divides, which makes this the schedule of an average.
    averages: bool,
    pieces_moved: u64,
}

impl<'a> Values<'a> {
    pub fn new(ruler: &'a Ruler<'a>) -> Self {
        let schedule = ruler.schedule;
        let mut input_starts = vec![0];
        let initial = |rank: u32| {
            let (input, source) = (
                ruler.whole(Rank(rank), Buffer::INPUT),
                input_starts[rank as usize],
            );
            let piece = Piece {
                len: input.end - input.start,
                term: Term::INPUT,
                source,
            };
            input_starts.push(source + piece.len);
            let mut memory = Memory::new();
            memory.write(input.start, &[piece]);
            memory
        };

        let memories = (0..schedule.case().ranks()).map(initial).collect();
        Self {
            ruler,
            schedule,
            memories,
            terms: Terms::new(
                schedule.case().ranks(),
                schedule.spec().commutative,
                schedule.op_count() / 4,
            ),
            input_starts,
            outboxes: vec![Outbox::default(); schedule.programs().len()],
            bracketings: calls::Bracketings::default(),
            undefined_reads: Vec::new(),
            reported: FxHashSet::default(),
            expectations: Vec::new(),
            averages: schedule.averages(),
            pieces_moved: 0,
        }
    }

    /// Reports what is wrong with the data at the end of a finished run.
    pub fn check(&self, findings: &mut Findings<'_>) -> Result<(), String> {
        if self.is_exhausted() {
            return Err(format!(
                "the schedule is past the checker's limit of {PIECES_MAX} pieces of data moved"
            ));
        }
        let schedule = self.schedule;
        for &at in itertools::sorted(&self.undefined_reads) {
            findings.add("undefined", &[at], [at.rank], || {
                let message = format!("rank {}'s {} reads memory that nothing has written", at.rank, words::operation(schedule, at));
                let read = schedule.accesses(at).0.into_iter().filter(|slice| !slice.is_empty());
                let read = itertools::join(read.map(|slice| words::slice(schedule, at.rank, slice)), " and ");
                Finding::new(Kind::UninitializedRead, message)
                    .label(schedule, at, format!("reads {read}"))
                    .help("scratch starts undefined, and so does the output out of place; read the input, or fill them first")
            });
        }
        contract::check(self, findings);
        Ok(())
    }

    fn is_exhausted(&self) -> bool {
        self.pieces_moved > PIECES_MAX || self.terms.is_full()
    }

    /// Reads for the operation `at`, noting whether any of it is undefined.
    fn read(&mut self, at: OpRef, span: Range<u64>) -> Data {
        let mut data = self.memories[at.rank.index()].read(span);
        self.pieces_moved += data.len() as u64;
        for piece in data
            .iter_mut()
            .filter(|piece| piece.term == Term::UNDEFINED)
        {
            piece.term = Term::SPOILT;
            if self.reported.insert((at.rank, self.schedule.op(at).span)) {
                self.undefined_reads.push(at);
            }
        }
        data
    }

    /// The rank whose input holds the unit `source` of all inputs laid end to end.
    fn owner(&self, source: u64) -> usize {
        self.input_starts.partition_point(|&start| start <= source) - 1
    }

    /// The start of `piece` as an operand: input is told apart by its rank.
    fn operand(&self, piece: Piece) -> Piece {
        if piece.term != Term::INPUT {
            return piece;
        }
        let rank = self.owner(piece.source);
        let len = piece.len.min(self.input_starts[rank + 1] - piece.source);
        Piece {
            len,
            term: Term::contribution(Rank(rank as u32)),
            source: piece.source - self.input_starts[rank],
        }
    }

    /// `left op right`, unit by unit. `bracketing` is given where each piece's source would start at offset 0.
    fn reduce(
        &mut self,
        at: OpRef,
        left: &[Piece],
        right: &[Piece],
        mut bracketing: impl FnMut(&mut Self, u64) -> Bracketing,
    ) -> Data {
        let (mut result, mut offset) = (Data::new(), 0_u64);
        let (mut lefts, mut rights) = (left.iter().copied(), right.iter().copied());
        let (mut a, mut b) = (lefts.next(), rights.next());
        while let (Some(whole_a), Some(whole_b)) = (a, b) {
            let (x, y) = (self.operand(whole_a), self.operand(whole_b));
            let len = x.len.min(y.len);
            let bracketing = bracketing(self, x.source.wrapping_sub(offset));
            let term = self.terms.reduce(at, bracketing, x, y);
            push(
                &mut result,
                Piece {
                    len,
                    term,
                    source: x.source,
                },
            );
            (a, b) = (
                whole_a.skip(len).or_else(|| lefts.next()),
                whole_b.skip(len).or_else(|| rights.next()),
            );
            offset += len;
        }
        result
    }
}

impl Observer for Values<'_> {
    fn perform(&mut self, at: OpRef, action: Action) {
        if self.is_exhausted() {
            return;
        }
        let ruler = self.ruler;
        let span = |id| ruler.span_of(at.rank, id);
        match action {
            // With no race, the data stays as it is until the send is awaited.
            Action::Send { data, .. } => {
                let data = self.read(at, span(data));
                self.outboxes[at.rank.index()].put(at.index, data);
            }
            Action::Copy { from, into } if span(from) != span(into) => {
                let data = self.read(at, span(from));
                self.memories[at.rank.index()].write(span(into).start, &data);
            }
            Action::Reduce { left, right, into } => {
                let (left, right) = (self.read(at, span(left)), self.read(at, span(right)));
                let data = self.reduce(at, &left, &right, |_, _| Bracketing::PLAIN);
                self.memories[at.rank.index()].write(span(into).start, &data);
            }
            Action::Expect(index) => {
                let slice = self.schedule.program(at.rank).expectations()[index as usize].data;
                let data = self.read(at, ruler.span(at.rank, slice));
                self.expectations.push((at, data));
            }
            _ => {}
        }
    }

    fn complete(&mut self, at: OpRef, action: Action) {
        let Action::Recv {
            peer,
            into,
            with,
            incoming,
            ..
        } = action
        else {
            return;
        };
        let send = self
            .schedule
            .matching()
            .partner(at)
            .map(|index| OpRef { rank: peer, index });
        let Some(mut data) = send.and_then(|send| self.outboxes[peer.index()].take(send.index))
        else {
            return;
        };
        if let Some(side) = incoming {
            let local = self.read(at, self.ruler.span_of(at.rank, with));
            let (left, right) = side.arrange(&data, &local);
            data = self.reduce(at, left, right, |_, _| Bracketing::PLAIN);
        }
        self.memories[at.rank.index()].write(self.ruler.span_of(at.rank, into).start, &data);
    }

    fn meet(&mut self, meeting: MeetingId) {
        if !self.is_exhausted() {
            calls::apply(self, meeting);
        }
    }
}
