//! Steps through a plan, whatever memory it is in and whatever carries its messages.

use quadrille_schedule::{Memory, Plan, Region, Step, Transfer};

use crate::transport::Work;
use crate::{Error, ReduceOp};

/// Carries out `plan` on the buffers of `work`. `scratch` is the address of enough scratch memory.
#[inline]
pub(crate) fn step(
    plan: &Plan,
    work: &Work,
    scratch: usize,
    stepper: &mut impl Stepper,
) -> Result<(), Error> {
    let at = Addresses {
        input: work.input,
        output: work.output,
        scratch,
        element_bytes: work.data_type.bytes(),
    };
    for step in &plan.steps {
        match *step {
            Step::Copy { from, into } if into.len == 0 || from == into => {}
            Step::Copy { from, into } => stepper.copy(at.span(from), at.span(into))?,
            Step::Reduce { into, .. } if into.len == 0 => {}
            Step::Reduce { left, right, into } => {
                stepper.reduce(at.span(left), at.span(right), at.span(into))?;
            }
            Step::Round {
                communicator,
                ref transfers,
            } => stepper.round(communicator, transfers, &at)?,
        }
    }
    if work.op == ReduceOp::Avg && plan.output_len > 0 {
        let output = Region {
            memory: Memory::Output,
            start: 0,
            len: plan.output_len,
        };
        stepper.divide(at.span(output), work.ranks)?;
    }
    Ok(())
}

/// The four things that a plan is made of. Each takes effect after the one before.
pub(crate) trait Stepper {
    fn copy(&mut self, from: Span, into: Span) -> Result<(), Error>;

    /// Any two of the spans are equal or disjoint.
    fn reduce(&mut self, left: Span, right: Span, into: Span) -> Result<(), Error>;

    fn round(
        &mut self,
        communicator: usize,
        transfers: &[Transfer],
        addresses: &Addresses,
    ) -> Result<(), Error>;

    fn divide(&mut self, data: Span, divisor: usize) -> Result<(), Error>;
}

/// A run of bytes in host or device memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub address: usize,
    pub bytes: usize,
}

/// Where the three buffers of one call are.
pub(crate) struct Addresses {
    input: usize,
    output: usize,
    scratch: usize,
    element_bytes: usize,
}

impl Addresses {
    #[inline]
    pub fn span(&self, region: Region) -> Span {
        let base = match region.memory {
            Memory::Input => self.input,
            Memory::Output => self.output,
            Memory::Scratch => self.scratch,
        };
        Span {
            address: base + region.start * self.element_bytes,
            bytes: region.len * self.element_bytes,
        }
    }
}
