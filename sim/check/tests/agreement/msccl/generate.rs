//! Makes up MSCCL files, by dealing a random schedule's steps out to thread blocks.

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_schedule::Collective::*;
use quadrille_schedule::{Case, Layout, Lengths, Placement, Rank, Slice, Spec};
use rand::Rng;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::model::{Algo, Block, Gpu, Operand, Step};
use crate::random::{self, Style};
use crate::script::{self, RankScript, Request, Scratch};

/// A slice, and whether it is written.
type Use = (Slice, bool);

/// A file and its root.
pub fn generate(rng: &mut StdRng) -> (Algo, usize) {
    let collective = *[
        Allreduce,
        Allreduce,
        Allreduce,
        Allgather,
        ReduceScatter,
        Alltoall,
        Reduce,
        Broadcast,
        Gather,
        Scatter,
    ]
    .choose(rng)
    .unwrap();
    let (ranks, granule) = *[(2, 1), (2, 2), (2, 3), (2, 4), (3, 1), (3, 1), (3, 2)]
        .choose(rng)
        .unwrap();
    let root = if collective.has_root() {
        rng.random_range(0..ranks)
    } else {
        0
    };
    let case = Case {
        root: Rank(root as u32),
        placement: if rng.random() {
            Placement::InPlace
        } else {
            Placement::OutOfPlace
        },
        lengths: Lengths::Equal {
            granule: granule as u32,
        },
        ..Case::new(collective, Layout::single_node(ranks as u64).unwrap())
    };
    let mut spec = Spec::new("file");
    (spec.commutative, spec.allows.writes_input) = (true, rng.random_bool(0.1));
    let style = Style {
        plain: true,
        sends_early: rng.random_bool(0.7),
        ..Style::default()
    };
    let script = random::write(spec, &case, style, rng);
    let channels = if ranks == 2 {
        rng.random_range(1..3)
    } else {
        1
    };
    let gpus = script
        .ranks
        .iter()
        .enumerate()
        .map(|(rank, own)| deal(own, blocks(rank, ranks, channels, rng), granule, rng));
    let mut algo = Algo {
        collective,
        gpus: gpus.collect(),
        protocol: (*["Simple", "Simple", "Simple", "LL", "LL128"]
            .choose(rng)
            .unwrap())
        .to_owned(),
        chunks: granule * collective.parts(ranks as u32) as usize,
        placement: case.placement,
        bytes_max: 0,
    };
    if rng.random_bool(0.3) {
        algo.bytes_max = algo.message_bytes_max() / rng.random_range(1..4) * algo.chunks as u64
            + rng.random_range(0..=algo.chunks as u64);
    }
    (algo, root)
}

/// Thread blocks that between them have each end of each connection once.
fn blocks(rank: usize, ranks: usize, channels: usize, rng: &mut StdRng) -> Vec<Block> {
    let mut blocks = Vec::new();
    for channel in 0..channels {
        let peers = (0..ranks).filter(|&peer| peer != rank).collect_vec();
        let mut shuffled = peers.clone();
        shuffled.shuffle(rng);
        for (send, recv) in peers.into_iter().zip(shuffled) {
            let (send, recv) = (Some(send), Some(recv));
            let ends = if rng.random_bool(0.75) {
                vec![(send, recv)]
            } else {
                vec![(send, None), (None, recv)]
            };
            blocks.extend(ends.into_iter().map(|(send, recv)| Block {
                send,
                recv,
                channel,
                steps: Vec::new(),
            }));
        }
    }
    blocks
}

fn deal(script: &RankScript, mut blocks: Vec<Block>, granule: usize, rng: &mut StdRng) -> Gpu {
    let sizes = script.scratch.iter().map(|scratch| match scratch {
        Scratch::Parts(parts) => parts.len() * granule,
        _ => unreachable!("a plain script has whole blocks"),
    });
    let sizes = sizes.collect_vec();
    let operand = |slice: Slice| -> Operand {
        let (buffer, offset) = (slice.buffer().index(), i64::from(slice.start().block));
        let before: usize = sizes[..buffer.saturating_sub(2)].iter().sum();
        (['i', 'o', 's'][buffer.min(2)], before as i64 + offset)
    };
    let channels = blocks[blocks.len() - 1].channel + 1;
    // What each step so far touches, with its thread block and number.
    let mut dealt: Vec<([Use; 2], usize, usize)> = Vec::new();
    for step in &script.steps {
        let holder = |name: usize, has_end: &dyn Fn(&Block) -> bool| {
            blocks
                .iter()
                .position(|block| has_end(block) && block.channel == name % channels)
                .unwrap()
        };
        let (block, works) = match *step {
            script::Step::Post {
                name,
                request: Request::Send { data, peer },
                ..
            } => (
                holder(name, &|block| block.send == Some(peer as usize)),
                vec![("s", data, data)],
            ),
            script::Step::Post {
                name,
                request: Request::Recv { into, with, peer },
                ..
            } => {
                let work = with.map_or(("r", into, into), |(with, _)| ("rrc", with, into));
                (
                    holder(name, &|block| block.recv == Some(peer as usize)),
                    vec![work],
                )
            }
            script::Step::Copy { from, into } => {
                (rng.random_range(0..blocks.len()), vec![("cpy", from, into)])
            }
            script::Step::Reduce { left, right, into } => {
                let (first, second) = if right.buffer().index() < 2 || right == into {
                    (right, left)
                } else {
                    (left, right)
                };
                (
                    rng.random_range(0..blocks.len()),
                    vec![("cpy", first, into), ("re", second, into)],
                )
            }
            _ => unreachable!("a plain script only moves data"),
        };
        for (kind, source, destination) in works
            .into_iter()
            .filter(|&(kind, from, into)| kind != "cpy" || from != into)
        {
            let touched = [(source, false), (destination, kind != "s")];
            let earlier = dealt
                .iter()
                .filter(|earlier| earlier.1 != block && may_conflict(&earlier.0, &touched));
            let awaited: BTreeMap<usize, usize> =
                earlier.map(|earlier| (earlier.1, earlier.2)).collect();
            awaited
                .iter()
                .for_each(|(&other, &number)| blocks[other].steps[number].announces = true);
            let count = (source.end().block - source.start().block) as usize;
            let step = Step {
                kind: kind.to_owned(),
                source: operand(source),
                destination: operand(destination),
                count,
                dependency: None,
                announces: false,
            };
            append(&mut blocks[block], step, awaited.into_iter().collect(), rng);
            dealt.push((touched, block, blocks[block].steps.len() - 1));
        }
    }
    Gpu {
        scratch_chunks: sizes.iter().sum(),
        blocks,
    }
}

/// Errs on the safe side: input and output may be one buffer.
fn may_conflict(a: &[Use], b: &[Use]) -> bool {
    a.iter()
        .cartesian_product(b)
        .any(|((a, a_writes), (b, b_writes))| {
            let overlap = match (a.buffer().index(), b.buffer().index()) {
                (0, 1) | (1, 0) => true,
                (first, second) => first == second && a.start() < b.end() && b.start() < a.end(),
            };
            overlap && (*a_writes || *b_writes)
        })
}

/// Adds `nop`s for all dependencies but the last, or fuses a send with the receive before it.
fn append(block: &mut Block, step: Step, mut dependencies: Vec<(usize, usize)>, rng: &mut StdRng) {
    if let Some(last) = block.steps.last_mut()
        && (&step.kind[..], step.source, step.count) == ("s", last.destination, last.count)
        && ["r", "rrc"].contains(&&last.kind[..])
        && !last.announces
        && dependencies.is_empty()
        && rng.random_bool(0.7)
    {
        let forgets = step.source.0 == 's' && rng.random();
        let fused = if last.kind == "r" {
            "rcs"
        } else if forgets {
            "rrs"
        } else {
            "rrcs"
        };
        return fused.clone_into(&mut last.kind);
    }
    let dependency = dependencies.pop();
    let nop = |awaited| Step {
        kind: "nop".to_owned(),
        count: 0,
        dependency: Some(awaited),
        ..step.clone()
    };
    block.steps.extend(dependencies.into_iter().map(nop));
    block.steps.push(Step { dependency, ..step });
}

/// Makes one slip, and returns the thread block that has it, counted through all ranks.
pub fn mutate(algo: &mut Algo, rng: &mut StdRng) -> usize {
    let ranks = algo.gpus.len();
    let mut blocks = algo
        .gpus
        .iter_mut()
        .flat_map(|gpu| &mut gpu.blocks)
        .collect_vec();
    let places = blocks
        .iter()
        .enumerate()
        .flat_map(|(lane, block)| (0..block.steps.len()).map(move |index| (lane, index)));
    let places = places.collect_vec();
    let waiting = places
        .iter()
        .copied()
        .filter(|&(lane, index)| blocks[lane].steps[index].dependency.is_some())
        .collect_vec();
    let sort = rng.random_range(0..14);
    let Some(&(lane, index)) = waiting
        .choose(rng)
        .filter(|_| sort < 5)
        .or(places.choose(rng))
    else {
        return 0;
    };
    let block = &mut blocks[lane];
    let other = rng.random_range(0..block.steps.len());
    let step = &mut block.steps[index];
    let operand = if rng.random() {
        &mut step.source
    } else {
        &mut step.destination
    };
    match sort {
        0..=2 => step.dependency = None,
        3 | 4 => {
            step.dependency = step
                .dependency
                .map(|(block, step)| (block, (step + rng.random_range(0..2) * 2).saturating_sub(1)))
        }
        5 => step.announces = !step.announces,
        6 | 7 => {
            operand.1 += *[-1, 1, step.count as i64, -(step.count as i64)]
                .choose(rng)
                .unwrap()
        }
        8 => operand.0 = *['i', 'o', 's'].choose(rng).unwrap(),
        9 => step.count = rng.random_range(1..=step.count + 1),
        10 => ["r", "rrc", "rcs", "rrs", "rrcs", "cpy", "re"]
            .choose(rng)
            .copied()
            .unwrap()
            .clone_into(&mut step.kind),
        11 => _ = block.steps.remove(index),
        12 => block.steps.swap(index, other),
        _ => {
            *(if rng.random() {
                &mut block.send
            } else {
                &mut block.recv
            }) = Some(rng.random_range(0..ranks))
        }
    }
    lane
}
