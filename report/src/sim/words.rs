//! Phrases and tables that the terminal and the page share.

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_driver::simulate::{
    CheckExtent, Ranked, Simulation, Simulator, TimedPoint, WinningRange,
};
use quadrille_driver::sizes;
use quadrille_driver::target::TargetSource;
use quadrille_schedule::text::counted;
use quadrille_schedule::{Collective, Placement};
use quadrille_topo::{LinkId, Mapping, Topology};

use crate::table::Table;
use crate::units::{decimal, duration, percent};

/// A cause below this share of a critical path is not named.
const SHARE_MIN: f64 = 0.05;
const ROUTE_SHOWN: usize = 6;

/// Such as `allreduce on dgx-h100`.
pub fn title(simulator: &Simulator<'_>, simulation: &Simulation) -> String {
    format!(
        "{} on {}",
        simulation.heading,
        simulator.topology.description().name
    )
}

/// The job's size, and the mode if any schedule was timed.
pub fn circumstances(simulator: &Simulator<'_>, simulation: &Simulation) -> String {
    let (ranks, nodes) = (
        simulator.topology.ranks(),
        simulator.topology.layout().nodes().unit_sizes().len(),
    );
    let job = format!("{} on {}", counted(ranks, "rank"), counted(nodes, "node"));
    let options = simulator.options;
    let extras = [
        (options.channels, "channels"),
        (options.segments, "segments"),
    ];
    let extras = (extras.iter().filter(|(count, _)| *count > 1))
        .map(|(count, what)| format!(", in {count} {what}"))
        .join("");
    match simulation
        .entries
        .iter()
        .any(|it| it.timed.checked != CheckExtent::Model)
    {
        true => format!("{job}, timed {}{extras}", options.mode.meaning()),
        false => job,
    }
}

/// The fabric, the map, the what-ifs, and what was assumed of the machine.
pub fn setting(simulator: &Simulator<'_>) -> Vec<String> {
    let (description, scenario) = (simulator.topology.description(), simulator.scenario);
    let fabric = crate::topo::fabric(simulator.topology);
    let map = match scenario.mapping {
        Mapping::Block => None,
        Mapping::Cyclic => Some("ranks go round the nodes".to_owned()),
        Mapping::Random(seed) => Some(format!("ranks are shuffled, with the seed {seed}")),
        _ => Some("ranks are placed as listed".to_owned()),
    };
    let slow_ranks =
        (scenario.slow_ranks.iter()).map(|(rank, factor)| (format!("rank {rank}"), *factor));
    let slow = (scenario.slow_links.iter().cloned().chain(slow_ranks))
        .map(|(name, factor)| format!("{name} is {factor} times slower"));
    let dead = scenario
        .dead_links
        .iter()
        .map(|name| format!("{name} is dead"));
    let job = fabric
        .into_iter()
        .chain(map)
        .chain(slow)
        .chain(dead)
        .join("; ");
    let notes = description.notes.iter().map(|note| format!("note: {note}"));
    (!job.is_empty())
        .then_some(job)
        .into_iter()
        .chain(notes)
        .collect()
}

pub fn size(simulation: &Simulation, index: usize) -> String {
    sizes::name(simulation.sizes[index] as f64)
}

/// Such as `node0/gpu3->nvswitch`.
pub fn link(topology: &Topology, link: LinkId) -> String {
    let name = topology.link_name(link);
    let node = name.split_once('/').map(|(node, _)| format!("->{node}/"));
    node.map_or(name.clone(), |node| name.replace(&node, "->"))
}

pub fn busiest(topology: &Topology, point: &TimedPoint) -> String {
    match point.busiest {
        Some((id, Some(share))) => format!("{} {}", link(topology, id), percent(share)),
        Some((id, None)) => link(topology, id),
        None => String::new(),
    }
}

/// Such as `transfer 80%, latency 12%`, with at most `most` causes.
pub fn causes(point: &TimedPoint, most: usize) -> String {
    let causes = point
        .causes
        .iter()
        .filter(|it| it.1 > SHARE_MIN * point.seconds)
        .take(most);
    let causes = causes
        .map(|(cause, seconds)| format!("{cause} {}", percent(seconds / point.seconds)))
        .join(", ");
    match point.nccl {
        Some((algorithm, protocol)) => format!("{algorithm}/{protocol}: {causes}"),
        None => causes,
    }
}

/// The ranks and the lines that the critical path passes through.
pub fn path(point: &TimedPoint) -> Vec<String> {
    let route = match &point.route[..] {
        [] | [_] => None,
        [first @ .., last] if first.len() > ROUTE_SHOWN => Some(format!(
            "it passes through ranks {} -> ... -> {last}, in {} hops",
            first[..ROUTE_SHOWN - 1].iter().join(" -> "),
            first.len()
        )),
        all => Some(format!(
            "it passes through ranks {}",
            all.iter().join(" -> ")
        )),
    };
    let places = point
        .places
        .iter()
        .filter(|it| it.1 > SHARE_MIN * point.seconds);
    let places = places
        .map(|(place, seconds)| format!("{} at {place}", percent(seconds / point.seconds)))
        .join(", ");
    route
        .into_iter()
        .chain((!places.is_empty()).then(|| format!("it spends {places}")))
        .collect()
}

fn distance(simulation: &Simulation, point: &TimedPoint, size: usize) -> String {
    let times = simulation.distance(point, size);
    times.map_or("-".to_owned(), |times| format!("{}x", decimal(times)))
}

pub fn bound(simulator: &Simulator<'_>, simulation: &Simulation) -> Option<String> {
    let bound = simulation.bounds[simulation.focus].as_ref()?;
    let cut = bound.cut.as_ref().map(|cut| {
        let (bytes, rate) = (sizes::name(cut.bytes), decimal(cut.bandwidth / 1e9));
        format!(
            "; the tightest cut, {}, passes {bytes} at {rate} GB/s",
            cut.name
        )
    });
    let (at, least) = (size(simulation, simulation.focus), duration(bound.seconds));
    let is_switched = simulation.collective == Collective::Allreduce
        && simulator.topology.description().node.switch_reduces
        && simulator.topology.nodes() == 1;
    let switch = if is_switched {
        ", if the switch reduces"
    } else {
        ""
    };
    Some(format!(
        "lower bound at {at}: {least} (latency {}{}){switch}",
        duration(bound.latency),
        cut.unwrap_or_default()
    ))
}

/// One entry at each size.
pub fn sweep(topology: &Topology, simulation: &Simulation, entry: &Ranked) -> Table {
    let row = |index| {
        let point = entry.at(index)?;
        let rates = [
            point.algbw(simulation.sizes[index]),
            simulation.busbw(point, index),
        ]
        .map(decimal);
        let numbers = [size(simulation, index), duration(point.seconds)]
            .into_iter()
            .chain(rates);
        Some(
            numbers
                .chain([
                    distance(simulation, point, index),
                    busiest(topology, point),
                    causes(point, 2),
                ])
                .collect(),
        )
    };
    let headings = [
        "size",
        "time",
        "algbw GB/s",
        "busbw GB/s",
        "of bound",
        "busiest link",
        "critical path",
    ];
    Table::new(&headings, 0..5, (0..simulation.sizes.len()).filter_map(row))
}

/// Each entry's time at each size.
pub fn matrix(simulation: &Simulation) -> Table {
    let names = simulation
        .entries
        .iter()
        .map(|it| simulation.short(&it.candidate.target.name));
    let row = |index| {
        let times = simulation.entries.iter().map(|it| {
            it.at(index)
                .map_or("-".to_owned(), |it| duration(it.seconds))
        });
        [size(simulation, index)].into_iter().chain(times).collect()
    };
    let headings = ["size"].into_iter().chain(names).collect_vec();
    Table::new(
        &headings,
        0..headings.len(),
        (0..simulation.sizes.len()).map(row),
    )
}

/// Who is fastest at which sizes.
pub fn winning_ranges(simulation: &Simulation) -> Table {
    let name = |entry: usize| {
        simulation
            .short(&simulation.entries[entry].candidate.target.name)
            .to_owned()
    };
    let row = |WinningRange {
                   sizes: span,
                   winner,
                   crossover,
               }| {
        let lead = |size| {
            let (rival, seconds) = simulation
                .ranking(size)
                .into_iter()
                .find(|it| it.0 != winner)?;
            Some((
                rival,
                size,
                seconds / simulation.entries[winner].at(size)?.seconds,
            ))
        };
        let leads = span.clone().filter_map(lead).filter(|it| it.2.is_finite());
        let lead = leads
            .max_by(|a, b| a.2.total_cmp(&b.2))
            .map(|(rival, at, times)| {
                format!(
                    "{} takes {times:.2}x as long at {}",
                    name(rival),
                    size(simulation, at)
                )
            });
        vec![
            [span.start, span.end - 1]
                .into_iter()
                .dedup()
                .map(|it| size(simulation, it))
                .join(" to "),
            name(winner),
            crossover.map(sizes::name).unwrap_or_default(),
            lead.unwrap_or_default(),
        ]
    };
    let headings = ["sizes", "fastest", "crossover", "widest lead over the next"];
    Table::new(
        &headings,
        2..3,
        simulation.winning_ranges().into_iter().map(row),
    )
}

/// All entries at the size in focus.
pub fn at_focus(topology: &Topology, simulation: &Simulation) -> Table {
    let row = |entry: &Ranked| {
        let point = entry.at(simulation.focus)?;
        Some(vec![
            simulation.short(&entry.candidate.target.name).to_owned(),
            duration(point.seconds),
            decimal(simulation.busbw(point, simulation.focus)),
            distance(simulation, point, simulation.focus),
            busiest(topology, point),
            causes(point, 2),
        ])
    };
    let at = format!("at {}", size(simulation, simulation.focus));
    let headings = [
        &at,
        "time",
        "busbw GB/s",
        "of bound",
        "busiest link",
        "critical path",
    ];
    Table::new(&headings, 1..4, simulation.entries.iter().filter_map(row))
}

/// What was checked, assumed and left out, as remarks with the names that each is about.
pub fn remarks(simulator: &Simulator<'_>, simulation: &Simulation) -> Vec<String> {
    let mut remarks: IndexMap<String, Vec<&str>> = IndexMap::new();
    for Ranked { candidate, timed } in &simulation.entries {
        let is_moved = timed.placement == Placement::InPlace && simulator.placement.is_none();
        let placement = is_moved.then(|| "timed in place, which is all that it can do".to_owned());
        let warned = (!timed.warnings.is_empty()).then(|| {
            format!(
                "`check` warns of {}",
                timed.warnings.iter().map(|it| it.kind).unique().join(", ")
            )
        });
        let trace = match &candidate.target.source {
            TargetSource::Trace(workload) => Some(format!(
                "{}, at the recorded sizes and with no computation in between; the selection rules chose the algorithms",
                counted(workload.task_count(), "call")
            )),
            _ => None,
        };
        let all = [timed.checked.to_string()]
            .into_iter()
            .chain(placement)
            .chain(warned)
            .chain(trace);
        for remark in all.chain(timed.notes.iter().cloned()) {
            remarks
                .entry(remark)
                .or_default()
                .push(simulation.short(&candidate.target.name));
        }
    }
    for (name, why) in &simulation.skipped {
        // Library names stand in a reason without their parameters.
        let bare = name.split('(').next().unwrap_or(name);
        let why = [name.as_str(), bare]
            .iter()
            .find_map(|it| why.strip_prefix(&format!("`{it}` ")))
            .unwrap_or(why);
        remarks
            .entry(format!("skipped: {why}"))
            .or_default()
            .push(simulation.short(name));
    }
    for (name, report) in &simulation.refused {
        let remark = format!("NOT ranked: the check says {}", report.verdict().name());
        remarks
            .entry(remark)
            .or_default()
            .push(simulation.short(name));
    }
    let is_alone =
        simulation.entries.len() + simulation.skipped.len() + simulation.refused.len() == 1;
    let full = CheckExtent::Full.to_string();
    let told = |(remark, names): (String, Vec<&str>)| match names.len() {
        _ if is_alone => remark,
        count if count > 4 && remark == full => format!("{count} schedules: {remark}"),
        _ => format!("{}: {remark}", names.join(", ")),
    };
    remarks.into_iter().map(told).collect()
}
