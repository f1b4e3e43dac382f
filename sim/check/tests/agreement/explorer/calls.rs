//! Calls of other collectives, splits and creations of groups.

use itertools::Itertools;
use quadrille_check::Kind;
use quadrille_schedule::{
    Collective, CollectiveOp, Counts, Link, OpRef, Placement, Schedule, ScheduledCall, Slice,
};

use super::flatten::{Frame, Member};
use super::machine::overlap;
use super::values::{Element, Rounding};
use super::{At, Cells, Contract, Instruction, Machine, flatten, telling_counts};

/// The size of an element, by which sub-collectives get their algorithms.
pub const ELEMENT_BYTES: usize = 4;

/// What a sub-collective does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Calls {
    /// Each member's share of its algorithm runs as a lane of its own.
    Inlined,
    /// The worst that its contract permits: it waits for all members, reads all of its input, writes
    /// all of its output, and rounds like no other.
    ByContract,
}

/// One member's part in something that a group does.
#[derive(Clone, Debug, Default)]
pub struct Part {
    /// `None` for a split or a creation.
    pub(super) collective: Option<Collective>,
    /// It ends once these have been performed.
    pub(super) needs: Vec<At>,
    pub(super) input: Cells,
    pub(super) output: Cells,
    /// What it may write.
    pub(super) workspace: Cells,
    /// Whether no member's algorithm writes where its input is, even in place.
    pub(super) spares_input: bool,
    /// For a call that is not inlined.
    pub(super) output_rule: Option<OutputRule>,
}

/// How a member's output follows from the members' inputs. Its ranks index [`Part::needs`].
#[derive(Clone, Debug)]
pub(super) struct OutputRule {
    /// Each output cell's operands.
    pub operands: Vec<Vec<Element>>,
    /// The members that it would hear from at any count.
    pub senders: Vec<usize>,
    /// That of the first output cell.
    pub rounding: Rounding,
    pub averages: bool,
}

impl Frame<'_> {
    /// Each member's part, if all make the same call and it has an algorithm.
    pub(super) fn parts(&self, ops: &[OpRef], machine: &mut Machine) -> Option<Vec<Part>> {
        let colls = ops.iter().filter_map(|&at| self.schedule.collective_op(at));
        let calls = colls.map(|coll| match coll {
            CollectiveOp::Call(call) => Ok(call),
            other => Err(matches!(other, CollectiveOp::Split { .. })),
        });
        let sort = |it: &ScheduledCall| (it.collective, it.root, it.average, it.algorithm.clone());
        if !calls.clone().map(|call| call.map(sort)).all_equal() {
            return None;
        }
        let needs = ops.iter().map(|&op| self.at(op)).collect();
        let part = Part {
            needs,
            ..Part::default()
        };
        let mut parts = vec![part; ops.len()];
        let Ok(calls) = calls.collect::<Result<Vec<&ScheduledCall>, _>>() else {
            return Some(parts);
        };
        let number = match self.schedule.link(self.schedule.instance_at(ops[0])?) {
            Link::Callee(number) => *number as usize,
            Link::Refused(_) => return None,
            Link::Nothing => {
                let placement = |(call, member)| self.schedule.placement_of(call, member);
                let mut placements = calls.iter().copied().zip(0..).filter_map(placement);
                assert!(!placements.all_equal(), "a proper call was not linked");
                machine.mixes_placements = true;
                return None;
            }
        };
        let callee = &self.schedule.callees()[number];
        let in_place = callee.case().placement == Placement::InPlace;
        for (part, (at, call)) in parts.iter_mut().zip(ops.iter().zip(&calls)) {
            part.collective = Some(call.collective);
            part.input = self.cells(at.rank, call.input);
            part.output = self.cells(at.rank, call.output);
            part.workspace = match in_place && call.collective == Collective::ReduceScatter {
                true => part.input.clone(),
                false => part.output.clone(),
            };
            if !in_place && overlap(&part.input, &part.output) {
                machine.malformed.insert(Kind::Race);
            }
        }
        let Some(contract) = self.contract(ops, &calls) else {
            machine.malformed.insert(Kind::SizeMismatch);
            return Some(parts);
        };
        let averages = calls[0].average;
        machine.averages |= averages;
        if self.calls == Calls::Inlined {
            let counts = |number| contract.counts.get(number);
            let bytes = callee
                .case()
                .selection_bytes(&counts, ELEMENT_BYTES as u64)?;
            let chosen = callee
                .alternatives
                .iter()
                .rfind(|one| one.bytes_min <= bytes)?;
            inline(&chosen.schedule, &contract, averages, &mut parts, machine);
            return Some(parts);
        }
        let specs = || callee.schedules().map(Schedule::spec);
        let is_personal = matches!(contract.collective, Collective::Scan | Collective::Exscan)
            || specs().any(|spec| spec.allows.rank_dependent_order);
        let len = parts[0].input.len();
        let spares_input = !in_place
            || callee.schedules().all(|one| {
                let alone = flatten(one, &telling_counts(one), Calls::ByContract);
                !alone
                    .instructions()
                    .any(|(at, _)| alone.overwrites_input(at))
            });
        for (member, part) in parts.iter_mut().enumerate() {
            let operands = contract.promised(member);
            let rounding = Rounding {
                callee: number,
                len,
                index: operands.iter().flatten().next().map_or(0, |it| it.index),
                member: is_personal.then_some(member),
                keeps_order: specs().all(|spec| !spec.commutative),
            };
            part.spares_input = spares_input;
            let senders = contract.senders(member);
            part.output_rule = Some(OutputRule {
                operands,
                senders,
                rounding,
                averages,
            });
        }
        Some(parts)
    }

    /// The call that the members' buffers make, unless their lengths contradict each other.
    fn contract(&self, ops: &[OpRef], calls: &[&ScheduledCall]) -> Option<Contract> {
        let (collective, root, ranks) = (calls[0].collective, calls[0].root as usize, calls.len());
        let lens = |member: usize, slice: Slice, parts: usize| {
            let part = |index| slice.chunk(parts as u32, index).unwrap();
            let len = |index| self.cells(ops[member].rank, part(index)).len();
            (0..parts as u32).map(len).collect_vec()
        };
        let input = |member: usize, parts| lens(member, calls[member].input, parts);
        let counts = match collective {
            Collective::Alltoall => (0..ranks).flat_map(|from| input(from, ranks)).collect(),
            Collective::Allgather | Collective::Gather => {
                (0..ranks).flat_map(|from| input(from, 1)).collect()
            }
            Collective::ReduceScatter | Collective::Scatter => input(root, ranks),
            _ => input(root, 1).repeat(ranks),
        };
        let counts = Counts::PerRank(counts.into_iter().map(|len| len as u64).collect());
        let contract = Contract {
            collective,
            ranks,
            root,
            counts,
        };
        let fits = |member, slice, parts: Vec<usize>| lens(member, slice, parts.len()) == parts;
        let agrees = |(member, call): (usize, &&ScheduledCall)| {
            fits(member, call.input, contract.input_parts(member))
                && fits(member, call.output, contract.output_parts(member))
        };
        calls.iter().enumerate().all(agrees).then_some(contract)
    }
}

/// Adds the lanes of one use of `callee`, and makes each part wait for its own lane alone.
fn inline(
    callee: &Schedule,
    contract: &Contract,
    averages: bool,
    parts: &mut [Part],
    machine: &mut Machine,
) {
    let mut members = Vec::new();
    for (member, part) in parts.iter().enumerate() {
        let (post, mut input) = (part.needs[member], part.input.clone());
        let mut prologue = vec![Instruction::After(vec![post])];
        if callee.spec().allows.writes_input && !overlap(&input, &part.workspace) {
            input = machine.allocate(input.len());
            prologue.push(Instruction::Copy {
                from: part.input.clone(),
                into: input.clone(),
            });
        }
        members.push(Member {
            rank: machine.lanes[post.lane].rank,
            buffers: vec![input, part.output.clone()],
            prologue,
            first_lane: 0,
        });
    }
    let frame = Frame {
        schedule: callee,
        counts: &contract.counts,
        members,
        calls: Calls::Inlined,
    };
    for (part, lane) in parts.iter_mut().zip(frame.add_to(machine)) {
        let code = &mut machine.lanes[lane].code;
        code.extend(averages.then(|| Instruction::Divide {
            data: part.output.clone(),
            by: contract.ranks,
        }));
        part.needs = vec![At {
            lane,
            index: code.len() - 1,
        }];
    }
}
