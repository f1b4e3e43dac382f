//! The frame of an HTML report.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use quadrille_check::{Finding, Label};
use quadrille_schedule::Location;

/// The most characters of source shown in a place, and on each side of it.
const EXCERPT_MAX: usize = 160;
/// The page may use what is in it, and nothing else.
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// One self-contained page, with the shared style and then `style`.
pub fn page(title: &str, generator: &str, style: &str, body: &Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="generator" content=(generator);
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (title) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(style)) }
            }
            body { (body) }
        }
    };
    page.into_string()
}

/// A finding of the checker, with the lines that it points at.
pub fn finding_card(finding: &Finding) -> Markup {
    html! {
        section class={ "card " (finding.severity.name()) } {
            h3 { code { (finding.kind.name()) } " " (prose(&finding.message)) }
            @for label in &finding.labels { (excerpt(label)) }
            ul { @for note in &finding.notes { li { (prose(note)) } } }
            @if let Some(help) = &finding.help { p { strong { "Help: " } (prose(help)) } }
        }
    }
}

/// Text with its names in backticks set as code.
pub fn prose(text: &str) -> Markup {
    let is_paired = text.matches('`').count().is_multiple_of(2);
    html! {
        @for (index, part) in text.split(|it| is_paired && it == '`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

fn excerpt(Label { location, text }: &Label) -> Markup {
    let first_line = |text: &str| -> String {
        let line = text.chars().take_while(|&it| it != '\n');
        line.take(EXCERPT_MAX).collect()
    };
    let line = match location {
        Location::Text(source, range) => {
            let before = source.text.get(..range.start).unwrap_or_default();
            let start = before.char_indices().rev().take(EXCERPT_MAX);
            let start = start.take_while(|&(_, it)| it != '\n').last();
            let before = start.map_or("", |(start, _)| before[start..].trim_start());
            let whole = source.text.get(range.clone()).unwrap_or_default();
            let marked = first_line(whole);
            let after = source.text.get(range.end..).filter(|_| marked == whole);
            Some(html! { (before) mark { (marked) } (after.map_or("…".to_owned(), first_line)) })
        }
        Location::Rust(_) => None,
    };
    html! {
        p { span.muted { (location) } " " (prose(text)) }
        @if let Some(line) = line { pre { (line) } }
    }
}
