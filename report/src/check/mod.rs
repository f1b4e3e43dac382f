//! The result of `check`.

mod html;

pub use html::render as html;
use quadrille_check::{Severity, Verdict};
use quadrille_driver::check::Checked;
use quadrille_schedule::text::counted;
use serde::Serialize;

use crate::findings;
use crate::json::{self, ReportJson};

pub fn text(name: &str, checked: &Checked, verdict: Verdict) -> String {
    let mut text = findings::of_report(&checked.report) + &format!("{}: {name}", verdict.name());
    for severity in [Severity::Error, Severity::Warning] {
        let found = checked.report.findings.iter();
        let count = found.filter(|it| it.severity == severity).count();
        text.extend((count > 0).then(|| format!(", {}", counted(count, severity.name()))));
    }
    let lines = checked.covered.iter().chain(&checked.remarks);
    lines.fold(text, |text, line| text + "\n  " + line)
}

#[derive(Serialize)]
struct CheckJson<'a> {
    #[serde(flatten)]
    report: ReportJson<'a>,
    covered: CoverageJson,
    remarks: &'a [String],
}

#[derive(Serialize)]
struct CoverageJson {
    cases: u64,
    excluded: u64,
    ranks: Vec<u32>,
    all_counts: bool,
    summary: String,
}

/// `commands` show the first findings alone.
pub fn json(checked: &Checked, verdict: Verdict, commands: &[String]) -> String {
    let (mut report, coverage) = (ReportJson::new(&checked.report, verdict), &checked.coverage);
    (report.findings.iter_mut().zip(commands)).for_each(|(it, command)| it.repeat = Some(command));
    let covered = CoverageJson {
        cases: coverage.cases,
        excluded: coverage.excluded,
        ranks: coverage.rank_counts.iter().copied().collect(),
        all_counts: !coverage.real_counts,
        summary: checked.covered.join("; "),
    };
    let remarks = &checked.remarks;
    json::render(CheckJson {
        report,
        covered,
        remarks,
    })
}
