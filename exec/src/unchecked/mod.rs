//! Steps through a schedule as it was written, unchecked and unlowered, to reproduce a fault.
//!
//! Every lane of every rank is a thread. A send ends when its receive is posted, unless the schedule
//! declares buffering. A sub-collective begins when all members have come and agree on the call,
//! and then runs its own schedule in the same way. Nothing here consults the checker.

mod collective;
mod findings;
mod frame;
mod lane;
mod memory;
mod messages;
mod threads;

use std::sync::Arc;
use std::time::Duration;

use quadrille_check::{Report, Runtime};
use quadrille_schedule::{Buffer, Case, Collective, Counts, Placement, Rank, Schedule};

use self::frame::CallFrame;
use self::memory::SharedSlice;
use self::threads::{Signal, Threads};
use crate::Result;

/// One call of an unchecked schedule, which sums `f32`.
pub struct Unchecked<'a> {
    /// What the ranks do.
    pub schedule: &'a Schedule,
    /// Counts that fit the schedule's case.
    pub counts: &'a Counts,
    /// Under NCCL's rules, a rank's calls and groups of messages run one at a time.
    pub runtime: Runtime,
    /// When ranks that all wait are given up on.
    pub deadline: Duration,
}

/// Each rank's output, in which NaN was never written; or what kept the ranks from giving one.
type RunOutcome = Result<Vec<Vec<f32>>, Report>;

impl Unchecked<'_> {
    /// Runs all ranks on their inputs, and returns their outputs or what went wrong. An element that
    /// was never given a value is NaN.
    pub fn run(&self, input: impl Fn(Rank) -> Vec<f32>) -> Result<RunOutcome> {
        let case = self.schedule.case();
        let inputs: Vec<_> = (0..case.ranks()).map(Rank).map(input).collect();
        let outcome = self.run_once(&inputs, None)?;
        // A barrier has no data to show a fault in, so each rank in turn comes late.
        if case.collective == Collective::Barrier && outcome.is_ok() {
            for late in (0..case.ranks()).map(Rank) {
                if let failed @ Err(_) = self.run_once(&inputs, Some(late))? {
                    return Ok(failed);
                }
            }
        }
        Ok(outcome)
    }

    fn run_once(&self, inputs: &[Vec<f32>], late: Option<Rank>) -> Result<RunOutcome> {
        let (case, threads) = (self.schedule.case(), Arc::new(Threads::default()));
        let ranks = || (0..case.ranks()).map(Rank);
        let operands = ranks().map(|rank| self.operands(case, rank, &inputs[rank.index()]));
        let operands = operands.collect::<Result<Vec<_>, _>>()?;
        let (counts, world) = (self.counts.clone(), ranks().collect());
        let mut frame = CallFrame::new(&threads, self.schedule, counts, world, &operands)?;
        frame.runtime = Some(self.runtime);
        let frame = Arc::new(frame);
        let finished: Vec<Signal> = ranks().map(|_| Signal::default()).collect();
        let has_finished = |rank: &Rank| finished[rank.index()].is_raised();
        let start = |rank: Rank| lane::start(&frame, rank, finished[rank.index()].clone(), None);
        ranks().filter(|&rank| Some(rank) != late).for_each(start);
        if let Some(late) = late {
            threads.settle();
            let early: Vec<_> = ranks().filter(has_finished).collect();
            if !early.is_empty() {
                threads.report(findings::early_exit(early, late));
            }
            start(late);
        }
        let (mut faults, waits) = threads.finish(self.deadline)?;
        let waits = Vec::from_iter(waits.into_iter().flatten());
        let spec = self.schedule.spec();
        if case.placement == Placement::OutOfPlace && !spec.is_imported() {
            let changed = |rank: &Rank| operands[rank.index()][0].values() != inputs[rank.index()];
            faults.extend(ranks().filter(changed).map(findings::changed_input));
        }
        if faults.is_empty() && waits.is_empty() {
            let outputs = operands.iter().map(|[_, output]| output.values());
            return Ok(Ok(outputs.collect()));
        }
        let finished = ranks().filter(has_finished).collect();
        let report = findings::report(faults, &waits, finished, self.deadline);
        Ok(Err(report))
    }

    /// A rank's input and output.
    fn operands(&self, case: &Case, rank: Rank, values: &[f32]) -> Result<[SharedSlice; 2]> {
        let counts = frame::block_lengths(self.schedule, self.counts);
        let shapes = [Buffer::INPUT, Buffer::OUTPUT].map(|buffer| case.shape(rank, buffer));
        let lens = shapes.each_ref().map(|shape| shape.elements(&counts));
        let mut operands = [
            SharedSlice::undefined(lens[0])?,
            SharedSlice::undefined(lens[1])?,
        ];
        let nesting = case.nesting(rank);
        if let Some((inner, at)) = nesting.filter(|_| case.placement == Placement::InPlace) {
            let outer = at.buffer().index();
            operands[inner.index()] = operands[outer].slice(&shapes[outer], at, &counts);
        }
        operands[0].contribute(rank, values);
        Ok(operands)
    }
}
