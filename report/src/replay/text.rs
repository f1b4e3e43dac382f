//! The report for a terminal: the verdict, each finding with its sources, and the table.

use itertools::Itertools;
use quadrille_traces::diagnosis::{Diagnosis, Finding, Role, Severity, Verdict};

use super::table::{self, RankTable};
use super::words;
use crate::terminal::{BOLD, DIM, GREEN, PLAIN, RED, YELLOW, paint, printable};

/// More findings than this are only counted.
pub const FINDINGS_MAX: usize = 10;

pub fn render(diagnosis: &Diagnosis) -> String {
    let style = match diagnosis.verdict {
        Verdict::Ok => GREEN,
        Verdict::Fail => RED,
        Verdict::Unknown => YELLOW,
    };
    let verdict = format!(
        "{}: {}",
        paint(style, diagnosis.verdict.name()),
        paint(BOLD, &diagnosis.headline)
    );
    let blame = words::blame(diagnosis)
        .map(|blame| format!("\n{}: {}", paint(BOLD, "culprit"), printable(&blame)));
    let mut paragraphs = vec![verdict + &blame.unwrap_or_default()];
    paragraphs.extend(
        diagnosis
            .findings
            .iter()
            .take(FINDINGS_MAX)
            .map(|found| finding(diagnosis, found)),
    );
    if diagnosis.findings.len() > FINDINGS_MAX {
        paragraphs.push(format!(
            "--json and --html show all {} findings",
            diagnosis.findings.len()
        ));
    }
    paragraphs.extend(table::folded(diagnosis).as_ref().map(columns));
    let advice = diagnosis
        .advice
        .iter()
        .map(|advice| format!("{}: {}", paint(BOLD, "help"), printable(advice)));
    paragraphs.extend((!diagnosis.advice.is_empty()).then(|| advice.format("\n").to_string()));
    paragraphs.join("\n\n")
}

fn finding(diagnosis: &Diagnosis, finding: &Finding) -> String {
    let style = if finding.severity == Severity::Error {
        RED
    } else {
        YELLOW
    };
    let title = format!("{}[{}]", finding.severity.name(), finding.kind);
    let message =
        words::message(diagnosis, finding).map(|message| format!(": {}", paint(BOLD, message)));
    let mut lines = vec![paint(style, &title) + &message.unwrap_or_default()];
    lines.extend(
        finding
            .frame
            .iter()
            .map(|frame| format!(" --> {}", printable(&words::frame(frame)))),
    );
    for claim in &finding.claims {
        lines.push(format!("  = {}", printable(&claim.text)));
        lines.extend(
            (!claim.citations.is_empty())
                .then(|| format!("    {}", paint(DIM, &words::sources(claim)))),
        );
    }
    lines.extend(
        finding
            .help
            .iter()
            .map(|help| format!("  = {}: {}", paint(BOLD, "help"), printable(help))),
    );
    lines.join("\n")
}

fn columns(table: &RankTable) -> String {
    let rows = table.rows.iter().map(|(role, cells)| {
        let style = if *role == Role::Culprit { RED } else { PLAIN };
        (style, cells.clone())
    });
    crate::table::columns(&table.headings, &rows.collect_vec(), |_| false)
}
