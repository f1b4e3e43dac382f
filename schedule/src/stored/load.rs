//! From the file's form to schedules in memory, trusting nothing in it.

use std::sync::Arc;

use indexmap::IndexSet;

use super::format::*;
use super::groups;
use super::link::{self, LoadedSchedule};
use super::rebuild::{LoadedTables, collective};
use crate::limits::{CALLEES_MAX, STORED_BLOCKS_MAX};
use crate::{
    Allowances, Buffer, BuildError, Case, Collective, Counts, Layout, Length, Lengths, Placement,
    Position, Rank, Reads, Shape, Site, Slice, Source, Spec, build,
};

/// The schedules that the file is for.
pub fn load(file: &StoredFile) -> Result<Vec<crate::Schedule>, String> {
    if file.schedules.len() > CALLEES_MAX {
        return Err(format!("it is past the limit of {CALLEES_MAX} schedules"));
    }
    let source = |StoredSource { name, text }: &StoredSource| {
        let (name, text) = (name.clone(), text.clone());
        Arc::new(Source { name, text })
    };
    let sources: Vec<_> = file.sources.iter().map(source).collect();
    let mut loaded = Vec::new();
    for (index, stored) in file.schedules.iter().enumerate() {
        let placed = schedule(stored, &sources, &loaded);
        loaded.push(placed.map_err(|why| format!("schedule {index}: {why}"))?);
    }
    let layout = Layout::from_nodes(&file.layout).map_err(|error| error.to_string())?;
    let main = |main: &StoredMain| {
        let mut placed = item(&loaded, main.schedule, "schedule")?.iter();
        let found = placed.find(|it| it.schedule.case.placement == placement(main.placement));
        let found = found.ok_or("`main` names a placement that its schedule lacks")?;
        let mut schedule = found.schedule.clone();
        if schedule.case.ranks() != layout.ranks() {
            return Err(format!(
                "`layout` must list {} ranks",
                schedule.case.ranks()
            ));
        }
        schedule.case.layout = layout.clone();
        Ok(schedule)
    };
    file.main.iter().map(main).collect()
}

/// Without its place, which is in a source that is not at fault.
fn message(error: BuildError) -> String {
    match error {
        BuildError::Invalid { message, .. } => message,
        error => error.to_string(),
    }
}

/// One for each of its placements.
fn schedule(
    stored: &StoredSchedule,
    sources: &[Arc<Source>],
    earlier: &[Vec<LoadedSchedule>],
) -> Result<Vec<LoadedSchedule>, String> {
    let case = case(stored)?;
    let (sites, sources) = sites(stored, sources)?;
    let shapes = stored.shapes.iter().map(|it| shape(it, &case));
    let tables = LoadedTables {
        sites,
        shapes: shapes.collect::<Result<_, _>>()?,
        slices: stored.slices.iter().map(slice).collect::<Result<_, _>>()?,
        groups: groups::load(&stored.groups, case.ranks())?,
        choices: link::choices(stored, earlier)?,
    };
    let allows = |allowance| stored.allows.contains(&allowance);
    let spec = Spec {
        commutative: stored.commutative,
        allows: Allowances {
            writes_input: allows(StoredAllowance::WritesInput),
            rank_dependent_order: allows(StoredAllowance::RankDependentOrder),
            needs_buffering: allows(StoredAllowance::NeedsBuffering),
        },
        sources,
        // Its sub-collectives are for one placement, so it must never be moved to the other.
        reads: Reads {
            layout: false,
            placement: true,
        },
        ..Spec::new(&stored.name)
    };
    let draft = build(spec, &case, |rank| {
        tables.rebuild(&stored.ranks[rank.rank().index()], rank)
    });
    let unlinked = draft.map_err(message)?.0;
    groups::check_made_before_use(&unlinked)?;
    let place = |&stored_placement: &StoredPlacement| {
        let mut schedule = unlinked.clone();
        schedule.case.placement = placement(stored_placement);
        schedule.case.validate()?;
        link::link(schedule, stored, earlier)
    };
    let placements: IndexSet<_> = stored.placements.iter().collect();
    placements.into_iter().map(place).collect()
}

fn case(stored: &StoredSchedule) -> Result<Case, String> {
    let collective = collective(&stored.collective)?;
    let layout = Layout::single_node(stored.ranks.len() as u64).map_err(|it| it.to_string())?;
    if stored.root != 0 && !collective.has_root() {
        return Err(format!("{collective} has no root"));
    }
    let lengths = match &stored.counts {
        &StoredCounts::MultipleOf(granule) if granule > STORED_BLOCKS_MAX => {
            return Err(too_many_blocks());
        }
        &StoredCounts::MultipleOf(granule) => Lengths::Equal { granule },
        StoredCounts::Independent => Lengths::Independent,
        &StoredCounts::Exactly(count) => Lengths::Exact(Counts::Uniform(count)),
        StoredCounts::Each(list) => Lengths::Exact(match collective {
            Collective::Alltoallv => Counts::PerPair(list[..].into()),
            _ => Counts::PerRank(list[..].into()),
        }),
    };
    let case = Case {
        root: Rank(stored.root),
        lengths,
        ..Case::new(collective, layout)
    };
    case.validate().map(|()| case)
}

fn placement(placement: StoredPlacement) -> Placement {
    match placement {
        StoredPlacement::OutOfPlace => Placement::OutOfPlace,
        StoredPlacement::InPlace => Placement::InPlace,
    }
}

/// The sites, and those of the file's sources that they point into.
fn sites(
    stored: &StoredSchedule,
    sources: &[Arc<Source>],
) -> Result<(Vec<Site>, Vec<Arc<Source>>), String> {
    let mut used = IndexSet::new();
    let site = |&(source, start, end): &(usize, u32, u32)| {
        let text = &item(sources, source, "source")?.text;
        text.get(start as usize..end as usize)
            .ok_or_else(|| format!("source {source} has no text from byte {start} to {end}"))?;
        let source = used.insert_full(source).0 as u32;
        Ok::<_, String>(Site::Text { source, start, end })
    };
    let sites = stored.places.iter().map(site).collect::<Result<_, _>>()?;
    let used = used.into_iter().map(|index| sources[index].clone());
    Ok((sites, used.collect()))
}

fn slice(&(buffer, start, end): &StoredSlice) -> Result<Slice, String> {
    let position = |(blocks, divisor): StoredPosition| {
        let position = (divisor > 0).then(|| Position::from_ratio(blocks, divisor.into()));
        position.flatten().filter(|at| at.block < 1 << 31)
    };
    match position(start).zip(position(end)) {
        Some((start, end)) if start == end => Ok(Slice::EMPTY),
        Some((start, end)) if start < end => Ok(Slice {
            buffer: Buffer(buffer),
            start,
            end,
        }),
        _ => Err(format!(
            "nothing runs from block {}/{} to block {}/{}",
            start.0, start.1, end.0, end.1
        )),
    }
}

fn shape(stored: &StoredShape, case: &Case) -> Result<Shape, String> {
    let blocks: u64 = stored.blocks.iter().map(|run| u64::from(run.1)).sum();
    if blocks > STORED_BLOCKS_MAX.into() {
        return Err(too_many_blocks());
    }
    let mut row = Shape::empty();
    for &(length, blocks) in &stored.blocks {
        let length = match (length, &case.lengths) {
            (StoredLength::Count(number), _) if number < case.count_total() => {
                Length::Count(number)
            }
            (StoredLength::Elements(len), Lengths::Exact(_)) => Length::Fixed(len),
            _ => return Err("a shape has a length that the call's counts do not give".to_owned()),
        };
        row.append(&Shape::row(length, 0, blocks));
    }
    let part = slice(&(0, stored.start, stored.end))?;
    match part.start.block == 0 && u64::from(part.end.blocks_begun()) == blocks {
        true => Ok(row.of(part)),
        false => Err("a shape must start in its first block and end in its last".to_owned()),
    }
}

fn too_many_blocks() -> String {
    format!("a buffer is past the limit of {STORED_BLOCKS_MAX} blocks")
}
