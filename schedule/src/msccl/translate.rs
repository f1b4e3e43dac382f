//! Turns thread blocks into lanes of operations.

use std::collections::BTreeMap;
use std::ops::Range;

use super::file::{Dependency, Gpu, MscclFile, MscclStep, Operand, StepKind, ThreadBlock};
use crate::{
    Action, BuildError, Case, Comm, Layout, Length, Lengths, Placement, Rank, RankBuilder,
    Rejection, Schedule, Shape, Side, Slice, Spec, Stop, build,
};

impl MscclFile {
    /// What the runtime does for calls of one size class. A file does not record its `root`.
    pub fn schedule(
        &self,
        placement: Placement,
        root: Rank,
        chunks_per_message: u32,
    ) -> Result<Schedule, BuildError> {
        let layout = Layout::single_node(self.ranks().into())
            .map_err(|error| BuildError::invalid(error.to_string()))?;
        let lengths = Lengths::Equal {
            granule: self.granule,
        };
        let case = Case {
            collective: self.collective,
            layout,
            root,
            placement,
            lengths,
        };
        let spec = Spec {
            commutative: true,
            sources: vec![self.source.clone()],
            queue_depth: Some(self.queue_depth),
            ..Spec::new(&self.source.name)
        };
        let draft = build(spec, &case, |rank| {
            let gpu = &self.gpus[rank.rank().index()];
            Translator::new(rank, self, gpu, chunks_per_message.max(1))?.translate(gpu)
        })?;
        draft.without_calls()
    }
}

struct Translator<'a, 'b> {
    rank: &'a mut RankBuilder<'b>,
    input: Slice,
    output: Slice,
    scratch: Slice,
    chunks_per_message: u32,
}

fn chunks_of_scratch(rank: &mut RankBuilder<'_>, chunks: u32) -> Result<Slice, Stop> {
    rank.new_scratch(Shape::row(Length::Count(0), 0, chunks))
}

impl<'a, 'b> Translator<'a, 'b> {
    fn new(
        rank: &'a mut RankBuilder<'b>,
        file: &MscclFile,
        gpu: &Gpu,
        chunks_per_message: u32,
    ) -> Result<Self, Stop> {
        // A rooted collective's other ranks have one buffer, yet their steps may name both.
        let in_place = rank.in_place();
        let (input, output) = (rank.input(), rank.output());
        let stand_in = |rank: &mut RankBuilder<'_>, other: Option<Slice>| match other {
            Some(other) if in_place && file.granule == file.chunks => Ok(other),
            _ => chunks_of_scratch(rank, file.chunks),
        };
        let (input, output) = (
            input.map_or_else(|| stand_in(rank, output), Ok)?,
            output.map_or_else(|| stand_in(rank, input), Ok)?,
        );
        let scratch = chunks_of_scratch(rank, gpu.scratch_chunks)?;
        Ok(Self {
            rank,
            input,
            output,
            scratch,
            chunks_per_message,
        })
    }

    fn translate(mut self, gpu: &Gpu) -> Result<(), Stop> {
        let mut waits: Vec<(u32, Dependency)> = Vec::new();
        // For each thread block, the last operation of each step that announces a number.
        let mut announcements: Vec<BTreeMap<i64, u32>> = Vec::new();
        for block in &gpu.blocks {
            self.rank.start_lane();
            self.rank.at(block.site);
            let channel = self.rank.channel(block.channel)?;
            for peer in [block.send, block.recv].into_iter().flatten() {
                self.rank.address(channel, peer)?;
            }
            let registers = chunks_of_scratch(self.rank, self.chunks_per_message)?;
            let mut announced = BTreeMap::new();
            for step in &block.steps {
                for &dependency in &step.dependencies {
                    self.rank.at(dependency.site);
                    waits.push((self.rank.push(Action::After(None))?, dependency));
                }
                for first in (0..step.count).step_by(self.chunks_per_message as usize) {
                    let piece = first..step.count.min(first + self.chunks_per_message);
                    self.piece(block, channel, step, piece, registers)?;
                }
                if let Some(number) = step.announces {
                    announced.insert(number, self.rank.next_index() - 1);
                }
            }
            announcements.push(announced);
        }
        for (wait, Dependency { block, step, .. }) in waits {
            // The counter need only reach the number, so a later step's announcement ends the wait too.
            let awaited = announcements
                .get(block)
                .and_then(|announced| announced.range(step..).next());
            self.rank
                .set_awaited(wait, awaited.map(|(_, &index)| index));
        }
        Ok(())
    }

    /// The chunks `piece` of a step, which make one message.
    fn piece(
        &mut self,
        block: &ThreadBlock,
        channel: Comm,
        step: &MscclStep,
        piece: Range<u32>,
        registers: Slice,
    ) -> Result<(), Stop> {
        let slice = |this: &mut Self, operand| this.operand(operand, step.count, piece.clone());
        let (reduces, stores, forwards) = match step.kind {
            StepKind::Send => {
                let data = slice(self, step.sources[0])?;
                self.await_room(channel, block.send)?;
                return self.send(channel, data, block.send);
            }
            StepKind::Copy => {
                let from = slice(self, step.sources[0])?;
                let into = slice(self, step.destination)?;
                // Kept even where it copies chunks onto themselves, so that its end can be awaited.
                let (from, into) = (self.rank.tables.slice(from), self.rank.tables.slice(into));
                return self.rank.push(Action::Copy { from, into }).map(drop);
            }
            StepKind::Reduce => {
                let into = slice(self, step.destination)?;
                return step.sources.iter().try_for_each(|&source| {
                    let source = slice(self, source)?;
                    self.rank.reduce(into, source, into)
                });
            }
            StepKind::Receive {
                reduces,
                stores,
                forwards,
            } => (reduces, stores, forwards),
        };
        let with = reduces.then(|| slice(self, step.sources[0])).transpose()?;
        let destination = stores.then(|| slice(self, step.destination)).transpose()?;
        // A fused step may store its result only after the message has left.
        let passing = Slice::blocks(registers.buffer, 0..piece.len() as u32);
        let into = destination.filter(|_| !forwards).unwrap_or(passing);
        if forwards {
            self.await_room(channel, block.send)?;
        }
        let peer = self.peer(block.recv)?;
        let request = match with {
            Some(with) => self
                .rank
                .ireduce_from(channel, into, with, peer, Side::Right)?,
            None => self.rank.irecv(channel, into, peer)?,
        };
        self.rank.wait([request])?;
        if forwards {
            self.send(channel, passing, block.send)?;
            destination
                .map(|destination| self.rank.copy(passing, destination))
                .transpose()?;
        }
        Ok(())
    }

    fn await_room(&mut self, channel: Comm, peer: Option<i64>) -> Result<(), Stop> {
        let peer = self.peer(peer)?;
        let (comm_id, peer) = self.rank.address(channel, peer)?;
        self.rank
            .push(Action::AwaitRoom { comm_id, peer })
            .map(drop)
    }

    fn send(&mut self, channel: Comm, data: Slice, peer: Option<i64>) -> Result<(), Stop> {
        let peer = self.peer(peer)?;
        let request = self.rank.isend(channel, data, peer)?;
        self.rank.wait([request])
    }

    fn peer(&mut self, peer: Option<i64>) -> Result<i64, Stop> {
        let own = i64::from(self.rank.rank().0);
        peer.filter(|&peer| peer != own)
            .ok_or_else(|| self.rank.reject(Rejection::NoPeer))
    }

    fn operand(&mut self, operand: Operand, count: u32, piece: Range<u32>) -> Result<Slice, Stop> {
        self.rank.at(operand.site);
        let offset = operand.offset;
        let whole = match operand.buffer {
            'i' => self.input,
            'o' => self.output,
            _ => self.scratch,
        };
        let (end, len) = (offset + i64::from(count), whole.end.block);
        if offset < 0 || end > len.into() {
            let rejection = Rejection::range(offset..end, len.into(), "chunks");
            return Err(self.rank.reject(rejection));
        }
        Ok(Slice::blocks(
            whole.buffer,
            offset as u32 + piece.start..offset as u32 + piece.end,
        ))
    }
}
