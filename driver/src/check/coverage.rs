//! Says in words what a check covered.

use itertools::Itertools;
use quadrille_check::{Coverage, Policy, Sweep, SweepOutcome, Verdict, holds_nodes};
use quadrille_schedule::text::counted;
use quadrille_schedule::{Collective, msccl};

pub(super) fn of_file(file: &msccl::MscclFile, coverage: &Coverage) -> Vec<String> {
    let sizes = match (*file.bytes().start(), *file.bytes().end()) {
        (start, u64::MAX) => format!("every size from {start} bytes"),
        (start, end) => format!("every size from {start} to {end} bytes"),
    };
    let root = (coverage.roots.first()).filter(|_| file.collective().has_root());
    let root = root.map(|root| format!(" with root {root}"));
    let (collective, ranks, root) = (file.collective(), file.ranks(), root.unwrap_or_default());
    let mut lines = vec![format!(
        "checked {collective} on {ranks} ranks{root}, {}: every interleaving, {sizes}",
        placements(coverage)
    )];
    lines.extend(no_contract(file.collective()));
    lines
}

pub(super) fn of_sweep(sweep: &Sweep, outcome: &SweepOutcome) -> Vec<String> {
    let coverage = &outcome.coverage;
    if coverage.cases == 0 {
        return Vec::from_iter((sweep.shard.1 > 1).then(|| "this shard holds no case".to_owned()));
    }
    let stopped = match (outcome.report.verdict(), &sweep.layout) {
        (Verdict::Fail, None) => ", up to the first that fails",
        _ => "",
    };
    let shard = match sweep.shard {
        (part, parts @ 2..) => format!(" of shard {}/{parts}", part + 1),
        _ => String::new(),
    };
    let forms = coverage.collectives.iter().join(" and ");
    let mut aspects = vec![forms, placements(coverage)];
    aspects.extend(roots(sweep, coverage));
    for (name, values) in &sweep.parameters {
        aspects.push(match coverage.rank_counts.first() {
            Some(..=64) => format!("{name} in {}", values.iter().join(", ")),
            _ => format!("the default {name}"),
        });
    }
    let (cases, ranks) = (counted(coverage.cases, "case"), rank_counts(coverage));
    let aspects = aspects.join("; ");
    let headline = format!("checked {cases}{shard} on {ranks} ranks{stopped}: {aspects}");
    let mut lines = vec![headline, counts(coverage), layouts(sweep, coverage)];
    lines.extend(levels(sweep, coverage));
    lines.extend(large_cases(sweep, coverage));
    if coverage.excluded > 0 {
        lines.push(format!(
            "preconditions ruled out {} more",
            coverage.excluded
        ));
    }
    lines.extend(coverage.named_but_excluded.iter().map(|ranks| {
        format!("NOT the file's own case of {ranks} ranks, which its preconditions rule out")
    }));
    if coverage.averages {
        lines.push("as an average, since the algorithm divides".to_owned());
    }
    lines.extend(sweep.faults.map(of_faults));
    lines.extend(no_contract(sweep.collectives[0]));
    lines
}

/// The lines of [`of_sweep`] that say what was checked, or limit the verdict.
pub(super) fn in_brief(sweep: &Sweep, outcome: &SweepOutcome) -> Vec<String> {
    let coverage = &outcome.coverage;
    let mut lines = of_sweep(sweep, outcome);
    lines.truncate(1);
    if coverage.cases > 0 {
        let is_one_node = coverage.reads_layout && nodes(sweep) == Some(1);
        lines.extend(coverage.real_counts.then(|| counts(coverage)));
        lines.extend(is_one_node.then(|| layouts(sweep, coverage)));
        lines.extend(levels(sweep, coverage));
        lines.extend(sweep.faults.map(of_faults));
    }
    lines
}

pub(super) fn of_faults(policy: Policy) -> String {
    match policy {
        Policy::Abort => "faults under the policy `abort`: the abort protocol ends every rank's call, whatever the schedule".to_owned(),
        _ => format!("faults under the policy `{policy}`: one crash or error, at each step of each rank"),
    }
}

fn nodes(sweep: &Sweep) -> Option<usize> {
    Some(sweep.layout.as_ref()?.nodes().unit_sizes().len())
}

fn placements(coverage: &Coverage) -> String {
    coverage.placements.iter().join(" and ")
}

fn rank_counts(coverage: &Coverage) -> String {
    let all = coverage.rank_counts.iter().collect_vec();
    let ends = |run: &[&u32]| [run[0], run[run.len() - 1]].iter().dedup().join("-");
    all.chunk_by(|&a, &b| a + 1 == *b).map(ends).join(", ")
}

fn roots(sweep: &Sweep, coverage: &Coverage) -> Option<String> {
    let roots = match sweep.root.is_some() || sweep.layout.is_some() {
        true => format!("root {}", coverage.roots.iter().join(", ")),
        false => "every root up to 8 ranks, four up to 64".to_owned(),
    };
    sweep.collectives[0].has_root().then_some(roots)
}

fn counts(coverage: &Coverage) -> String {
    let tried = coverage.counts.iter().join(", ");
    let counts = match (coverage.real_counts, coverage.counts.len()) {
        (false, _) if coverage.granule > 1 => "every element count that the ranks divide",
        (false, _) => "every element count",
        (true, 1..=13) => &format!("ONLY the real counts tried: {tried}"),
        (true, _) => "ONLY the real counts tried; --count tries others",
    };
    format!("each for every interleaving and {counts}")
}

fn layouts(sweep: &Sweep, coverage: &Coverage) -> String {
    match nodes(sweep) {
        _ if !coverage.reads_layout => "in every layout, since the algorithm does not look at it".to_owned(),
        None => "in every layout of nodes up to 8 ranks; in block, round-robin, unequal and random ones above; and in the presets' layouts".to_owned(),
        Some(1) => "ONLY on one node, though the algorithm reads the layout; leave out --ranks to sweep all".to_owned(),
        Some(nodes) => format!("in the given layout of {nodes} nodes"),
    }
}

fn levels(sweep: &Sweep, coverage: &Coverage) -> Option<String> {
    let placed = |name: &String| match holds_nodes(name) {
        true => format!("`{name}` (of whole nodes)"),
        false => format!("`{name}` (within nodes)"),
    };
    let names = sweep.varied_levels().map(placed).join(" and ");
    let ways = match (&sweep.layout, coverage.levels_sampled_from) {
        (_, None) => "in every way".to_owned(),
        (Some(_), Some(_)) => "ONLY in a sample of ways; --level gives any other".to_owned(),
        (None, Some(ranks)) => format!(
            "in every way up to {} ranks, and ONLY in a sample of ways above",
            ranks - 1
        ),
    };
    (coverage.reads_layout && !names.is_empty()).then(|| format!("with {names} {ways}"))
}

/// What a sweep does not vary in its largest cases.
fn large_cases(sweep: &Sweep, coverage: &Coverage) -> Option<String> {
    let has_roots = sweep.collectives[0].has_root() && sweep.root.is_none();
    let fixed = [
        (has_roots, "one root"),
        (sweep.collectives.len() > 1, "the even form"),
        (!sweep.parameters.is_empty(), "the default parameters"),
    ];
    let fixed = fixed.iter().filter(|it| it.0).map(|it| it.1).join(" and ");
    let is_mixed = sweep.layout.is_none() && coverage.rank_counts.last() > Some(&64);
    (is_mixed && !fixed.is_empty()).then(|| format!("above 64 ranks, only with {fixed}"))
}

fn no_contract(collective: Collective) -> Option<String> {
    (collective == Collective::Custom).then(|| "a program promises no result, so only its stated expectations were held against its data".to_owned())
}
