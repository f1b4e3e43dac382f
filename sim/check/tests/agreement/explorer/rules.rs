//! The rules by which the checker is, as documented, stricter than a run.

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_schedule::Collective;

use super::{At, Cells, Instruction, Machine, Queue};

impl Machine {
    /// Whether some element moves to another place in its block, or to a block of another length.
    /// For a machine whose calls go by contract.
    pub fn displaces_data(&self) -> bool {
        let differ = |a: &Cells, b: &Cells| self.places[a.clone()] != self.places[b.clone()];
        let in_transit = self.messages().into_iter().any(|ends| {
            let [send, receive] = ends.map(|end| self.instruction(end).footprint());
            differ(&send.reads[0], &receive.writes)
        });
        in_transit
            || self
                .instructions()
                .any(|(_, instruction)| match instruction {
                    Instruction::Recv {
                        into,
                        with: Some((from, _)),
                        ..
                    }
                    | Instruction::Copy { from, into } => differ(from, into),
                    Instruction::Reduce { left, right, into } => {
                        differ(left, into) || differ(right, into)
                    }
                    Instruction::Collective(part) => {
                        let input = |member: usize| {
                            self.instruction(part.needs[member]).footprint().reads[0].start
                        };
                        let operands = part.output_rule.iter().flat_map(|rule| &rule.operands);
                        let mut cells = part.output.clone().zip(operands);
                        (part.collective == Some(Collective::Exscan)
                            && differ(&part.input, &part.output))
                            || cells.any(|(cell, operands)| {
                                operands.iter().any(|from| {
                                    self.places[input(from.rank) + from.index] != self.places[cell]
                                })
                            })
                    }
                    _ => false,
                })
    }

    /// Lets a member leave anything but a barrier before the others have come. For calls with no data.
    pub fn hurried(mut self) -> Self {
        for instruction in self.lanes.iter_mut().flat_map(|lane| &mut lane.code) {
            if let Instruction::Collective(part) = instruction
                && part.collective != Some(Collective::Barrier)
            {
                (part.needs, part.output_rule) = (Vec::new(), None);
            }
        }
        self
    }

    /// Whether it finishes if each rank runs one call, or one run of sends and receives, at a time,
    /// and that only together with everything that it communicates with.
    pub fn finishes_in_rounds(&self) -> bool {
        let mut partners: BTreeMap<At, Vec<At>> = BTreeMap::new();
        for [send, receive] in self.messages() {
            partners.extend([(send, vec![receive]), (receive, vec![send])]);
        }
        // Each lane's groups, the first last.
        let mut groups: Vec<Vec<Vec<At>>> = vec![Vec::new(); self.lanes.len()];
        let mut follows_message = false;
        for (at, instruction) in self.instructions() {
            let is_message = partners.contains_key(&at);
            if let Instruction::Collective(part) = instruction {
                partners.insert(at, part.needs.clone());
            }
            if is_message && follows_message {
                groups[at.lane][0].push(at);
            } else if partners.contains_key(&at) {
                groups[at.lane].insert(0, vec![at]);
            }
            follows_message = is_message;
        }
        while groups.iter().any(|lane| !lane.is_empty()) {
            let mut round = (0..groups.len())
                .filter(|&lane| !groups[lane].is_empty())
                .collect_vec();
            for _ in 0..groups.len() {
                let before = round.clone();
                let current = |lane: usize| groups[lane].last().unwrap();
                let is_there = |at: &At| before.contains(&at.lane) && current(at.lane).contains(at);
                round.retain(|&lane| {
                    current(lane)
                        .iter()
                        .flat_map(|at| &partners[at])
                        .all(is_there)
                });
            }
            if round.is_empty() {
                return false;
            }
            round.into_iter().for_each(|lane| _ = groups[lane].pop());
        }
        true
    }

    /// Each send with its receive.
    fn messages(&self) -> Vec<[At; 2]> {
        let mut ends: BTreeMap<Queue, (Vec<At>, Vec<At>)> = BTreeMap::new();
        for (at, instruction) in self.instructions() {
            match instruction {
                Instruction::Send { queue, .. } => ends.entry(*queue).or_default().0.push(at),
                Instruction::Recv { queue, .. } => ends.entry(*queue).or_default().1.push(at),
                _ => {}
            }
        }
        let pairs = ends
            .into_values()
            .flat_map(|(sends, receives)| sends.into_iter().zip(receives));
        pairs.map(<[At; 2]>::from).collect()
    }

    pub(super) fn instructions(&self) -> impl Iterator<Item = (At, &Instruction)> {
        let lanes = self.lanes.iter().map(|lane| &lane.code).enumerate();
        let all =
            lanes.flat_map(|(lane, code)| (0..code.len()).map(move |index| At { lane, index }));
        all.map(|at| (at, self.instruction(at)))
    }
}
