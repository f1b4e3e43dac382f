//! The slips that people make.

use quadrille_schedule::{Collective, Position, Side, Slice};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use crate::script::{Creation, Request, Script, Step, WORLD, slice};

/// Changes one step: on one rank, or alike on all that take part in it.
pub fn mutate(script: &mut Script, rng: &mut StdRng) {
    let steps = script
        .ranks
        .iter()
        .enumerate()
        .flat_map(|(rank, own)| (0..own.steps.len()).map(move |index| (rank, index)));
    let steps: Vec<_> = steps.collect();
    let Some(&chosen) = steps.choose(rng) else {
        return;
    };
    let name = |&(rank, index): &(usize, usize)| match script.ranks[rank].steps[index] {
        Step::Post { name, .. } | Step::Group { name, .. } => Some(name),
        _ => None,
    };
    let (shared, seed) = (name(&chosen).filter(|_| rng.random_bool(0.4)), rng.random());
    let victims: Vec<_> = steps
        .into_iter()
        .filter(|at| *at == chosen || (shared.is_some() && name(at) == shared))
        .collect();
    let ranks = script.ranks.len() as i64;
    for (rank, index) in victims.into_iter().rev() {
        change(
            &mut script.ranks[rank].steps,
            index,
            ranks,
            &mut StdRng::seed_from_u64(seed),
        );
    }
}

fn change(steps: &mut Vec<Step>, index: usize, ranks: i64, rng: &mut StdRng) {
    match rng.random_range(0..19) {
        0 => _ = steps.remove(index),
        1 => steps.insert(index, steps[index].clone()),
        2..=4 => {
            // The next request becomes a blocking one, and overtakes this step.
            if let Some(later) =
                (index + 1..steps.len()).find(|&later| matches!(steps[later], Step::Post { .. }))
            {
                steps[index..=later].rotate_right(1);
                if let Step::Post { blocks, .. } = &mut steps[index] {
                    *blocks = true;
                }
            }
        }
        5 => {
            let (from, into) = (
                steps[index].slices().pop().map(|own| *own.0),
                steps[0].slices().first().map(|own| *own.0),
            );
            steps.extend(from.zip(into).map(|(from, into)| Step::Copy { from, into }));
        }
        6..=8 => {
            let (step, to) = (steps.remove(index), index + rng.random_range(0..5));
            steps.insert(to.saturating_sub(2).min(steps.len()), step);
        }
        9..=12 => {
            let used: Vec<Slice> = steps
                .iter_mut()
                .flat_map(Step::slices)
                .map(|(slice, _)| *slice)
                .collect();
            let mut slices = steps[index].slices();
            if !slices.is_empty() {
                let own = slices.swap_remove(rng.random_range(0..slices.len())).0;
                *own = other_slice(*own, &used, rng);
            }
        }
        13 | 14 => match &mut steps[index] {
            Step::Post { name, blocks, .. } => {
                *blocks = !*blocks;
                let wait = Step::Wait(vec![*name]);
                steps.extend(rng.random_bool(0.9).then_some(wait));
            }
            _ => steps[index..].rotate_left(1),
        },
        _ => change_argument(&mut steps[index], ranks, rng),
    }
}

fn other_slice(own: Slice, used: &[Slice], rng: &mut StdRng) -> Slice {
    let other = *used.choose(rng).unwrap();
    let shifted = |at: Position| Position {
        block: at.block + other.start().block - own.start().block,
        ..at
    };
    let (start, end) = (rng.random_range(0..3), rng.random_range(3..5));
    match rng.random_range(0..6) {
        0 => own.chunks(4, start..end).unwrap(),
        1 => other.chunks(4, start..end).unwrap(),
        2 => other,
        3 | 4 => off_by_a_block(own, used).unwrap_or(other),
        // Most slips keep the length, so that the fault shows in the data.
        _ => {
            let alike = slice(
                other.buffer().index(),
                shifted(own.start()),
                shifted(own.end()),
            );
            if other.start() <= alike.start() && alike.end() <= other.end() {
                alike
            } else {
                other
            }
        }
    }
}

fn off_by_a_block(own: Slice, used: &[Slice]) -> Option<Slice> {
    let neighbours = || used.iter().filter(|other| other.buffer() == own.buffer());
    let first = neighbours().map(|other| other.start()).min()?;
    let last = neighbours().map(|other| other.end()).max()?;
    [1, -1].into_iter().find_map(|blocks| {
        let shifted = |at: Position| {
            Some(Position {
                block: at.block.checked_add_signed(blocks)?,
                ..at
            })
        };
        let (start, end) = (shifted(own.start())?, shifted(own.end())?);
        (first <= start && end <= last).then(|| slice(own.buffer().index(), start, end))
    })
}

fn change_argument(step: &mut Step, ranks: i64, rng: &mut StdRng) {
    let (sort, rank) = (
        rng.random_range(0..6),
        rng.random_range(0..=ranks).min(rng.random_range(1..=ranks)),
    );
    match step {
        Step::Post { group, .. } if sort == 0 => {
            *group = if *group == WORLD {
                rng.random_range(1..4)
            } else {
                WORLD
            }
        }
        Step::Post { request, .. } => match request {
            Request::Recv { into, with, .. } if sort > 2 => {
                *with = match *with {
                    Some((with, Side::Left)) if sort > 3 => Some((with, Side::Right)),
                    Some((with, Side::Right)) if sort > 3 => Some((with, Side::Left)),
                    Some(_) => None,
                    None => Some((*into, Side::Left)),
                }
            }
            Request::Send { peer, .. } | Request::Recv { peer, .. } => *peer = rank,
            Request::Call(call) if sort < 3 => call.root = rank,
            Request::Call(call) if sort == 3 => call.algorithm = None,
            Request::Call(call) => {
                use Collective::*;
                call.collective = *[
                    Allreduce, Reduce, Broadcast, Scan, Exscan, Alltoall, Gather, Barrier,
                ]
                .choose(rng)
                .unwrap();
                call.average = false;
            }
        },
        Step::Wait(names) => _ = names.pop(),
        Step::Copy { from, into } => std::mem::swap(from, into),
        Step::Reduce { left, right, .. } => std::mem::swap(left, right),
        Step::Expect { contributors, .. } => contributors[0] = rank,
        Step::Group { creation, .. } => match creation {
            Creation::Split { key, .. } if sort < 3 => *key = 1 - 2 * *key,
            Creation::Split { color, .. } => {
                *color = *[None, Some(0), Some(7), Some(-2)].choose(rng).unwrap()
            }
            Creation::Created { lazy, .. } if sort < 3 => *lazy = !*lazy,
            Creation::Light(members) | Creation::Created { members, .. } => members.reverse(),
        },
    }
}
