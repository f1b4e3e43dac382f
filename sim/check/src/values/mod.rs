//! Follows the data through a run, exactly, a range at a time.

mod breach;
mod calls;
mod census;
mod contract;
mod memory;
mod outbox;
mod same_bits;
mod state;
mod terms;

use quadrille_schedule::{Action, MeetingId, OpRef};

use crate::finding::Findings;
use crate::walk::Observer;
use crate::{Finding, Kind, words};
use state::PIECES_MAX;
pub(crate) use state::Values;
use terms::Bracketing;

impl Values<'_> {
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
        let send = self.schedule.matching().partner(at);
        let Some(mut data) = send.and_then(|send| self.outboxes[peer.index()].take(send)) else {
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
