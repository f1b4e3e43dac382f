//! Tables, for a terminal or a page.

use std::iter::repeat;

use anstyle::Style;
use itertools::{Itertools, chain};
use maud::{Markup, html};

use crate::terminal::{DIM, PLAIN, paint};

pub struct Table {
    pub headings: Vec<String>,
    pub rows: Vec<Vec<String>>,
    /// The columns that hold numbers, which are set flush right.
    numbers: Vec<usize>,
}

impl Table {
    pub fn new(
        headings: &[&str],
        numbers: impl IntoIterator<Item = usize>,
        rows: impl Iterator<Item = Vec<String>>,
    ) -> Self {
        Self {
            headings: headings.iter().map(|&it| it.to_owned()).collect(),
            rows: rows.collect(),
            numbers: numbers.into_iter().collect(),
        }
    }

    pub fn text(&self) -> String {
        self.styled(repeat(PLAIN))
    }

    /// As text, with a style for each row.
    pub fn styled(&self, styles: impl Iterator<Item = Style>) -> String {
        let all = || chain([&self.headings], &self.rows);
        let width = |column: usize| all().map(|cells| cells[column].chars().count()).max();
        let widths = (0..self.headings.len()).map(|it| width(it).unwrap_or(0).min(200));
        let widths = widths.collect_vec();
        let padded = |cell: &str, column: usize| match self.numbers.contains(&column) {
            true => format!("{cell:>0$}", widths[column]),
            false => format!("{cell:<0$}", widths[column]),
        };
        let line = |(style, cells): (Style, &Vec<String>)| {
            let mut cells = (0..widths.len()).map(|column| padded(&cells[column], column));
            paint(style, cells.join("  ").trim_end())
        };
        chain([DIM], styles).zip(all()).map(line).join("\n")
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
