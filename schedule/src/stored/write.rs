//! From schedules in memory to the file's form.

use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::FxBuildHasher;

use super::format;
use crate::group::Origin;
use crate::{
    Action, Buffer, Counts, Group, Join, Length, Lengths, Link, Members, OpRef, Placement,
    Position, Rank, Schedule, Shape, Side, Site, Slice, Source, SpanId, lower,
};

type Table<T> = IndexSet<T, FxBuildHasher>;

pub fn write(schedules: &[Schedule], runtime: Option<&str>) -> Result<format::File, String> {
    let mut writer = FileWriter::default();
    let mut main = Vec::new();
    for schedule in schedules {
        let rounds = schedule.spec().is_imported().then(|| lower(schedule));
        let rounds = rounds.transpose().map_err(|error| error.to_string())?;
        main.push(format::Main {
            schedule: writer.add(rounds.as_ref().unwrap_or(schedule))?,
            placement: placement(schedule.case().placement),
        });
    }
    let layout = &schedules[0].case().layout;
    let source = |source: &Arc<Source>| format::Source {
        name: source.name.clone(),
        text: source.text.clone(),
    };
    let placed = |(schedule, placements)| format::Schedule {
        placements,
        ..schedule
    };
    Ok(format::File {
        format: format::NAME.to_owned(),
        version: format::VERSION,
        layout: (0..layout.ranks())
            .map(|rank| layout.node_of(Rank(rank)))
            .collect(),
        runtime: runtime.map(|name| match name {
            "nccl" => format::Runtime::Nccl,
            _ => format::Runtime::Mpi,
        }),
        main,
        schedules: writer.schedules.into_iter().map(placed).collect(),
        sources: writer.sources.iter().map(source).collect(),
    })
}

#[derive(Default)]
struct FileWriter {
    /// Schedules that differ only in their placement are stored once.
    schedules: IndexMap<format::Schedule, Vec<format::Placement>, FxBuildHasher>,
    sources: Vec<Arc<Source>>,
}

impl FileWriter {
    fn add(&mut self, schedule: &Schedule) -> Result<usize, String> {
        let (case, spec) = (schedule.case(), schedule.spec());
        let mut alternative = |one: &crate::Alternative| {
            Ok::<_, String>(format::Alternative {
                bytes_min: one.bytes_min,
                schedule: self.add(&one.schedule)?,
            })
        };
        let callees = (schedule.callees().iter())
            .map(|callee| callee.alternatives.iter().map(&mut alternative).collect())
            .collect::<Result<_, _>>()?;
        let mut tables = Tables::default();
        let ranks = (0..case.ranks()).map(|rank| tables.program(schedule, Rank(rank)));
        let ranks = ranks
            .collect::<Option<_>>()
            .ok_or_else(|| format!("`{}` cannot be stored, since it does not finish", spec.name))?;
        let allowances = [
            (spec.allows.writes_input, format::Allowance::WritesInput),
            (
                spec.allows.rank_dependent_order,
                format::Allowance::RankDependentOrder,
            ),
            (
                spec.allows.needs_buffering,
                format::Allowance::NeedsBuffering,
            ),
        ];
        let place = |&(source, start, end): &(usize, u32, u32)| {
            (self.source(&spec.sources[source]), start, end)
        };
        let places = tables.places.iter().map(place).collect();
        let entry = self.schedules.entry(format::Schedule {
            name: spec.name.clone(),
            collective: case.collective.name().to_owned(),
            root: case.root.0,
            placements: Vec::new(),
            counts: counts(&case.lengths),
            commutative: spec.commutative,
            allows: (allowances.into_iter())
                .filter_map(|(is_allowed, name)| is_allowed.then_some(name))
                .collect(),
            shapes: tables.shapes.iter().map(shape).collect(),
            groups: tables.groups.iter().map(|it| tables.listing(it)).collect(),
            places,
            slices: tables.slices.into_iter().map(slice).collect(),
            callees,
            ranks,
        });
        let (index, placements) = (entry.index(), entry.or_default());
        if !placements.contains(&placement(case.placement)) {
            placements.push(placement(case.placement));
        }
        Ok(index)
    }

    fn source(&mut self, source: &Arc<Source>) -> usize {
        let known = self.sources.iter().position(|known| known == source);
        known.unwrap_or_else(|| {
            self.sources.push(source.clone());
            self.sources.len() - 1
        })
    }
}

/// What one schedule's operations name, in order of first use.
#[derive(Default)]
struct Tables {
    places: Table<(usize, u32, u32)>,
    shapes: Table<Shape>,
    slices: Table<Slice>,
    groups: Table<Group>,
}

impl Tables {
    /// `None` if the rank cannot finish.
    fn program(&mut self, schedule: &Schedule, rank: Rank) -> Option<format::Program> {
        let program = Some(schedule.program(rank)).filter(|it| !it.is_cut_short())?;
        let (mut ops, mut numbers) = (Vec::new(), Vec::new());
        for (op, index) in program.ops().iter().zip(0..) {
            numbers.push(ops.len() as u32);
            let stored = match op.action {
                Action::Wait { first, count } => {
                    match schedule.join(OpRef { rank, index: first }) {
                        Some(Join::Split { .. } | Join::Create(_)) => continue,
                        _ => format::Op::Wait {
                            first: numbers[first as usize],
                            count,
                        },
                    }
                }
                Action::Join(_) => self.join(schedule, OpRef { rank, index })?,
                Action::Expect(index) => {
                    let expectation = &program.expectations()[index as usize];
                    format::Op::Expect {
                        data: self.slice(expectation.data),
                        contributors: ranks(&expectation.contributors).into(),
                    }
                }
                action => self.motion(schedule, action)?,
            };
            ops.push((stored, self.place(schedule, op.span)));
        }
        let shape = |buffer| {
            let shape = schedule.buffer_shape(rank, buffer).into_owned();
            self.shapes.insert_full(shape).0 as u32
        };
        let scratch = program.buffers().skip(2).map(shape).collect();
        Some(format::Program { scratch, ops })
    }

    fn motion(&mut self, schedule: &Schedule, action: Action) -> Option<format::Op> {
        let group = match action {
            Action::Send { context, .. } | Action::Recv { context, .. } => {
                self.group(schedule.context(context))
            }
            _ => 0,
        };
        let mut slice = |id| self.slice(schedule.slice(id));
        Some(match action {
            Action::Send { peer, data, .. } => format::Op::Send {
                group,
                to: peer.0,
                data: slice(data),
            },
            Action::Recv {
                peer,
                into,
                incoming: None,
                ..
            } => format::Op::Recv {
                group,
                from: peer.0,
                into: slice(into),
            },
            Action::Recv {
                peer,
                into,
                with,
                incoming: Some(side),
                ..
            } => format::Op::RecvReduce {
                group,
                from: peer.0,
                into: slice(into),
                with: slice(with),
                incoming: match side {
                    Side::Left => format::Side::Left,
                    Side::Right => format::Side::Right,
                },
            },
            Action::Copy { from, into } => format::Op::Copy {
                from: slice(from),
                into: slice(into),
            },
            Action::Reduce { left, right, into } => format::Op::Reduce {
                left: slice(left),
                right: slice(right),
                into: slice(into),
            },
            _ => return None,
        })
    }

    fn join(&mut self, schedule: &Schedule, at: OpRef) -> Option<format::Op> {
        let join = schedule.join(at)?;
        let group = self.group(join.group());
        Some(match (join, schedule.link(schedule.meeting_at(at)?)) {
            (Join::Call(call), &Link::Callee(callee)) => format::Op::Call(Box::new(format::Call {
                group,
                collective: call.collective.name().to_owned(),
                root: call.root,
                input: self.slice(call.input),
                output: self.slice(call.output),
                average: call.average,
                callee,
            })),
            (Join::Call(_), _) => return None,
            (&Join::Split { color, key, .. }, _) => format::Op::Split {
                group,
                color: color.map(i32::unsigned_abs),
                key,
            },
            (Join::Create(_), _) => format::Op::Create { group },
        })
    }

    fn slice(&mut self, slice: Slice) -> u32 {
        let slice = if slice.is_empty() {
            Slice::EMPTY
        } else {
            slice
        };
        self.slices.insert_full(slice).0 as u32
    }

    fn group(&mut self, group: &Group) -> u32 {
        self.groups.insert(group.context().clone());
        self.groups.insert_full(group.clone()).0 as u32
    }

    fn listing(&self, group: &Group) -> format::Group {
        let members = ranks(group.members());
        match group.origin() {
            Origin::World | Origin::Channel(_) => format::Group::World,
            Origin::Split(_) => format::Group::Split(members),
            Origin::Created(_) => format::Group::Created(members),
            Origin::Light(within) => format::Group::Light {
                within: self.groups.get_index_of(within).unwrap_or_default(),
                members,
            },
        }
    }

    /// A line of a Rust program means nothing to another program.
    fn place(&mut self, schedule: &Schedule, span: SpanId) -> Option<u32> {
        let site @ Site::Text { source, start, end } = schedule.body.sites[span.index()] else {
            return None;
        };
        site.resolve(&schedule.spec().sources)?;
        Some(self.places.insert_full((source as usize, start, end)).0 as u32)
    }
}

fn ranks(members: &Members) -> Vec<u32> {
    members.iter().map(|rank| rank.0).collect()
}

fn placement(placement: Placement) -> format::Placement {
    match placement {
        Placement::OutOfPlace => format::Placement::OutOfPlace,
        Placement::InPlace => format::Placement::InPlace,
    }
}

fn counts(lengths: &Lengths) -> format::Counts {
    match lengths {
        Lengths::Equal { granule } => format::Counts::MultipleOf(*granule),
        Lengths::Independent => format::Counts::Independent,
        Lengths::Exact(Counts::Uniform(count)) => format::Counts::Exactly(*count),
        Lengths::Exact(
            Counts::PerRank(list) | Counts::PerPair(list) | Counts::OwnPairs { sends: list, .. },
        ) => format::Counts::Each(list.to_vec()),
    }
}

fn position(Position { block, fraction }: Position) -> format::Position {
    let whole = u64::from(block) * u64::from(fraction.denominator());
    (
        whole + u64::from(fraction.numerator()),
        fraction.denominator(),
    )
}

fn slice(slice: Slice) -> format::Slice {
    (slice.buffer.0, position(slice.start), position(slice.end))
}

fn shape(shape: &Shape) -> format::Shape {
    let run = |(blocks, length): (usize, Length)| match length {
        Length::Count(number) => (format::Length::Count(number), blocks as u32),
        Length::Fixed(len) => (format::Length::Elements(len), blocks as u32),
    };
    let (_, start, end) = slice(shape.whole(Buffer::INPUT));
    format::Shape {
        blocks: shape.lengths().dedup_with_count().map(run).collect(),
        start,
        end,
    }
}
