//! Findings in the style of rustc's errors.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
use itertools::Itertools;
use quadrille_check::{Finding, Label, Report, Severity};
use quadrille_schedule::Location;

/// Wide enough for a step of an MSCCL file.
const WIDTH: usize = 160;

/// Each finding, and each limit that was reached, followed by a blank line.
pub fn of_report(report: &Report) -> String {
    let undecided = report
        .undecided
        .iter()
        .map(|why| Group::with_title(Level::WARNING.with_name("undecided").primary_title(why)));
    report
        .findings
        .iter()
        .map(finding)
        .chain(undecided)
        .map(|group| render(group) + "\n\n")
        .collect()
}

pub fn of_error(message: &str, location: Option<&Location>) -> String {
    let labels = location.map(|location| Label {
        location: location.clone(),
        text: String::new(),
    });
    render(with_labels(
        Group::with_title(Level::ERROR.primary_title(message)),
        labels.as_slice(),
    ))
}

fn render(group: Group<'_>) -> String {
    Renderer::styled().term_width(WIDTH).render(&[group])
}

fn finding(finding: &Finding) -> Group<'_> {
    let level = if finding.severity == Severity::Error {
        Level::ERROR
    } else {
        Level::WARNING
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
        for (index, label) in labels
            .iter()
            .enumerate()
            .filter(|(_, label)| label.location.file() == file)
        {
            let Location::Text(source, range) = &label.location else {
                group = group
                    .element(Level::NOTE.message(format!("{}: {}", label.location, label.text)));
                continue;
            };
            let kind = if index == 0 {
                AnnotationKind::Primary
            } else {
                AnnotationKind::Context
            };
            let annotation = kind
                .span(range.clone())
                .label((!label.text.is_empty()).then_some(&label.text));
            snippet = Some(
                snippet
                    .unwrap_or_else(|| Snippet::source(&source.text).path(file))
                    .annotation(annotation),
            );
        }
        group = group.elements(snippet);
    }
    group
}
