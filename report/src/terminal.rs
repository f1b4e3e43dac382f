//! Colours on a terminal.

use anstyle::{AnsiColor, Style};

pub const PLAIN: Style = Style::new();
pub const BOLD: Style = Style::new().bold();
pub const DIM: Style = Style::new().dimmed();
pub const RED: Style = AnsiColor::Red.on_default().bold();
pub const YELLOW: Style = AnsiColor::Yellow.on_default().bold();
pub const GREEN: Style = AnsiColor::Green.on_default().bold();

pub fn paint(style: Style, text: &str) -> String {
    format!("{style}{}{style:#}", printable(text))
}

/// Such as `note: text`, with the label in this style.
pub fn labelled(style: Style, label: &str, text: &str) -> String {
    format!("{}: {}", paint(style, label), printable(text))
}

/// Text from a user's files, with nothing in it that a terminal would act on or that ends a line.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
