//! The report for a CI job's summary.

use itertools::Itertools;
use quadrille_traces::diagnosis::{Diagnosis, Finding};

use super::table::{self, RankTable};
use super::text::FINDINGS_MAX;
use super::words;
use crate::terminal::printable;

/// A summary has a limited size, and a job may have a damaged file for each rank.
const WARNINGS_MAX: usize = 20;

pub fn render(diagnosis: &Diagnosis) -> String {
    let mut blocks = vec![format!(
        "## {}: {}",
        diagnosis.verdict.name(),
        escaped(&diagnosis.headline)
    )];
    blocks.extend(words::blame(diagnosis).map(|blame| format!("**Culprit:** {}", escaped(&blame))));
    blocks.extend(
        diagnosis
            .findings
            .iter()
            .take(FINDINGS_MAX)
            .map(|found| finding(diagnosis, found)),
    );
    blocks.extend(left_out(diagnosis.findings.len(), FINDINGS_MAX, "findings"));
    blocks.extend(table::folded(diagnosis).as_ref().map(grid));
    blocks.extend(
        diagnosis
            .advice
            .iter()
            .map(|advice| format!("**Help:** {}", escaped(advice))),
    );
    blocks.extend(
        diagnosis
            .warnings
            .iter()
            .take(WARNINGS_MAX)
            .map(|warning| format!("**Warning:** {}", escaped(warning))),
    );
    blocks.extend(left_out(diagnosis.warnings.len(), WARNINGS_MAX, "warnings"));
    blocks.join("\n\n") + "\n"
}

fn left_out(count: usize, shown: usize, things: &str) -> Option<String> {
    (count > shown).then(|| format!("`--json` and `--html` show all {count} {things}."))
}

fn finding(diagnosis: &Diagnosis, finding: &Finding) -> String {
    let message =
        words::message(diagnosis, finding).map(|message| format!(": {}", escaped(message)));
    let mut lines = vec![format!(
        "### {} `{}`{}\n",
        finding.severity.name(),
        finding.kind,
        message.unwrap_or_default()
    )];
    lines.extend(
        finding
            .frame
            .iter()
            .map(|frame| format!("- **At** {}", escaped(&words::frame(frame)))),
    );
    lines.extend(
        finding
            .claims
            .iter()
            .map(|claim| match claim.citations.is_empty() {
                true => format!("- {}", escaped(&claim.text)),
                false => format!(
                    "- {} <sub>{}</sub>",
                    escaped(&claim.text),
                    escaped(&words::sources(claim))
                ),
            }),
    );
    lines.extend(
        finding
            .help
            .iter()
            .map(|help| format!("- **Help:** {}", escaped(help))),
    );
    lines.join("\n")
}

fn grid(table: &RankTable) -> String {
    let head = format!(
        "| {} |\n|{}",
        table.headings.join(" | "),
        "---|".repeat(table.headings.len())
    );
    let rows = table
        .rows
        .iter()
        .map(|(_, cells)| format!("| {} |", cells.iter().map(|cell| escaped(cell)).join(" | ")));
    std::iter::once(head).chain(rows).join("\n")
}

/// `text` as nothing but text: no markup, no HTML and no end of a cell.
fn escaped(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        match character {
            '<' => escaped.push_str("&lt;"),
            '&' => escaped.push_str("&amp;"),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '#' | '~' | '$' | '>' => {
                escaped.extend(['\\', character])
            }
            _ => escaped.push(character),
        }
    }
    escaped
}
