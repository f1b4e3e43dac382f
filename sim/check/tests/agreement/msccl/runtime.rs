//! What a runtime does with a file, as a machine with one cell a chunk.

use std::ops::RangeInclusive;

use itertools::Itertools;
use quadrille_check::Kind;
use quadrille_schedule::{Counts, Placement, Side};

use super::model::{Algo, Block, Operand, Step};
use crate::explorer::{At, Cells, Contract, Instruction, Machine, Queue};

/// A real step, with the `nop`s before it and the `re`s that are merged into it.
struct Loaded<'a> {
    steps: Vec<&'a Step>,
    dependencies: Vec<(usize, usize)>,
    number: usize,
}

impl Algo {
    pub fn message_bytes_max(&self) -> u64 {
        match &self.protocol[..] {
            "Simple" => 2 << 20,
            "LL" => 32 << 10,
            _ => 576_000,
        }
    }

    /// The most chunks in one message, from the largest call that the file is used for to the smallest.
    pub fn chunks_per_message(&self) -> RangeInclusive<usize> {
        let most = self.steps().map(|step| step.count).fold(1, usize::max);
        let least = self
            .message_bytes_max()
            .checked_div(self.bytes_max / self.chunks as u64);
        (least.unwrap_or(1) as usize).clamp(1, most)..=most
    }

    /// Its lanes are the thread blocks, in order.
    pub fn machine(&self, root: usize, chunks_per_message: usize) -> Machine {
        let (collective, ranks) = (self.collective, self.gpus.len());
        let parts = collective.parts(ranks as u32) as usize;
        let contract = Contract {
            collective,
            ranks,
            root,
            counts: Counts::Uniform((self.chunks / parts) as u64),
        };
        let mut machine = Machine::new(contract, &vec![self.placement; ranks]);
        machine.commutative = true;
        for (rank, gpu) in self.gpus.iter().enumerate() {
            let is_unique = |peer: fn(&Block) -> Option<usize>| {
                gpu.blocks
                    .iter()
                    .filter_map(|block| Some((peer(block)?, block.channel)))
                    .all_unique()
            };
            if !is_unique(|block| block.send) || !is_unique(|block| block.recv) {
                machine.malformed.insert(Kind::SharedConnection);
            }
            let (input, output) = (machine.inputs[rank].clone(), machine.outputs[rank].clone());
            // Off the root, the buffer that the collective lacks is the other one or spare memory.
            let mut or_spare = |own: &Cells, other: &Cells| match own.is_empty() {
                false => own.clone(),
                true if self.placement == Placement::InPlace && parts == 1 => other.clone(),
                true => machine.allocate(self.chunks),
            };
            let buffers = [
                or_spare(&input, &output),
                or_spare(&output, &input),
                machine.allocate(gpu.scratch_chunks),
            ];
            let (mut codes, mut waits, mut announcements) = (Vec::new(), Vec::new(), Vec::new());
            for (number, block) in gpu.blocks.iter().enumerate() {
                let lane = machine.lane_count() + number;
                let registers = machine.allocate(chunks_per_message);
                let thread = Thread {
                    algo: self,
                    rank,
                    block,
                    buffers: &buffers,
                    registers,
                };
                let mut code = vec![Instruction::After(Vec::new())];
                if block.send.max(block.recv).is_some_and(|peer| peer >= ranks) {
                    code.push(Instruction::Never);
                }
                for loaded in load(&block.steps) {
                    for &dependency in &loaded.dependencies {
                        waits.push((number, code.len(), dependency));
                        code.push(Instruction::Never);
                    }
                    let last = loaded.steps[loaded.steps.len() - 1];
                    for (first, step) in (0..last.count)
                        .step_by(chunks_per_message)
                        .cartesian_product(&loaded.steps)
                    {
                        let piece = first..last.count.min(first + chunks_per_message);
                        if thread.perform(step, piece, &mut code).is_none() {
                            code.push(Instruction::Never);
                        }
                    }
                    let index = code.len() - 1;
                    announcements.extend(last.announces.then_some((
                        number,
                        loaded.number,
                        At { lane, index },
                    )));
                }
                codes.push(code);
            }
            for (waiter, index, (block, step)) in waits {
                if let Some(announcement) = announcements
                    .iter()
                    .find(|other| other.0 == block && other.1 >= step)
                {
                    codes[waiter][index] = Instruction::After(vec![announcement.2]);
                }
            }
            machine.add_lanes(rank, codes);
        }
        machine
    }
}

fn load(steps: &[Step]) -> Vec<Loaded<'_>> {
    let (mut loaded, mut dependencies, mut counted): (Vec<Loaded<'_>>, _, _) =
        (Vec::new(), Vec::new(), 0);
    for step in steps {
        dependencies.extend(step.dependency);
        if step.kind == "nop" {
            continue;
        }
        let merges = |last: &&mut Loaded<'_>| {
            let before = last.steps[last.steps.len() - 1];
            [&before.kind, &step.kind] == ["re"; 2]
                && (before.destination, before.source.0) == (step.destination, step.source.0)
                && !before.announces
                && step.dependency.is_none()
        };
        if let Some(last) = loaded.last_mut().filter(merges) {
            last.steps.push(step);
            last.number = counted;
            counted += 1;
        } else {
            counted += dependencies.len().max(1);
            loaded.push(Loaded {
                steps: vec![step],
                dependencies: std::mem::take(&mut dependencies),
                number: counted - 1,
            });
        }
    }
    loaded
}

struct Thread<'a> {
    algo: &'a Algo,
    rank: usize,
    block: &'a Block,
    buffers: &'a [Cells; 3],
    registers: Cells,
}

impl Thread<'_> {
    /// Appends the work on some chunks of a step. `None` if they or a peer do not exist.
    fn perform(&self, step: &Step, piece: Cells, code: &mut Vec<Instruction>) -> Option<()> {
        let cells = |(buffer, offset): Operand| {
            let buffer = &self.buffers["ios".find(buffer)?];
            let start = buffer.start + usize::try_from(offset).ok()?;
            (start + piece.end <= buffer.end).then(|| start + piece.start..start + piece.end)
        };
        let (source, destination, kind) =
            (cells(step.source), cells(step.destination), &step.kind[..]);
        let (comm_id, own) = (self.block.channel, self.rank);
        let queue = |from, to| (from != to).then_some(Queue { comm_id, from, to });
        let outward = self.block.send.and_then(|to| queue(own, to));
        let inward = self.block.recv.and_then(|from| queue(from, own));
        let passing = self.registers.start..self.registers.start + piece.len();
        let sends = kind.ends_with('s');
        if sends {
            code.push(Instruction::Room {
                queue: outward?,
                depth: if self.algo.protocol == "Simple" { 2 } else { 8 },
            });
        }
        let mut await_now =
            |request| code.extend([request, Instruction::Wait(code.len()..code.len() + 1)]);
        match kind {
            "cpy" => code.push(Instruction::Copy {
                from: source?,
                into: destination?,
            }),
            "re" => code.push(Instruction::Reduce {
                left: destination.clone()?,
                right: source?,
                into: destination?,
            }),
            "s" => await_now(Instruction::Send {
                queue: outward?,
                data: source?,
                buffered: true,
            }),
            _ => {
                let with = if kind.starts_with("rr") {
                    Some((source?, Side::Right))
                } else {
                    None
                };
                let into = if sends {
                    passing.clone()
                } else {
                    destination.clone()?
                };
                await_now(Instruction::Recv {
                    queue: inward?,
                    into,
                    with,
                });
                if sends {
                    await_now(Instruction::Send {
                        queue: outward?,
                        data: passing.clone(),
                        buffered: true,
                    });
                }
                if kind.ends_with("cs") {
                    code.push(Instruction::Copy {
                        from: passing,
                        into: destination?,
                    });
                }
            }
        }
        Some(())
    }
}
