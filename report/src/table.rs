//! Tables, for a terminal or a page.

use std::ops::Range;

use anstyle::Style;
use itertools::Itertools;
use maud::{Markup, html};

use crate::terminal::{DIM, PLAIN, paint};

pub struct Table {
    headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The columns that hold numbers.
    numbers: Range<usize>,
}

impl Table {
    pub fn new(
        headings: &[&str],
        numbers: Range<usize>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            headings: headings.iter().map(|&it| it.to_owned()).collect(),
            rows: rows.collect(),
            numbers,
        }
    }

    pub fn text(self) -> String {
        let headings = self.headings.iter().map(String::as_str).collect_vec();
        let rows = self.rows.into_iter().map(|row| (PLAIN, row)).collect_vec();
        columns(&headings, &rows, |column| self.numbers.contains(&column))
    }

    pub fn html(&self) -> Markup {
        let cells = |row: &[String]| (0..).map(|it| self.numbers.contains(&it)).zip(row.to_vec());
        html! {
            div.scroll { table {
                thead { tr { @for (is_number, text) in cells(&self.headings) { th.number[is_number] { (text) } } } }
                tbody { @for row in &self.rows { tr { @for (is_number, text) in cells(row) { td.number[is_number] { (text) } } } } }
            } }
        }
    }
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
