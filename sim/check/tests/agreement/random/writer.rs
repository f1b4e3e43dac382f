//! Appends to all ranks' steps in one global order, and waits for a request when its memory is needed.

use std::sync::Arc;

use itertools::Itertools;
use quadrille_schedule::{
    Arguments, Buffer, Case, Collective, Length, Lengths, Position, Rank, Side, Slice, Spec,
};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use super::{Style, choice};
use crate::script::{Creation, Name, RankScript, Request, Scratch, Script, Step, WORLD, slice};

/// A slice on a rank.
#[derive(Clone, Copy, PartialEq)]
pub struct Held {
    pub rank: usize,
    pub slice: Slice,
}

pub struct Writer<'a> {
    pub rng: &'a mut StdRng,
    pub style: Style,
    pub script: Script,
    /// How many more times a task may be cut into chunks.
    pub cuts_left: u32,
    blocking_share: f64,
    /// For each buffer of each rank, the lengths of its blocks.
    blocks: Vec<Vec<Vec<Length>>>,
    /// Each rank's requests that are not yet awaited.
    open: Vec<Vec<(Name, Step)>>,
    groups: Vec<(Name, Vec<usize>)>,
    names: Name,
}

impl<'a> Writer<'a> {
    pub fn new(spec: Spec, case: &Case, style: Style, rng: &'a mut StdRng) -> Self {
        let ranks = case.ranks() as usize;
        let blocks = |rank| {
            [Buffer::INPUT, Buffer::OUTPUT]
                .map(|buffer| case.shape(Rank(rank), buffer).lengths().collect())
                .into()
        };
        Self {
            style,
            script: Script {
                spec,
                case: case.clone(),
                ranks: vec![RankScript::default(); ranks],
            },
            cuts_left: rng.random_range(0..3),
            blocking_share: if style.plain {
                1.0
            } else {
                *[0.0, 0.5, 1.0].choose(rng).unwrap()
            },
            blocks: (0..case.ranks()).map(blocks).collect(),
            open: vec![Vec::new(); ranks],
            groups: vec![(WORLD, (0..ranks).collect())],
            names: 0,
            rng,
        }
    }

    pub fn finish(mut self) -> Script {
        for (rank, open) in self.script.ranks.iter_mut().zip(self.open) {
            rank.steps.extend(wait_for(&open));
        }
        self.script
    }

    pub fn chance(&mut self, probability: f64) -> bool {
        self.rng.random_bool(probability)
    }

    /// Moves `from` to `into`, and on the way reduces it with a slice there, if one is given.
    pub fn transfer(&mut self, from: Held, into: Held, with: Option<(Slice, Side)>) {
        let is_own = from.rank == into.rank;
        let by_message = !is_own
            || (!self.style.plain
                && from.slice.buffer().index() > 1
                && from != into
                && self.chance(0.1));
        if by_message {
            let (name, (group, members)) = (self.name(), self.group_with(&[from.rank, into.rank]));
            let peer = |rank| members.iter().position(|&member| member == rank).unwrap() as i64;
            let send = Request::Send {
                data: from.slice,
                peer: peer(into.rank),
            };
            let receive = Request::Recv {
                into: into.slice,
                with,
                peer: peer(from.rank),
            };
            self.post(from.rank, name, group, send, !is_own);
            return self.post(into.rank, name, group, receive, true);
        }
        let (rank, from, into) = (into.rank, from.slice, into.slice);
        let step = match with.map(|(with, side)| side.arrange(from, with)) {
            Some((left, right)) => Step::Reduce { left, right, into },
            None => Step::Copy { from, into },
        };
        self.push(rank, step);
    }

    /// A call among the ranks of `inputs`, in their order.
    pub fn call(
        &mut self,
        mut collective: Collective,
        root: usize,
        inputs: &[Held],
        outputs: &[Held],
    ) {
        use Collective::*;
        if self.script.case.collective == Barrier && self.chance(0.85) {
            collective = Barrier;
        }
        let name = self.name();
        let group = self.group_of(&inputs.iter().map(|held| held.rank).collect_vec());
        let commutative = self.script.spec.commutative || self.chance(0.1);
        let named = choice(
            ["first", "second"].choose(self.rng).unwrap(),
            self.style.call_depth - 1,
            commutative,
        );
        let algorithm = self.chance(0.4).then(|| Arc::new(named));
        for (input, output) in inputs.iter().zip(outputs) {
            let mut arguments = Arguments::new(collective, Some(input.slice), Some(output.slice));
            (arguments.root, arguments.algorithm) = (root as i64, algorithm.clone());
            arguments.average =
                self.style.averages && matches!(collective, Allreduce | Reduce | ReduceScatter);
            self.post(input.rank, name, group, Request::Call(arguments), true);
        }
    }

    /// New memory on `rank` that is cut as `model` is.
    pub fn scratch(&mut self, rank: usize, model: Held) -> Held {
        if model.slice.is_empty() {
            return Held { rank, ..model };
        }
        let (start, end) = (model.slice.start(), model.slice.end());
        let lengths = self.lengths(model);
        let number = |length: &Length| match *length {
            Length::Count(number) => number as i64,
            Length::Fixed(_) => 0,
        };
        let scratch = match lengths[0] {
            Length::Fixed(len) => Scratch::Elements(len),
            _ => Scratch::Parts(
                lengths
                    .iter()
                    .step_by(self.script.case.granule() as usize)
                    .map(number)
                    .collect(),
            ),
        };
        let range = [start, end].map(|at| Position {
            block: at.block - start.block,
            ..at
        });
        let held = self.allocate(rank, scratch, lengths.clone(), range);
        match !self.style.plain && self.chance(0.5) {
            true => self.allocate(rank, Scratch::Like(held.slice), lengths, range),
            false => held,
        }
    }

    /// New memory on `rank` that is as long as `model`.
    pub fn temporary(&mut self, rank: usize, model: Held) -> Held {
        match self.script.case.lengths.clone() {
            Lengths::Exact(counts) if !model.slice.is_empty() && self.chance(0.5) => {
                let lens = self.lengths(model).into_iter().map(|length| match length {
                    Length::Count(number) => counts.get(number).unwrap(),
                    Length::Fixed(len) => len.into(),
                });
                let (lens, start, end) =
                    (lens.collect_vec(), model.slice.start(), model.slice.end());
                let whole: u64 = lens[..(end.block - start.block) as usize].iter().sum();
                let len = (whole + end.fraction.of(lens[lens.len() - 1])
                    - start.fraction.of(lens[0])) as u32;
                self.allocate(
                    rank,
                    Scratch::Elements(len),
                    vec![Length::Fixed(len)],
                    [0, 1].map(Position::at_block),
                )
            }
            _ => self.scratch(rank, model),
        }
    }

    fn lengths(&self, Held { rank, slice }: Held) -> Vec<Length> {
        self.blocks[rank][slice.buffer().index()]
            [slice.start().block as usize..slice.end().blocks_begun() as usize]
            .to_vec()
    }

    fn allocate(
        &mut self,
        rank: usize,
        scratch: Scratch,
        lengths: Vec<Length>,
        [start, end]: [Position; 2],
    ) -> Held {
        self.script.ranks[rank].scratch.push(scratch);
        self.blocks[rank].push(lengths);
        Held {
            rank,
            slice: slice(self.blocks[rank].len() - 1, start, end),
        }
    }

    fn post(&mut self, rank: usize, name: Name, group: Name, request: Request, may_block: bool) {
        let blocks = may_block && self.chance(self.blocking_share);
        let step = Step::Post {
            name,
            group,
            request,
            blocks,
        };
        self.push(rank, step.clone());
        self.open[rank].extend((!blocks).then_some((name, step)));
    }

    pub fn push(&mut self, rank: usize, step: Step) {
        let script = &self.script;
        let is_due = |(name, open): &(Name, Step)| match step {
            Step::Post { name: own, .. } if own == *name => false,
            _ => script.conflict(rank, open, &step) || self.rng.random_bool(0.2),
        };
        let (due, open): (Vec<_>, _) = self.open[rank].drain(..).partition(is_due);
        self.open[rank] = open;
        self.script.ranks[rank].steps.extend(wait_for(&due));
        let is_early =
            self.style.sends_early && matches!(step.request(), Some(Request::Send { .. }));
        let can_pass = |earlier: &&Step| {
            let is_inward = matches!(earlier.request(), Some(Request::Recv { .. }))
                || matches!(earlier, Step::Copy { .. } | Step::Reduce { .. });
            is_early && is_inward && !self.script.conflict(rank, earlier, &step)
        };
        let earlier = self.script.ranks[rank].steps.iter().rev();
        let passed = earlier.take_while(can_pass).count();
        let steps = &mut self.script.ranks[rank].steps;
        steps.insert(steps.len() - passed, step);
    }

    /// Some group that holds `ranks`.
    fn group_with(&mut self, ranks: &[usize]) -> (Name, Vec<usize>) {
        if self.style.groups && self.groups.len() < 4 && self.chance(0.25) {
            self.make_group(&ranks.iter().copied().unique().collect_vec());
        }
        let holding = self
            .groups
            .iter()
            .filter(|(_, members)| ranks.iter().all(|rank| members.contains(rank)));
        (*holding.collect_vec().choose(self.rng).unwrap()).clone()
    }

    /// A group of exactly `members`.
    fn group_of(&mut self, members: &[usize]) -> Name {
        match self.groups.iter().rfind(|group| group.1 == members) {
            Some(&(name, _)) if self.rng.random_bool(0.6) => name,
            _ => self.make_group(members),
        }
    }

    fn make_group(&mut self, members: &[usize]) -> Name {
        let (name, (parent, all)) = (self.name(), self.group_with(members));
        let place = |among: &[usize], rank: usize| among.iter().position(|&other| other == rank);
        let within = members
            .iter()
            .map(|&rank| place(&all, rank).unwrap() as i64)
            .collect_vec();
        let (sort, lazy, rest) = (
            self.rng.random_range(0..4),
            self.chance(0.5),
            self.chance(0.5).then_some(0),
        );
        for &rank in &all {
            let creation = match (sort, place(members, rank)) {
                (0, _) => Creation::Light(within.clone()),
                (1, _) => Creation::Created {
                    members: within.clone(),
                    lazy,
                },
                (_, Some(place)) => Creation::Split {
                    color: Some(7),
                    key: place as i128 - 1,
                },
                (_, None) => Creation::Split {
                    color: rest,
                    key: 0,
                },
            };
            let step = Step::Group {
                name,
                parent,
                creation,
            };
            self.push(rank, step);
        }
        self.groups.push((name, members.to_vec()));
        if sort > 1 && rest.is_some() {
            let others = all.into_iter().filter(|rank| !members.contains(rank));
            self.groups.push((name, others.collect()));
        }
        name
    }

    fn name(&mut self) -> Name {
        self.names += 1;
        self.names
    }
}

fn wait_for(requests: &[(Name, Step)]) -> Option<Step> {
    (!requests.is_empty()).then(|| Step::Wait(requests.iter().map(|it| it.0).collect()))
}
