//! Bandwidth and time against size.

use itertools::Itertools;
use maud::{Markup, html};
use quadrille_driver::simulate::{Simulation, WinningRange};
use quadrille_driver::sizes;

use super::axis::{px, round_step};
use crate::units::{decimal, round_duration};

const WIDTH: f64 = 560.0;
const HEIGHT: f64 = 300.0;
const LEFT: f64 = 56.0;
const RIGHT: f64 = WIDTH - 22.0;
const TOP: f64 = 24.0;
const BOTTOM: f64 = HEIGHT - 34.0;
/// Further algorithms are grey.
const COLOURS: usize = 8;

/// A vertical axis.
struct Axis {
    title: &'static str,
    /// What it shows of a size and its seconds.
    value: Box<dyn Fn(f64, f64) -> f64>,
    range: [f64; 2],
    ticks: Vec<(f64, String)>,
}

struct Chart<'a> {
    simulation: &'a Simulation,
    /// The indices of the sizes that have a logarithm.
    sizes: Vec<usize>,
    /// The entries in the order in which they get colours: winners first.
    order: Vec<usize>,
}

pub fn render(simulation: &Simulation) -> Markup {
    let winners = simulation.winning_ranges().into_iter().map(|it| it.winner);
    let order = winners.rev().chain(0..simulation.entries.len());
    let chart = Chart {
        simulation,
        sizes: simulation.sizes.iter().positions(|&it| it > 0).collect(),
        order: order.unique().collect(),
    };
    let Some(axes) = chart.axes() else {
        return html! {};
    };
    html! {
        figure.charts {
            div { @for axis in &axes { (chart.draw(axis)) } }
            figcaption {
                @for &entry in &chart.order {
                    span class={ "key " (chart.colour(entry)) } data-entry=(entry) { (simulation.short(simulation.entries[entry].name())) }
                }
                @if simulation.bounds.iter().any(Option::is_some) { span.key.bound { "lower bound" } }
                @if chart.order.len() > 1 { span.muted { "The band under a chart shows which is fastest." } }
            }
        }
    }
}

impl Chart<'_> {
    /// The bytes and seconds of an entry, or with none of the lower bound.
    fn series(&self, entry: Option<usize>) -> Vec<(f64, f64)> {
        let seconds = |size: usize| match entry {
            Some(entry) => self.simulation.entries[entry].seconds(size),
            None => self.simulation.bounds[size].as_ref().map(|it| it.seconds),
        };
        let point = |&size: &usize| Some((self.bytes(size), seconds(size)?));
        let points = self.sizes.iter().filter_map(point);
        points.filter(|it| it.1 > 0.0).collect()
    }

    fn bytes(&self, size: usize) -> f64 {
        self.simulation.sizes[size] as f64
    }

    fn axes(&self) -> Option<[Axis; 2]> {
        let all = self.order.iter().copied().map(Some).chain([None]);
        let all = all.flat_map(|it| self.series(it)).collect_vec();
        // One rank has no bus, so its own rate is shown.
        let factor = Some(self.simulation.bus_factor)
            .filter(|&it| it > 0.0)
            .unwrap_or(1.0);
        let rate = move |bytes: f64, seconds: f64| factor * bytes / seconds / 1e9;
        let fastest = all.iter().map(|it| rate(it.0, it.1)).reduce(f64::max)?;
        let step = round_step(fastest, 6.0);
        let steps = (fastest / step).ceil();
        let tick = |index: u32| match f64::from(index) * step {
            value if step >= 1.0 => (value, format!("{value:.0}")),
            value => (value, (value as f32).to_string()),
        };
        let bandwidth = Axis {
            title: "bus bandwidth, GB/s",
            value: Box::new(rate),
            range: [0.0, steps * step],
            ticks: (0..=steps as u32).map(tick).collect(),
        };
        let (low, high) = all.iter().map(|it| it.1.log10()).minmax().into_option()?;
        let range = [low.floor(), high.floor() + 1.0];
        let decade = |power: i32| (f64::from(power), round_duration(10_f64.powi(power)));
        let time = Axis {
            title: "time",
            value: Box::new(|_, seconds| seconds.log10()),
            range,
            ticks: (range[0] as i32..=range[1] as i32).map(decade).collect(),
        };
        Some([bandwidth, time])
    }

    fn x(&self, bytes: f64) -> f64 {
        let [low, high] =
            [self.sizes[0], self.sizes[self.sizes.len() - 1]].map(|it| self.bytes(it).log2());
        let share = if high > low {
            (bytes.log2() - low) / (high - low)
        } else {
            0.5
        };
        LEFT + share.clamp(0.0, 1.0) * (RIGHT - LEFT)
    }

    fn colour(&self, entry: usize) -> String {
        let place = self.order.iter().position(|&it| it == entry);
        let ink = place.filter(|&it| it < COLOURS);
        ink.map_or("other".to_owned(), |it| format!("ink{it}"))
    }

    fn draw(&self, axis: &Axis) -> Markup {
        let y = |value: f64| {
            BOTTOM - (value - axis.range[0]) / (axis.range[1] - axis.range[0]) * (BOTTOM - TOP)
        };
        let line = |entry| {
            let points = self.series(entry).into_iter().map(|(bytes, seconds)| {
                let (x, y) = (self.x(bytes), y((axis.value)(bytes, seconds)));
                format!("{},{}", px(x), px(y))
            });
            match &points.dedup().collect_vec()[..] {
                // A line of one point is drawn as its round cap.
                [only] => format!("{only} {only}"),
                points => points.join(" "),
            }
        };
        let marks = self.sizes.iter().rev().map(|&it| self.bytes(it));
        let marks = marks.dedup_by(|&kept, &next| self.x(kept) - self.x(next) < 70.0);
        html! {
            svg.chart.lone[self.sizes.len() == 1] viewBox=(format!("0 0 {WIDTH} {HEIGHT}")) role="img" aria-label={ (axis.title) " against size" } {
                text.title x=(LEFT) y="13" { (axis.title) }
                @for (value, label) in &axis.ticks {
                    path.grid d=(format!("M{LEFT} {}H{RIGHT}", px(y(*value)))) {}
                    text.end x=(LEFT - 6.0) y=(px(y(*value) + 4.0)) { (label) }
                }
                @for bytes in marks {
                    path.grid d=(format!("M{} {TOP}V{BOTTOM}", px(self.x(bytes)))) {}
                    text.middle x=(px(self.x(bytes))) y=(BOTTOM + 27.0) { (sizes::name(bytes)) }
                }
                polyline.bound points=(line(None)) {}
                @for &entry in self.order.iter().rev() {
                    polyline class=(self.colour(entry)) data-entry=(entry) points=(line(Some(entry))) { title { (self.tooltip(entry)) } }
                }
                @if self.order.len() > 1 { (self.band()) }
            }
        }
    }

    fn tooltip(&self, entry: usize) -> String {
        let (entry, focus) = (&self.simulation.entries[entry], self.simulation.focus);
        match entry.at(focus).map(|it| self.simulation.busbw(it, focus)) {
            Some(rate) => format!("{}, {} GB/s", entry.name(), decimal(rate)),
            None => entry.name().to_owned(),
        }
    }

    fn band(&self) -> Markup {
        let ranges = self.simulation.winning_ranges();
        let start = |it: &WinningRange| it.crossover.map_or(LEFT, |bytes| self.x(bytes));
        let ends = ranges.iter().map(start).chain([RIGHT]);
        let spans = ends.tuple_windows().zip(&ranges);
        html! {
            @for ((start, end), range) in spans {
                rect class=(self.colour(range.winner)) data-entry=(range.winner) x=(px(start)) y=(BOTTOM + 5.0) width=(px((end - start).max(0.0))) height="7" {
                    title { (self.simulation.entries[range.winner].name()) }
                }
            }
        }
    }
}
