//! One rank's part in a call, with real addresses.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use quadrille_schedule::{Motion, Plan, Transfer};

use crate::Error;
use crate::average::Conversion;
use crate::engine::{self, Addresses, Stepper};
use crate::gpu::job::Job;
use crate::gpu::kernels::Kernels;
use crate::gpu::memory::Block;
use crate::span::Span;
use crate::transport::Work;

pub struct Script {
    /// Unique in the process.
    pub serial: u64,
    pub actions: Vec<Action>,
    /// The ranks that it sends to or receives from, in order.
    pub peers: Vec<usize>,
    pub kernels: Arc<Kernels>,
    _scratch: Arc<Block>,
}

pub enum Action {
    Local(Job),
    Round(Vec<End>),
}

/// One end of a message.
#[derive(Clone, Copy)]
pub struct End {
    pub peer: usize,
    pub sends: bool,
    pub data: Span,
    /// What a receiver reduces the message with.
    pub with: Option<Span>,
}

impl Script {
    pub fn new(
        plan: &Plan,
        work: &Work,
        scratch: Arc<Block>,
        kernels: Arc<Kernels>,
    ) -> Result<Self, Error> {
        static SERIALS: AtomicU64 = AtomicU64::new(0);
        let (serial, address) = (SERIALS.fetch_add(1, Ordering::Relaxed), scratch.address());
        let mut script = Self {
            serial,
            actions: Vec::new(),
            peers: Vec::new(),
            kernels,
            _scratch: scratch,
        };
        engine::step(plan, work, address, &mut script)?;
        script.peers.sort_unstable();
        script.peers.dedup();
        Ok(script)
    }

    fn push(&mut self, job: Job) -> Result<(), Error> {
        let fused = match self.actions.last_mut() {
            Some(Action::Local(last)) => last.absorb(&job),
            _ => false,
        };
        self.actions.extend((!fused).then_some(Action::Local(job)));
        Ok(())
    }
}

impl Stepper for Script {
    fn copy(&mut self, from: Span, into: Span) -> Result<(), Error> {
        self.push(Job::new(&[from], into))
    }

    fn reduce(&mut self, left: Span, right: Span, into: Span) -> Result<(), Error> {
        self.push(Job::new(&[left, right], into))
    }

    fn convert(&mut self, conversion: Conversion, from: Span, into: Span) -> Result<(), Error> {
        self.push(Job::convert(conversion, from, into))
    }

    fn round(
        &mut self,
        _communicator: usize,
        transfers: &[Transfer],
        at: &Addresses,
    ) -> Result<(), Error> {
        let end = |transfer: &Transfer| {
            let (sends, data, with) = match transfer.motion {
                Motion::Send(from) => (true, from, None),
                Motion::Recv(into) => (false, into, None),
                Motion::RecvReduce { into, with, .. } => (false, into, Some(at.span(with))),
            };
            End {
                peer: transfer.peer.index(),
                sends,
                data: at.span(data),
                with,
            }
        };
        self.peers
            .extend(transfers.iter().map(|transfer| transfer.peer.index()));
        self.actions
            .push(Action::Round(transfers.iter().map(end).collect()));
        Ok(())
    }
}
