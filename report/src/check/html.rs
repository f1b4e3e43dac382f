//! The verdict as one page, with a picture of each counterexample.

use std::collections::BTreeSet;

use itertools::Itertools;
use maud::{Markup, PreEscaped, html};
use quadrille_check::{Finding, Kind, Verdict, Witness};
use quadrille_driver::check::Checked;
use quadrille_schedule::{Action, OpRef, Position, Rank, Slice};
use quadrille_traces::diagnosis::Role;

use crate::html::chunks;
use crate::html::graph::{self, GraphBox};
use crate::html::lanes::{self, DrawnLane, DrawnStep};
use crate::html::page::{finding_card, page, prose};

/// Further findings are only told.
const PICTURES_MAX: usize = 6;
const LANES_MAX: usize = 16;
/// The operations shown on each side of one at fault, and the most of those in a lane.
const NEIGHBOURS: usize = 2;
const FOCI_MAX: usize = 4;

pub fn render(name: &str, checked: &Checked, verdict: Verdict) -> String {
    let verdict = verdict.name();
    let body = html! {
        header {
            h1 { span class={ "badge " (verdict) } { (verdict) } " " (name) }
            p.muted { "quadrille check" @for line in &checked.covered { br; (line) } }
            @for remark in &checked.remarks { p { (prose(remark)) } }
        }
        @for why in &checked.report.undecided { section.card.unknown { h3 { code { "undecided" } " " (why) } } }
        @for (index, finding) in checked.report.findings.iter().enumerate() {
            (finding_card(finding))
            @if let Some(witness) = finding.witness.as_ref().filter(|_| index < PICTURES_MAX) {
                (pictures(finding, witness, &format!("finding-{index}-rank")))
            }
        }
        script { (PreEscaped(chunks::SCRIPT)) }
    };
    let style = [lanes::STYLE, chunks::STYLE, include_str!("html.css")].concat();
    let title = format!("{verdict}: {name}");
    page(&title, "quadrille check", &style, &body)
}

fn pictures(finding: &Finding, witness: &Witness, anchor: &str) -> Markup {
    let (schedule, kind) = (&witness.schedule, finding.kind);
    let hangs = matches!(kind, Kind::Deadlock | Kind::NeedsBuffering);
    let graph = hangs.then(|| graph::render(&waits(witness), anchor));
    let animation = (kind == Kind::WrongResult).then(|| chunks::of_fault(schedule, &finding.ranks));
    let (graph, animation) = (graph.flatten(), animation.flatten());
    let lane_of = |at: &OpRef| (at.rank, schedule.program(at.rank).lane_of(at.index));
    let by_lane = witness.ops.chunk_by(|a, b| lane_of(a) == lane_of(b));
    let shown = by_lane
        .take(LANES_MAX)
        .map(|foci| &foci[..foci.len().min(FOCI_MAX)]);
    let lanes = Vec::from_iter(shown.map(|foci| lane(witness, foci, kind, graph.is_some())));
    let case = schedule.case();
    html! {
        @if animation.is_some() || !lanes.is_empty() {
            p.muted { "Drawn below: " code { (schedule.spec().name) } " on " (case.ranks()) " ranks, " (case.placement) "." }
        }
        @if let Some(graph) = graph { h2 { "Who waits for whom" } (graph) }
        @if let (Kind::Race, &[early, late]) = (kind, &witness.ops[..]) { h2 { "The memory that they share" } (overlap(witness, early, late)) }
        @if let Some(animation) = animation { h2 { "Where each chunk is" } (animation) }
        @if !lanes.is_empty() { h2 { "The operations at fault" } (lanes::render(&lanes, ["before", "at fault", "after"], anchor)) }
    }
}

/// A cycle, or a rank and the peer that it waits for in vain.
fn waits(witness: &Witness) -> Vec<GraphBox> {
    let ops = &witness.ops;
    let waiting = |(index, &at): (usize, &OpRef)| GraphBox {
        ranks: vec![at.rank],
        role: Role::Culprit,
        doing: format!("in its {}", witness.operation(at)),
        group: place(witness, at),
        awaited: BTreeSet::from([(index + 1) % ops.len().max(1 + usize::from(!witness.is_cycle))]),
    };
    let mut nodes = ops.iter().enumerate().map(waiting).collect_vec();
    let actions = ops.iter().map(|&at| witness.schedule.op(at).action);
    let (peer, doing) = match actions.exactly_one() {
        _ if witness.is_cycle => return nodes,
        Ok(Action::Recv { peer, .. }) => (peer, "never sends it"),
        Ok(Action::Send { peer, .. }) => (peer, "never receives it"),
        _ => return Vec::new(),
    };
    nodes[0].role = Role::Victim;
    nodes.push(GraphBox {
        ranks: vec![peer],
        role: Role::Culprit,
        doing: doing.to_owned(),
        group: String::new(),
        awaited: BTreeSet::new(),
    });
    nodes
}

/// The file's own name and the line, which fit in a box.
fn place(witness: &Witness, at: OpRef) -> String {
    witness.schedule.location(at).map_or(String::new(), |it| {
        let file = it.file().rsplit('/').next().unwrap_or_default();
        format!("{file}:{}", it.line_and_column().0)
    })
}

/// The operations round `foci`, which are in one lane. Only a race needs to show the waits.
fn lane(witness: &Witness, foci: &[OpRef], kind: Kind, is_stuck: bool) -> DrawnLane {
    let rank = foci[0].rank;
    let program = witness.schedule.program(rank);
    let number = program.lane_of(foci[0].index);
    let is_shown = |&index: &u32| {
        kind == Kind::Race || !matches!(program.ops()[index as usize].action, Action::Wait { .. })
    };
    let round = |at: &OpRef| {
        let whole = program.lane(number);
        let before = (whole.start..at.index).rev().filter(is_shown);
        let after = (at.index + 1..whole.end).filter(is_shown);
        (before.take(NEIGHBOURS).chain(after.take(NEIGHBOURS))).chain([at.index])
    };
    let step = |index| {
        let (at, is_open) = (OpRef { rank, index }, is_stuck && index > foci[0].index);
        DrawnStep {
            text: witness.operation(at),
            detail: place(witness, at),
            progress: if is_open { "open" } else { "" },
            is_focus: foci.contains(&at),
            tooltip: witness.usage(at),
        }
    };
    let label = (program.lane_count() > 1).then(|| format!("lane {number}"));
    let shown = foci.iter().flat_map(round).sorted().dedup();
    let told = foci.iter().map(|&at| witness.usage(at));
    DrawnLane {
        rank,
        role: Role::Culprit,
        label: label.unwrap_or_default(),
        host: None,
        state: match is_stuck {
            true => format!("waits in its {}", witness.operation(foci[0])),
            false => told.filter(|it| !it.is_empty()).unique().join("; "),
        },
        steps: shown.map(step).collect(),
    }
}

/// A bar for each access that clashes, across the buffer that it is in.
fn overlap(witness: &Witness, early: OpRef, late: OpRef) -> Markup {
    let (schedule, rank) = (&witness.schedule, early.rank);
    let accesses = |at: OpRef| {
        let (reads, writes) = schedule.accesses(at);
        let reads = reads.into_iter().filter(move |it| !writes.contains(it));
        let all = (reads.map(|it| (it, false))).chain(writes.map(|it| (it, true)));
        all.map(move |(slice, writes)| (at, schedule.case().locate(rank, slice), writes))
    };
    let shared = |a: Slice, b: Slice| {
        Some(a.between(b.start(), b.end())).filter(|it| a.buffer() == b.buffer() && !it.is_empty())
    };
    let clash = itertools::iproduct!(accesses(early), accesses(late).collect_vec())
        .filter(|(a, b)| a != b && (a.2 || b.2))
        .find_map(|(a, b)| Some(([a, b], shared(a.1, b.1)?)));
    html! {
        @if let Some((both, shared)) = clash {
            p.muted { "Each track is rank " (rank) "'s " (shared.buffer()) ", from its first element to its last. Red is what both use." }
            div.memory { @for (at, slice, writes) in both {
                span { span.muted { (place(witness, at)) } " the " (witness.operation(at)) strong { @if writes { " writes" } @else { " reads" } } }
                div.track {
                    div.access style=(extent(witness, rank, slice)) {}
                    div.clash style=(extent(witness, rank, shared)) {}
                }
            } }
        }
    }
}

/// Where `slice` lies in its buffer, as a style. All blocks are drawn equally long.
fn extent(witness: &Witness, rank: Rank, slice: Slice) -> String {
    let buffer = slice.buffer();
    let whole = witness.schedule.buffer_shape(rank, buffer).whole(buffer);
    let blocks = |at: Position| {
        let fraction = f64::from(at.fraction.numerator()) / f64::from(at.fraction.denominator());
        f64::from(at.block) + fraction
    };
    let origin = blocks(whole.start());
    let percent = |at| 100.0 * (blocks(at) - origin) / (blocks(whole.end()) - origin);
    let (start, end) = (percent(slice.start()), percent(slice.end()));
    format!("left:{start:.2}%;width:{:.2}%", end - start)
}
