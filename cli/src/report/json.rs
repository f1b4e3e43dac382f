//! The JSON form of a report.

use quadrille_check::{Finding, Label, Report, Verdict};
use serde_json::{Value, json};

pub fn to_json(report: &Report, verdict: Verdict) -> Value {
    json!({
        "version": 1,
        "verdict": super::verdict_name(verdict),
        "findings": report.findings.iter().map(finding).collect::<Value>(),
        "undecided": report.undecided,
    })
}

/// What any command prints for input that it cannot use.
pub fn error_to_json(error: &anyhow::Error) -> Value {
    json!({ "version": 1, "verdict": "unknown", "findings": [], "error": format!("{error:#}") })
}

fn finding(finding: &Finding) -> Value {
    json!({
        "kind": finding.kind.name(),
        "severity": super::severity_name(finding.severity),
        "message": finding.message,
        "ranks": finding.ranks.iter().map(|rank| rank.0).collect::<Value>(),
        "culprits": [],
        "labels": finding.labels.iter().map(label).collect::<Value>(),
        "notes": finding.notes,
        "help": finding.help,
    })
}

fn label(label: &Label) -> Value {
    let (line, column) = label.location.line_and_column();
    json!({ "file": label.location.file(), "line": line, "column": column, "text": label.text })
}
