//! Random ways from a collective's inputs to its outputs.

use itertools::Itertools;
use quadrille_schedule::Collective::*;
use quadrille_schedule::{Buffer, Placement, Rank, Side, Slice};
use rand::Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::writer::{Held, Writer};
use crate::script::Step;

impl Writer<'_> {
    /// Writes the whole algorithm.
    pub fn serve(&mut self) {
        let case = self.script.case.clone();
        let collective = case.collective.even();
        let (ranks, root) = (case.ranks() as usize, case.root.index());
        let whole = |rank: usize, buffer| {
            let shape = case.shape(Rank(rank as u32), buffer);
            let slice = shape.whole(buffer).canonical();
            Held { rank, slice }
        };
        let [mut inputs, outputs] = [Buffer::INPUT, Buffer::OUTPUT]
            .map(|buffer| (0..ranks).map(|rank| whole(rank, buffer)).collect_vec());
        let overwrites = collective == Alltoall && case.placement == Placement::InPlace;
        if self.chance(if overwrites { 0.95 } else { 0.1 }) {
            inputs = inputs
                .into_iter()
                .map(|input| self.moved(input, input.rank))
                .collect();
        }
        if collective != Custom && self.calls(0.25) {
            return self.call(collective, root, &inputs, &outputs);
        }
        let sources = if collective.input(false) < collective.input(true) {
            &inputs[root..=root]
        } else {
            &inputs[..]
        };
        let targets = if collective.output(false) < collective.output(true) {
            &outputs[root..=root]
        } else {
            &outputs[..]
        };
        let (hub, via_hub) = (self.rng.random_range(0..ranks), self.chance(0.35));
        let mut order = (0..ranks).collect_vec();
        order.shuffle(self.rng);
        match collective {
            Custom => (0..self.rng.random_range(1..4)).for_each(|_| self.phase(&inputs)),
            Scan => (0..ranks)
                .rev()
                .for_each(|rank| self.deliver(&inputs[..=rank], &outputs[rank..=rank])),
            Exscan => (1..ranks)
                .rev()
                .for_each(|rank| self.deliver(&inputs[..rank], &outputs[rank..=rank])),
            Allgather | Gather => {
                let hub = via_hub.then(|| [self.scratch(hub, targets[0])]);
                for part in order {
                    self.deliver(
                        &inputs[part..=part],
                        &chunks(hub.as_ref().map_or(targets, |hub| &hub[..]), ranks, part),
                    );
                }
                hub.iter().for_each(|hub| self.deliver(hub, targets));
            }
            ReduceScatter | Scatter => {
                let hub = via_hub.then(|| [self.scratch(hub, sources[0])]);
                hub.iter().for_each(|hub| self.deliver(sources, hub));
                for part in order {
                    self.deliver(
                        &chunks(hub.as_ref().map_or(sources, |hub| &hub[..]), ranks, part),
                        &outputs[part..=part],
                    );
                }
            }
            Alltoall => {
                for (&from, &to) in order.iter().cartesian_product(&order) {
                    self.deliver(
                        &chunks(&inputs[from..=from], ranks, to),
                        &chunks(&outputs[to..=to], ranks, from),
                    );
                }
            }
            _ => self.deliver(sources, targets),
        }
    }

    /// One step of a program: some ranks get the sum over some ranks, and say so.
    fn phase(&mut self, inputs: &[Held]) {
        let count = self.rng.random_range(inputs.len().min(2)..=inputs.len());
        let sources = inputs
            .choose_multiple(self.rng, count)
            .copied()
            .collect_vec();
        let targets = sources
            .iter()
            .map(|&source| self.scratch(source.rank, source))
            .collect_vec();
        self.deliver(&sources, &targets);
        let contributors = sources
            .iter()
            .map(|source| source.rank as i64)
            .collect_vec();
        for target in targets {
            if self.chance(0.6) {
                let (data, contributors) = (target.slice, contributors.clone());
                self.push(target.rank, Step::Expect { data, contributors });
            }
        }
    }

    /// Puts the reduction of `sources` into each of `targets`.
    fn deliver(&mut self, sources: &[Held], targets: &[Held]) {
        let ranks = |helds: &[Held]| helds.iter().map(|held| held.rank).collect_vec();
        let (size, is_symmetric) = (sources.len(), ranks(sources) == ranks(targets));
        let (count, first) = (self.rng.random_range(2..4), sources[0].slice);
        let can_cut = !self.style.plain
            || (first.end().block - first.start().block).is_multiple_of(count as u32);
        if self.cuts_left > 0 && can_cut && self.chance(0.4) {
            self.cuts_left -= 1;
            (0..count).for_each(|index| {
                self.deliver(
                    &chunks(sources, count, index),
                    &chunks(targets, count, index),
                )
            });
        } else if is_symmetric && self.calls(if size > 1 { 0.2 } else { 0.05 }) {
            self.call(Allreduce, 0, sources, targets);
        } else if size > 1 && self.calls(0.25) {
            let own = |member: usize| chunks(sources, size, member)[member];
            let in_place = sources.iter().all(|source| self.is_spare(*source)) && self.chance(0.7);
            let parts = (0..size)
                .map(|member| {
                    if in_place {
                        own(member)
                    } else {
                        self.scratch(sources[member].rank, own(member))
                    }
                })
                .collect_vec();
            self.call(ReduceScatter, 0, sources, &parts);
            match is_symmetric {
                true => self.call(Allgather, 0, &parts, targets),
                false => (0..size)
                    .for_each(|member| self.spread(parts[member], &chunks(targets, size, member))),
            }
        } else if size > 1 && targets.len() > 1 && self.chance(0.3) {
            // Each half of the targets gets a sum of its own.
            let halves = targets.chunks(targets.len() / 2).collect_vec();
            let sums = halves
                .iter()
                .map(|_| self.reduce(sources, &[], false))
                .collect_vec();
            sums.into_iter()
                .zip(halves)
                .for_each(|(sum, half)| self.spread(sum, half));
        } else {
            let sum = self.reduce(sources, targets, true);
            self.spread(sum, targets);
        }
    }

    /// Reduces along a random tree, perhaps straight into one of `targets`.
    fn reduce(&mut self, sources: &[Held], targets: &[Held], is_last_use: bool) -> Held {
        let mut operands = sources.to_vec();
        if self.script.spec.commutative || self.chance(0.1) {
            operands.shuffle(self.rng);
        }
        while operands.len() > 1 {
            let by_call = self.calls(0.3);
            let width = if by_call {
                self.rng.random_range(2..=operands.len())
            } else {
                2
            };
            let start = self.rng.random_range(0..=operands.len() - width);
            let host = self.rng.random_range(0..width);
            let merged = operands.drain(start..start + width).collect_vec();
            let own = merged[host];
            let is_spare = !sources.contains(&own) || (is_last_use && self.is_spare(own));
            let into = match targets.iter().find(|target| target.rank == own.rank) {
                Some(&target) if self.chance(0.5) => target,
                _ if is_spare && self.chance(0.6) => own,
                _ => self.temporary(own.rank, own),
            };
            if by_call {
                self.call(Reduce, host, &merged, &only_on(into, &merged));
            } else {
                let other = if self.chance(0.25) {
                    self.moved(merged[1 - host], own.rank)
                } else {
                    merged[1 - host]
                };
                let side = [Side::Right, Side::Left][host];
                self.transfer(other, into, Some((own.slice, side)));
            }
            operands.insert(start, into);
        }
        operands[0]
    }

    /// Copies along a random tree.
    fn spread(&mut self, mut source: Held, targets: &[Held]) {
        if self.chance(0.07) {
            let relay = self.rng.random_range(0..self.script.ranks.len());
            source = self.moved(source, relay);
        }
        let mut targets = targets.to_vec();
        targets.shuffle(self.rng);
        let size = targets.len();
        if let Some(root) = targets.iter().position(|target| target.rank == source.rank)
            && size > 1
            && self.calls(0.3)
        {
            let inputs = only_on(source, &targets);
            if self.chance(0.6) {
                return self.call(Broadcast, root, &inputs, &targets);
            }
            let parts = (0..size)
                .map(|member| chunks(&targets, size, member)[member])
                .collect_vec();
            self.call(Scatter, root, &inputs, &parts);
            return self.call(Allgather, 0, &parts, &targets);
        }
        let mut holders = vec![source];
        for target in targets {
            let from = if target.rank == source.rank {
                source
            } else {
                *holders.choose(self.rng).unwrap()
            };
            self.transfer(from, target, None);
            holders.push(target);
        }
    }

    fn moved(&mut self, from: Held, rank: usize) -> Held {
        let into = self.scratch(rank, from);
        self.transfer(from, into, None);
        into
    }

    /// Whether a source may be overwritten once it has been read.
    fn is_spare(&self, Held { rank, slice }: Held) -> bool {
        let (case, allows) = (&self.script.case, self.script.spec.allows);
        !matches!(case.collective, Scan | Exscan | Custom)
            && (slice.buffer() != Buffer::INPUT
                || allows.writes_input
                || case.input_is_writable(Rank(rank as u32)))
    }

    fn calls(&mut self, probability: f64) -> bool {
        self.style.call_depth > 0 && self.chance(probability)
    }
}

/// Chunk `index` of each.
fn chunks(helds: &[Held], count: usize, index: usize) -> Vec<Held> {
    let chunk = |held: &Held| Held {
        slice: held.slice.chunk(count as u32, index as u32).unwrap(),
        ..*held
    };
    helds.iter().map(chunk).collect()
}

/// What each of `members` passes for a buffer that only the root has.
fn only_on(root: Held, members: &[Held]) -> Vec<Held> {
    let passed = |&Held { rank, .. }: &Held| match rank == root.rank {
        true => root,
        false => Held {
            rank,
            slice: Slice::EMPTY,
        },
    };
    members.iter().map(passed).collect()
}
