//! Numbers as people read them.

use quadrille_driver::sizes::scaled;

pub fn decimal(value: f64) -> String {
    let places = usize::from(value < 10_000.0) + usize::from(value < 100.0);
    format!("{value:.places$}")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

/// Such as `12.3 us`.
pub fn duration(seconds: f64) -> String {
    scaled(seconds * 1e6, 1000.0, &["us", "ms", "s"])
}

/// Such as `10 us`, for a time that has no more digits.
pub fn round_duration(seconds: f64) -> String {
    let text = duration(seconds * (1.0 + 1e-9));
    let (number, unit) = text.split_once(' ').unwrap_or_default();
    format!("{} {unit}", number.parse::<f64>().unwrap_or_default())
}
