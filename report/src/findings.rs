//! Findings in the style of rustc's errors.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use itertools::Itertools;
use quadrille_check::{Finding, Label, Report, Severity};
use quadrille_schedule::Location;

/// Wide enough for a step of an MSCCL file.
const WIDTH: usize = 160;

/// Each finding, and each limit that was reached, followed by a blank line.
pub fn of_report(report: &Report) -> String {
    let undecided =
        |why| Group::with_title(Level::WARNING.with_name("undecided").primary_title(why));
    let groups = report.findings.iter().map(finding);
    let groups = groups.chain(report.undecided.iter().map(undecided));
    groups.map(|group| render(group) + "\n\n").collect()
}

pub fn of_error(message: &str, location: Option<&Location>) -> String {
    let labels = location.map(|location| Label {
        location: location.clone(),
        text: String::new(),
    });
    let group = Group::with_title(Level::ERROR.primary_title(message));
    render(with_labels(group, labels.as_slice()))
}

fn render(group: Group<'_>) -> String {
    Renderer::styled().term_width(WIDTH).render(&[group])
}

fn finding(finding: &Finding) -> Group<'_> {
    let level = match finding.severity {
        Severity::Error => Level::ERROR,
        Severity::Warning => Level::WARNING,
    };
    let title = level
        .primary_title(&finding.message)
        .id(finding.kind.name());
    with_labels(Group::with_title(title), &finding.labels)
        .elements(finding.notes.iter().map(|note| Level::NOTE.message(note)))
        .elements(finding.help.iter().map(|help| Level::HELP.message(help)))
}

fn with_labels<'a>(mut group: Group<'a>, labels: &'a [Label]) -> Group<'a> {
    for file in labels.iter().map(|label| label.location.file()).unique() {
        let mut snippet = None;
        let indexed = labels.iter().enumerate();
        for (index, Label { location, text }) in indexed.filter(|it| it.1.location.file() == file) {
            let Location::Text(source, range) = location else {
                group = group.element(Level::NOTE.message(format!("{location}: {text}")));
                continue;
            };
            let kind = match index {
                0 => AnnotationKind::Primary,
                _ => AnnotationKind::Context,
            };
            let text = (!text.is_empty()).then_some(text);
            let shown = snippet.unwrap_or_else(|| Snippet::source(&source.text).path(file));
            snippet = Some(shown.annotation(kind.span(range.clone()).label(text)));
        }
        group = group.elements(snippet);
    }
    group
}
