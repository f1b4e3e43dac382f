//! Colours and tables on a terminal.

use std::io::Write;

use clap::builder::styling::{AnsiColor, Style};
use itertools::Itertools;

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// Text from a user's files, with nothing in it that a terminal would act on or that ends a line.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

pub fn warn(text: &str) {
    remark(&paint(YELLOW, "warning"), text);
}

pub fn note(text: &str) {
    remark(&paint(BOLD, "note"), text);
}

fn remark(title: &str, text: &str) {
    let text = printable(text);
    _ = writeln!(anstream::stderr(), "{title}: {text}");
}

/// Rows under their headings. The columns that hold numbers are set flush right.
pub fn columns(
    headings: &[&str],
    rows: &[(Style, Vec<String>)],
    holds_numbers: impl Fn(usize) -> bool,
) -> String {
    let headings = (DIM, headings.iter().map(|&it| it.to_owned()).collect_vec());
    let all = || std::iter::once(&headings).chain(rows);
    let width = |column: usize| {
        let widths = all().map(|(_, cells)| cells[column].chars().count());
        widths.max().unwrap_or(0).min(200)
    };
    let widths = (0..headings.1.len()).map(width).collect_vec();
    let padded = |(column, (cell, &width)): (usize, (&String, &usize))| match holds_numbers(column)
    {
        true => format!("{cell:>width$}"),
        false => format!("{cell:width$}"),
    };
    let line = |(style, cells): &(Style, Vec<String>)| {
        let line = cells.iter().zip(&widths).enumerate().map(padded).join("  ");
        paint(*style, line.trim_end())
    };
    all().map(line).join("\n")
}
