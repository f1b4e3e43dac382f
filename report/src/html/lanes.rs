//! A row of steps for each rank, in which the steps that matter form one column.

use maud::{Markup, html};
use quadrille_schedule::Rank;
use quadrille_traces::diagnosis::Role;

/// For the lanes and for the wait-for graph.
pub const STYLE: &str = include_str!("lanes.css");

pub struct DrawnLane {
    pub rank: Rank,
    /// Gives the colour.
    pub role: Role,
    pub label: String,
    pub host: Option<String>,
    pub state: String,
    pub steps: Vec<DrawnStep>,
}

pub struct DrawnStep {
    pub text: String,
    pub detail: String,
    /// A class of the style.
    pub progress: &'static str,
    pub is_focus: bool,
    pub tooltip: String,
}

/// Also the class that gives a rank its colour.
pub fn role_name(role: Role) -> &'static str {
    match role {
        Role::Culprit => "culprit",
        Role::Suspect => "suspect",
        Role::Victim => "victim",
        Role::Bystander => "bystander",
        Role::Unseen => "unseen",
    }
}

/// The `headings` stand over the steps before, at and after the first in focus. A lane's id is `anchor-RANK`.
pub fn render(lanes: &[DrawnLane], headings: [&str; 3], anchor: &str) -> Markup {
    let focus = |lane: &DrawnLane| lane.steps.iter().take_while(|it| !it.is_focus).count();
    let before = lanes.iter().map(focus).max().unwrap_or(0);
    let after = lanes.iter().map(|lane| lane.steps.len() - focus(lane));
    let after = after.max().unwrap_or(0);
    html! {
        div.scroll.lanes { table {
            thead { tr {
                th { "rank" } th { "state" }
                @if before > 0 { th colspan=(before) { (headings[0]) } }
                @if after > 0 { th { (headings[1]) } }
                @if after > 1 { th colspan=(after - 1) { (headings[2]) } }
            } }
            tbody { @for lane in lanes { (row(lane, before - focus(lane), before + after, anchor)) } }
        } }
    }
}

fn row(lane: &DrawnLane, first: usize, columns: usize, anchor: &str) -> Markup {
    html! {
        tr id={ (anchor) "-" (lane.rank.0) } class=(role_name(lane.role)) data-rank=(lane.rank.0) {
            th { (lane.rank.0) " " span.muted { (lane.label) } @if let Some(host) = &lane.host { div.muted { (host) } } }
            td.state { (lane.state) }
            @for column in 0..columns {
                td { @if let Some(step) = column.checked_sub(first).and_then(|index| lane.steps.get(index)) {
                    div class={ "step " (step.progress) @if step.is_focus { " focus" } } title=(step.tooltip) {
                        (step.text) div.muted { (step.detail) }
                    }
                } }
            }
        }
    }
}
