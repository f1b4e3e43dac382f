//! Writes a rules file.

use std::ops::RangeInclusive;

use itertools::Itertools;

use crate::{Collective, GroupLevel, Layout};

/// A whole file, of a comment and some rules.
pub fn rules_file(comment: &str, rules: &str) -> String {
    format!("{comment}version = 1\n{rules}")
}

/// A rule for exactly the shape of `layout`.
pub fn rule_text(
    collective: Collective,
    layout: &Layout,
    bytes: &RangeInclusive<u64>,
    entries: &[String],
) -> String {
    let (level, ranks) = (GroupLevel::of(layout), layout.ranks());
    let nodes = layout.nodes().unit_sizes().len();
    let mut text = format!(
        "\n[[rule]]\ncollective = \"{collective}\"\nlevel = \"{level}\"\nranks_min = {ranks}\nranks_max = {ranks}\n"
    );
    if level == GroupLevel::MultiLevel {
        text += &format!("nodes_min = {nodes}\nnodes_max = {nodes}\n");
    }
    if *bytes.start() > 0 {
        text += &format!("bytes_min = \"{}\"\n", size_name(*bytes.start()));
    }
    if *bytes.end() < u64::MAX {
        text += &format!("bytes_max = {}\n", bytes.end());
    }
    // A JSON string is a TOML string too.
    let entries = entries
        .iter()
        .map(|entry| serde_json::Value::from(entry.as_str()));
    text + &format!("use = [{}]\n", { entries }.join(", "))
}

/// Such as `72K`, where that is exact.
pub fn size_name(bytes: u64) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")].into_iter();
    let mut exact = units.filter(|&(bits, _)| bytes > 0 && bytes.trailing_zeros() >= bits);
    let (bits, unit) = exact.next().unwrap_or((0, ""));
    format!("{}{unit}", bytes >> bits)
}
