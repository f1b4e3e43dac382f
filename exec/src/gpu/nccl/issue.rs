//! Puts a plan on a stream.

use quadrille_schedule::{Motion, Plan, Step, Transfer};

use super::builtin::Call;
use super::family::Family;
use super::network::Network;
use crate::Error;
use crate::average::Conversion;
use crate::control::Watch;
use crate::engine::{self, Addresses, Stepper};
use crate::gpu::device::Bound;
use crate::gpu::job::Job;
use crate::gpu::kernels::Kernels;
use crate::gpu::memory::copy;
use crate::gpu::stream::Stream;
use crate::span::Span;
use crate::transport::Work;

const PACK_BYTES: usize = 16;

/// The scratch memory that [`issue`] needs: the plan's own, then the staging area of one round.
pub fn scratch_bytes(plan: &Plan, work: &Work) -> usize {
    let element_bytes = work.accumulator().bytes();
    let staging_bytes = |step: &Step| match step {
        Step::Round { transfers, .. } => transfers
            .iter()
            .map(|transfer| room(transfer, element_bytes))
            .sum(),
        _ => 0,
    };
    engine::scratch_bytes(plan, work) + plan.steps.iter().map(staging_bytes).max().unwrap_or(0)
}

/// A transfer's share of the staging area.
fn room(transfer: &Transfer, element_bytes: usize) -> usize {
    match transfer.motion {
        Motion::Send(region) | Motion::Recv(region) if region.len > 0 => 0,
        Motion::Send(region) | Motion::Recv(region) | Motion::RecvReduce { into: region, .. } => {
            (region.len * element_bytes).next_multiple_of(PACK_BYTES) + PACK_BYTES
        }
    }
}

/// What has been made ready for a plan.
#[derive(Clone, Copy)]
pub struct Means<'a> {
    pub gpu: &'a Bound,
    pub network: &'a Network,
    /// The index in `network` of each of the plan's communicators.
    pub communicators: &'a [usize],
    /// Present if the plan does any arithmetic.
    pub kernels: Option<&'a Kernels>,
    pub scratch: usize,
    /// NCCL's own collective, if that is the plan's one round.
    pub builtin: Option<&'a Call>,
    /// Absent in a capture, which launches nothing.
    pub pacer: Option<&'a Family>,
}

pub fn issue(
    plan: &Plan,
    work: &Work,
    means: &Means,
    stream: Stream,
    watch: &mut Watch,
) -> Result<(), Error> {
    let staging = means.scratch + engine::scratch_bytes(plan, work);
    let mut issuer = Issuer {
        means,
        stream,
        watch,
        element_bytes: work.accumulator().bytes(),
        staging,
        held: None,
    };
    engine::step(plan, work, means.scratch, &mut issuer)?;
    issuer.flush()
}

struct Issuer<'a, 'w> {
    means: &'a Means<'a>,
    stream: Stream,
    watch: &'a mut Watch<'w>,
    element_bytes: usize,
    staging: usize,
    /// The latest job, kept back in case the next one fuses with it.
    held: Option<Job>,
}

impl Issuer<'_, '_> {
    fn push(&mut self, job: Job) -> Result<(), Error> {
        if !self.held.as_mut().is_some_and(|held| held.absorb(&job)) {
            self.flush()?;
            self.held = Some(job);
        }
        Ok(())
    }

    fn pace(&mut self) -> Result<(), Error> {
        let Means { gpu, network, .. } = *self.means;
        self.means.pacer.map_or(Ok(()), |family| {
            family.pace(gpu, network, self.stream, self.watch)
        })
    }

    fn flush(&mut self) -> Result<(), Error> {
        let (Some(job), Means { gpu, kernels, .. }) = (self.held.take(), self.means) else {
            return Ok(());
        };
        self.pace()?;
        match *job.sources() {
            [address] if job.conversion.is_none() => copy(gpu, self.stream, address, job.into),
            _ => kernels
                .expect("loaded for every plan with arithmetic")
                .launch(gpu, self.stream, &job),
        }
    }
}

/// The memory that NCCL reads or writes for each transfer of a round.
fn wires<'a>(
    transfers: &'a [Transfer],
    at: &'a Addresses,
    element_bytes: usize,
    staging: usize,
) -> impl Iterator<Item = (&'a Transfer, Span)> {
    transfers.iter().scan(staging, move |next, transfer| {
        let address = *next;
        *next += room(transfer, element_bytes);
        let wire = match transfer.motion {
            Motion::Send(region) | Motion::Recv(region) if region.len > 0 => at.span(region),
            Motion::RecvReduce { into, .. } if into.len > 0 => {
                // As far from a boundary as the result is, so that the kernel can use wide loads.
                let into = at.span(into);
                Span {
                    address: address + into.address % PACK_BYTES,
                    ..into
                }
            }
            // NCCL's versions differ over empty messages, and a token has to arrive.
            _ => Span { address, bytes: 1 },
        };
        Some((transfer, wire))
    })
}

impl Stepper for Issuer<'_, '_> {
    fn copy(&mut self, from: Span, into: Span) -> Result<(), Error> {
        if from == into {
            Ok(())
        } else {
            self.push(Job::new(&[from], into))
        }
    }

    fn reduce(&mut self, left: Span, right: Span, into: Span) -> Result<(), Error> {
        self.push(Job::new(&[left, right], into))
    }

    fn convert(&mut self, conversion: Conversion, from: Span, into: Span) -> Result<(), Error> {
        self.push(Job::convert(conversion, from, into))
    }

    fn round(
        &mut self,
        communicator: usize,
        transfers: &[Transfer],
        at: &Addresses,
    ) -> Result<(), Error> {
        self.flush()?;
        self.pace()?;
        let comm = &self.means.network.comms[self.means.communicators[communicator]];
        if let Some(call) = self.means.builtin {
            return call.issue(
                comm,
                [at.input, at.output, self.staging],
                self.stream,
                self.watch,
            );
        }
        let (stream, element_bytes, staging) = (self.stream, self.element_bytes, self.staging);
        comm.group(self.watch, || {
            wires(transfers, at, element_bytes, staging).try_for_each(|(transfer, wire)| {
                let sends = matches!(transfer.motion, Motion::Send(_));
                comm.send_or_recv(sends, wire, transfer.peer_in_communicator, stream)
            })
        })?;
        for (transfer, wire) in wires(transfers, at, element_bytes, staging) {
            if let Motion::RecvReduce { into, with, .. } = transfer.motion
                && into.len > 0
            {
                self.reduce(at.span(with), wire, at.span(into))?;
            }
        }
        Ok(())
    }
}
