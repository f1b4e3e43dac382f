//! The report as one JSON object.

use itertools::Itertools;
use quadrille_check::{Report, Verdict};
use quadrille_schedule::Placement;
use quadrille_topo::Topology;
use serde_json::{Map, Value, json};

use super::bench::Bench;
use super::point::Point;
use super::study::{Entry, Study};
use crate::report;

pub fn render(bench: &Bench<'_>, studies: &[Study], verdict: Verdict) -> Value {
    let topology = bench.topology;
    let (mut all, mut owners) = (Report::default(), Vec::new());
    for study in studies {
        let errors = study
            .refused
            .iter()
            .map(|(name, report)| (name, &report.findings));
        let warnings = study
            .entries
            .iter()
            .map(|it| (&it.subject.name, &it.timed.warnings));
        for (name, findings) in errors.chain(warnings) {
            all.findings.extend(findings.iter().cloned());
            owners.resize(all.findings.len(), name);
        }
        all.undecided
            .extend(study.refused.iter().flat_map(|it| it.1.undecided.clone()));
    }
    let mut object = report::to_json(&all, verdict);
    for (index, name) in owners.into_iter().enumerate() {
        object["findings"][index]["algorithm"] = name.as_str().into();
    }
    let entries = || {
        studies
            .iter()
            .flat_map(|study| study.entries.iter().map(move |it| (study, it)))
    };
    let rows = entries().flat_map(|(study, entry)| {
        (0..study.sizes.len()).filter_map(move |size| row(topology, study, entry, size))
    });
    object["topology"] = topology.description().name.as_str().into();
    object["setting"] = super::words::setting(bench).into();
    object["ranks"] = topology.ranks().into();
    object["nodes"] = topology.layout().nodes().unit_sizes().len().into();
    object["mode"] = json!(bench.options.mode);
    object["channels"] = bench.options.channels.into();
    object["segments"] = bench.options.segments.into();
    object["rows"] = rows.collect();
    object["algorithms"] = entries()
        .map(|(study, entry)| algorithm(study, entry))
        .collect();
    object["best"] = studies.iter().flat_map(best).collect();
    object["skipped"] = studies.iter().flat_map(skipped).collect();
    object
}

fn row(topology: &Topology, study: &Study, entry: &Entry, size: usize) -> Option<Value> {
    let (point, bytes) = (entry.at(size)?, study.sizes[size]);
    let causes = point
        .causes
        .iter()
        .map(|(cause, seconds)| (cause.name().to_owned(), (seconds * 1e6).into()));
    let mut row = json!({
        "algorithm": entry.subject.name,
        "bytes": bytes,
        "in_place": entry.timed.placement == Placement::InPlace,
        "time_us": point.seconds * 1e6,
        "algbw": point.algbw(bytes),
        "busbw": study.busbw(point, size),
        "wrong": 0,
        "checked": entry.timed.checked.name(),
        "critical_path_us": causes.collect::<Map<_, _>>(),
        "busiest_link": point.busiest.map(|(link, load)| json!({"name": topology.link_name(link), "load": load})),
        "bound": study.bounds[size].as_ref().map(|bound| json!({
            "time_us": bound.seconds * 1e6,
            "latency_us": bound.latency * 1e6,
            "cut": bound.cut.as_ref().map(|cut| &cut.name),
            "cut_us": bound.cut.as_ref().map(|cut| cut.seconds * 1e6),
        })),
    });
    if let Some((algorithm, protocol)) = point.nccl {
        row["nccl_algorithm"] = algorithm.to_string().into();
        row["nccl_protocol"] = protocol.to_string().into();
    }
    Some(row)
}

fn algorithm(study: &Study, entry: &Entry) -> Value {
    let path = |point: &Point| {
        let places = point.places.iter().map(|(place, seconds)| {
            let (line, column) = place.line_and_column();
            json!({"file": place.file(), "line": line, "column": column, "time_us": seconds * 1e6})
        });
        let ranks = point.route.iter().map(|rank| rank.0).collect_vec();
        json!({"bytes": study.sizes[study.focus], "ranks": ranks, "places": places.collect_vec()})
    };
    let notes = [entry.timed.checked.to_string()]
        .into_iter()
        .chain(entry.timed.notes.clone());
    json!({
        "algorithm": entry.subject.name,
        "notes": notes.collect_vec(),
        "critical_path": entry.at(study.focus).map(path),
    })
}

fn best(study: &Study) -> impl Iterator<Item = Value> {
    study.reigns().into_iter().map(|reign| {
        json!({
            "algorithm": study.entries[reign.winner].subject.name,
            "bytes_min": study.sizes[reign.sizes.start],
            "bytes_max": study.sizes[reign.sizes.end - 1],
            "crossover_bytes": reign.crossover.map(|bytes| bytes as u64),
        })
    })
}

fn skipped(study: &Study) -> impl Iterator<Item = Value> {
    let refused = study
        .refused
        .iter()
        .map(|(name, report)| (name.clone(), report.to_string()));
    let all = study.skipped.iter().cloned().chain(refused);
    all.map(|(name, why)| json!({"algorithm": name, "reason": why}))
}
