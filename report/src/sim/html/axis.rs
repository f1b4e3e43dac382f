//! Coordinates and ticks.

/// A coordinate, as short as a screen allows.
pub fn px(value: f64) -> String {
    format!("{value:.1}").trim_end_matches(".0").to_owned()
}

/// A round distance that cuts `span` into about `parts`.
pub fn round_step(span: f64, parts: f64) -> f64 {
    let unit = 10_f64.powf((span / parts).log10().floor());
    let steps = [1.0, 2.0, 5.0].map(|it| it * unit);
    steps
        .into_iter()
        .find(|step| span / step <= parts)
        .unwrap_or(10.0 * unit)
}
