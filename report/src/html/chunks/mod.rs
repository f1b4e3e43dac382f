//! A step-through of where each chunk is: a grid of ranks by chunks, and a slider over the rounds.

mod flow;
mod grid;

use std::collections::BTreeMap;

use itertools::{Itertools, iproduct};
use maud::{Markup, html};
use quadrille_check::rank_list;
use quadrille_driver::selection::inlined_ops;
use quadrille_driver::simulate::shown_ranks;
use quadrille_schedule::{Binding, Collective, Counts, Lengths, Rank, Schedule, lower, plan};
use rayon::prelude::*;
use serde::Serialize;

use self::flow::{ChunkMove, ElementAddress, ElementFlow, FollowedElement, FollowedRank};
use self::grid::{FollowedChunk, Grid};

pub const STYLE: &str = include_str!("chunks.css");
pub const SCRIPT: &str = include_str!("chunks.js");

const RANKS_MAX: u32 = 4096;
const OPS_MAX: usize = 1 << 23;
const CHUNKS_SHOWN: usize = 32;
/// The chunks among which wrong ones are looked for.
const CHUNKS_SEARCHED: usize = 1024;
/// Past this many, every other frame is dropped.
const FRAMES_MAX: usize = 128;
/// Divisible by all up to 16, so that chunks are alike.
const EXAMPLE_COUNT: u64 = 720_720;

/// For a call with these counts. None if there are no data, or too many operations to follow.
pub fn of_call(schedule: &Schedule, counts: &Counts, element_bytes: usize) -> Option<Markup> {
    draw(schedule, counts, element_bytes, None)
}

/// Opens at the end, where `ranks` have a wrong result.
pub fn of_fault(schedule: &Schedule, ranks: &[Rank]) -> Option<Markup> {
    let case = schedule.case();
    let counts = match &case.lengths {
        Lengths::Exact(counts) => counts.clone(),
        _ => Counts::Uniform(EXAMPLE_COUNT * u64::from(case.granule())),
    };
    draw(schedule, &counts, 1, Some(ranks))
}

/// The grid after one step. A cell is 4 times the most inputs that a copy holds, plus its state.
struct AnimationFrame {
    step: usize,
    cells: Vec<u32>,
    moves: Vec<ChunkMove>,
}

const FINISHED: u32 = 1;
const WRONG: u32 = 2;

struct Animation {
    rows: Vec<Rank>,
    chunks: Vec<FollowedChunk>,
    /// For each cell, where the rank must have what.
    goals: Vec<Option<(ElementAddress, FollowedElement)>>,
    flow: ElementFlow,
}

/// What the page's script reads.
#[derive(Serialize)]
struct AnimationJson<'a> {
    ranks: &'a [Rank],
    chunks: Vec<String>,
    naming: String,
    inputs: Option<usize>,
    goals: Vec<usize>,
    complaints: &'a BTreeMap<usize, String>,
    frames: Vec<FrameChangesJson>,
}

#[derive(Serialize)]
struct FrameChangesJson {
    step: usize,
    changes: Vec<(usize, u32)>,
    moves: Vec<[usize; 3]>,
}

fn draw(
    schedule: &Schedule,
    counts: &Counts,
    element_bytes: usize,
    suspects: Option<&[Rank]>,
) -> Option<Markup> {
    let case = schedule.case();
    if case.collective == Collective::Barrier
        || case.ranks() > RANKS_MAX
        || inlined_ops(schedule) > OPS_MAX
    {
        return None;
    }
    let lowered = lower(schedule).ok()?;
    let planned = (0..case.ranks()).into_par_iter().map(|rank| {
        let binding = Binding {
            rank: Rank(rank),
            counts: counts.clone(),
            element_bytes,
            placement: case.placement,
        };
        let plan = plan(&lowered, &binding).ok()?;
        Some((FollowedRank::new(&plan), plan.overlap))
    });
    let (followers, overlaps): (Vec<_>, Vec<_>) =
        planned.collect::<Option<Vec<_>>>()?.into_iter().unzip();
    let finest = followers.iter().filter_map(FollowedRank::finest).min();
    let grid = Grid::new(case, counts, overlaps, finest.unwrap_or(u64::MAX));
    let matter = suspects.unwrap_or_default().iter().copied();
    let rows = shown_ranks(case.ranks(), matter.chain([case.root]));
    let (chunks, total) = grid.chunks(&rows, suspects.map_or(CHUNKS_SHOWN, |_| CHUNKS_SEARCHED));
    if chunks.is_empty() {
        return None;
    }
    let mut animation = Animation::new(&grid, rows, chunks, followers);
    let frames = animation.record();
    Some(animation.render(&grid, &frames, total, suspects.is_some()))
}

impl Animation {
    fn new(
        grid: &Grid,
        rows: Vec<Rank>,
        chunks: Vec<FollowedChunk>,
        mut followers: Vec<FollowedRank>,
    ) -> Self {
        for (follower, rank) in followers.iter_mut().zip(0..) {
            let own = |(&chunk, index)| {
                let place = grid.start(Rank(rank), chunk)?;
                Some((place, grid::value(index, rank..rank + 1)))
            };
            follower.memory = chunks.iter().zip(0..).filter_map(own).collect();
        }
        let goal = |(&rank, (&chunk, index))| {
            let (place, inputs) = grid.goal(rank, chunk)?;
            Some((place, grid::value(index, inputs)))
        };
        let goals = iproduct!(&rows, chunks.iter().zip(0..)).map(goal).collect();
        Self {
            rows,
            chunks,
            goals,
            flow: ElementFlow::new(followers),
        }
    }

    /// Runs to the end, and marks what is wrong there.
    fn record(&mut self) -> Vec<AnimationFrame> {
        let mut frames = vec![self.frame(0, Vec::new())];
        let (mut step, mut stride) = (0, 1);
        while let Some(moves) = self.flow.step() {
            step += 1;
            if step % stride == 0 {
                frames.push(self.frame(step, moves));
            }
            if frames.len() > FRAMES_MAX {
                stride *= 2;
                frames.retain(|frame| frame.step % stride == 0);
            }
        }
        let mut last = frames
            .pop_if(|it| it.step == step)
            .unwrap_or_else(|| self.frame(step, Vec::new()));
        for (cell, goal) in last.cells.iter_mut().zip(&self.goals) {
            if goal.is_some() && *cell & FINISHED == 0 {
                *cell |= WRONG;
            }
        }
        frames.push(last);
        frames
    }

    fn frame(&self, step: usize, mut moves: Vec<ChunkMove>) -> AnimationFrame {
        let mut cells = vec![0; self.goals.len()];
        let rows = cells
            .chunks_mut(self.chunks.len())
            .zip(self.goals.chunks(self.chunks.len()));
        for ((cells, goals), rank) in rows.zip(&self.rows) {
            let memory = &self.flow.ranks[rank.index()].memory;
            for value in memory.values() {
                let cell = &mut cells[value.chunk as usize];
                *cell = (*cell).max(value.count.saturating_mul(4) & !3);
            }
            let goals = goals.iter().flatten();
            for (_, wanted) in goals.filter(|(at, it)| memory.get(at) == Some(it)) {
                cells[wanted.chunk as usize] = wanted.count * 4 + FINISHED;
            }
        }
        moves.retain(|it| self.row(it.from).and(self.row(it.to)).is_some());
        AnimationFrame { step, cells, moves }
    }

    fn row(&self, rank: u32) -> Option<usize> {
        self.rows.binary_search(&Rank(rank)).ok()
    }

    /// What a cell's place in the output holds in the end, and what it should.
    fn complaint(&self, grid: &Grid, cell: usize) -> Option<String> {
        let ((place, wanted), rank) = (self.goals[cell]?, self.rows[cell / self.chunks.len()]);
        let found = self.flow.ranks[rank.index()].memory.get(&place);
        let told = |value: &FollowedElement| {
            let name = grid.name(self.chunks[value.chunk as usize]);
            let ranks = (0..64).filter(|bit| value.ranks >> bit & 1 == 1).map(Rank);
            let inputs = format!("with {} input(s)", value.count);
            match grid.reduces() {
                false => format!("chunk {name}"),
                true if self.flow.ranks.len() > 64 => format!("chunk {name} {inputs}"),
                true => format!("chunk {name} {inputs}, of {}", rank_list(ranks)),
            }
        };
        let (held, right) = (
            found.map_or("other or undefined data".to_owned(), told),
            told(&wanted),
        );
        (found != Some(&wanted))
            .then(|| format!("rank {rank}'s output should hold {right}, but holds {held}"))
    }

    fn render(
        &self,
        grid: &Grid,
        frames: &[AnimationFrame],
        total: u64,
        opens_at_end: bool,
    ) -> Markup {
        let width = self.chunks.len();
        let is_right = |&column: &usize| {
            let last = frames.last().map_or(&[][..], |it| &it.cells);
            let mut ends = last.iter().skip(column).step_by(width);
            ends.all(|it| it & WRONG == 0)
        };
        let wrong_first = (0..width).sorted_by_key(is_right);
        let columns = wrong_first.take(CHUNKS_SHOWN).sorted().collect_vec();
        let shown = iproduct!(0..self.rows.len(), &columns);
        let shown = shown.map(|(row, it)| row * width + it).collect_vec();
        let arrow = |it: &ChunkMove| {
            let column = columns.binary_search(&(it.chunk as usize)).ok()?;
            Some([self.row(it.from)?, self.row(it.to)?, column])
        };
        let encode = |(before, frame): (Option<&AnimationFrame>, &AnimationFrame)| {
            let has_changed = |&it: &usize| before.map_or(0, |b| b.cells[it]) != frame.cells[it];
            let changed = shown.iter().positions(has_changed);
            FrameChangesJson {
                step: frame.step,
                changes: changed.map(|it| (it, frame.cells[shown[it]])).collect(),
                moves: frame.moves.iter().filter_map(arrow).unique().collect(),
            }
        };
        let complaint = |index: usize| Some((index, self.complaint(grid, shown[index])?));
        let complaints = BTreeMap::from_iter((0..shown.len()).filter_map(complaint));
        let ranks = self.flow.ranks.len();
        let befores = [None].into_iter().chain(frames.iter().map(Some));
        let data = AnimationJson {
            ranks: &self.rows,
            chunks: Vec::from_iter(columns.iter().map(|&it| grid.name(self.chunks[it]))),
            naming: grid.naming(),
            inputs: grid.reduces().then_some(ranks),
            goals: Vec::from_iter(shown.iter().positions(|&it| self.goals[it].is_some())),
            complaints: &complaints,
            frames: befores.zip(frames).map(encode).collect(),
        };
        let data = serde_json::to_value(data).unwrap_or_default();
        html! {
            figure.chunks data-film=(data) {
                p.controls {
                    button type="button" data-by="-1" aria-label="Step back" { "◀" }
                    button type="button" data-by="1" aria-label="Step on" { "▶" }
                    input type="range" max=(frames.len() - 1) value=(if opens_at_end { frames.len() - 1 } else { 1.min(frames.len() - 1) }) aria-label="Step";
                    output {}
                }
                svg role="img" aria-label="Which rank has which chunk" {}
                figcaption.muted {
                    span.key.held { @if grid.reduces() { "holds it, with that many inputs" } @else { "holds it" } }
                    span.key.finished { "finished, in its place" }
                    span.key.wanted { "still wanted here" }
                    @if !complaints.is_empty() { span.key.wrong { "wrong in the end" } }
                    @if self.rows.len() < ranks || (columns.len() as u64) < total {
                        "Shown: " (self.rows.len()) " of " (ranks) " ranks, " (columns.len()) " of " (total) " chunks."
                    }
                }
                @if let Some(first) = complaints.values().next() { p { "In the end, " (first) "." } }
            }
        }
    }
}
