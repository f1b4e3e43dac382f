//! What each rank does when, under the critical path.

use itertools::Itertools;
use maud::{Markup, html};
use quadrille_driver::simulate::TimedEvents;
use quadrille_driver::sizes;
use quadrille_schedule::Rank;

use super::axis::{px, round_step};
use crate::html::graph::classes;
use crate::sim::events::{event_name, kind, stretch_name};
use crate::units::{duration, round_duration};

const WIDTH: f64 = 1120.0;
const LEFT: f64 = 76.0;
const RIGHT: f64 = WIDTH - 26.0;
const TOP: f64 = 20.0;
/// Bars narrower than this are joined with their neighbours.
const BAR_MIN: f64 = 3.0;
/// With more bars than this, none has a tooltip.
const TOOLTIPS_MAX: usize = 600;

/// A bar between two horizontal coordinates, and which event or stretch it begins with.
#[derive(Clone, Copy)]
struct Bar {
    start: f64,
    end: f64,
    first: usize,
    count: usize,
}

/// Bars of one class and height.
struct Track {
    class: &'static str,
    top: f64,
    height: f64,
    bars: Vec<Bar>,
    is_path: bool,
}

pub fn render(recording: &TimedEvents<'_>) -> Markup {
    let (timing, rows) = (&recording.timing, &recording.rows);
    if timing.seconds <= 0.0 {
        return html! { p.muted { "The call has nothing to do." } };
    }
    let pitch = if rows.len() > 8 { 17.0 } else { 26.0 };
    let top = |row: usize| TOP + 28.0 + pitch * row as f64;
    let x = |seconds: f64| LEFT + seconds / timing.seconds * (RIGHT - LEFT);
    let tracks = tracks(recording, &x, &top, pitch);
    let has_tooltips = tracks.iter().map(|it| it.bars.len()).sum::<usize>() <= TOOLTIPS_MAX;
    let step = round_step(timing.seconds, 8.0);
    let ticks = (0..=(timing.seconds / step) as u32).map(|it| f64::from(it) * step);
    let keys = |is_path| {
        let tracks = tracks.iter().filter(move |it| it.is_path == is_path);
        tracks.map(|it| it.class).unique()
    };
    let ranks = recording.schedule.case().ranks();
    html! {
        figure {
            svg.timeline viewBox=(format!("0 0 {WIDTH} {}", top(rows.len()))) width=(WIDTH) role="img" aria-label="What each rank does when" {
                @for tick in ticks {
                    path.grid d=(format!("M{} {}V{}", px(x(tick)), TOP - 4.0, top(rows.len()))) {}
                    text.middle x=(px(x(tick))) y="11" { @if tick > 0.0 { (round_duration(tick)) } @else { "0" } }
                }
                text.end x=(LEFT - 6.0) y=(TOP + 12.0) { "critical path" }
                @for (row, rank) in rows.iter().enumerate() { text.end x=(LEFT - 6.0) y=(top(row) + pitch / 2.0 + 1.0) { "rank " (rank) } }
                @for track in &tracks { (draw(recording, track, has_tooltips)) }
            }
            figcaption.muted {
                "Critical path: " @for class in keys(true) { span class={ "key " (class) } { (class) } }
                "Ranks: " @for class in keys(false) { span class={ "key " (class) } { @if class == "critical" { "on the critical path" } @else { (class) } } }
                @if (rows.len() as u32) < ranks { "Shown: " (rows.len()) " of " (ranks) " ranks." }
            }
        }
    }
}

fn tracks(
    recording: &TimedEvents<'_>,
    x: &dyn Fn(f64) -> f64,
    top: &dyn Fn(usize) -> f64,
    pitch: f64,
) -> Vec<Track> {
    let (timing, mut tracks) = (&recording.timing, Vec::new());
    let row = |rank: Rank| recording.rows.binary_search(&rank).ok();
    let bar = |first, start, end| Bar {
        start: x(start),
        end: x(end),
        first,
        count: 1,
    };
    let mut add = |class, top, height, bars, is_path| {
        tracks.push(Track {
            class,
            top,
            height,
            bars,
            is_path,
        })
    };
    let path = timing.critical_path.iter().enumerate();
    let path = path.map(|(index, it)| (it, bar(index, it.start, it.end)));
    let by_cause = path.clone().map(|(it, bar)| (it.cause.name(), bar));
    for (class, bars) in grouped(pooled(by_cause.collect())) {
        add(class, TOP, 16.0, bars, true);
    }
    let events = timing.events.iter().enumerate().filter_map(|(index, it)| {
        let key = (row(it.rank)?, kind(it) != "send", kind(it));
        Some((key, bar(index, it.start, it.end)))
    });
    for ((row, _, class), bars) in grouped(events) {
        add(class, top(row), pitch - 6.0, bars, false);
    }
    for (row, bars) in grouped(path.filter_map(|(it, bar)| Some((row(it.rank)?, bar)))) {
        add("critical", top(row) + pitch - 5.5, 2.5, bars, false);
    }
    tracks
}

/// If a path has more stretches than pixels, they are pooled by cause within slots, each in proportion.
fn pooled(stretches: Vec<(&'static str, Bar)>) -> Vec<(&'static str, Bar)> {
    const SLOT: f64 = 24.0;
    if stretches.len() <= TOOLTIPS_MAX {
        return stretches;
    }
    let mut pooled = Vec::new();
    for slot in stretches.chunk_by(|a, b| (a.1.start / SLOT).floor() == (b.1.start / SLOT).floor())
    {
        let mut start = slot[0].1.start;
        for (class, bars) in classes(slot.iter().copied()) {
            let end = start + bars.iter().map(|it| it.end - it.start).sum::<f64>();
            let mut bar = bars[0];
            (bar.start, bar.end, bar.count) = (start, end, bars.len());
            pooled.push((class, bar));
            start = end;
        }
    }
    pooled
}

/// Bars that come in order of starting, by their key, and joined where they could not be told apart.
fn grouped<K: Ord>(
    bars: impl IntoIterator<Item = (K, Bar)>,
) -> impl Iterator<Item = (K, Vec<Bar>)> {
    let join = |a: Bar, b: Bar| {
        let is_thin = b.end - b.start < BAR_MIN || b.start - a.start < BAR_MIN;
        match is_thin && b.start < a.end + 0.7 {
            true => Ok(Bar {
                end: a.end.max(b.end),
                count: a.count + b.count,
                ..a
            }),
            false => Err((a, b)),
        }
    };
    let groups = classes(bars.into_iter()).into_iter();
    groups.map(move |(key, bars)| (key, bars.into_iter().coalesce(join).collect()))
}

fn draw(recording: &TimedEvents<'_>, track: &Track, has_tooltips: bool) -> Markup {
    // A gap after each wide bar shows where one step ends and the next begins.
    let outline = |bar: &Bar| {
        let width = bar.end - bar.start;
        let has_gap = width > BAR_MIN && track.class != "critical" && !track.is_path;
        let width = px((width - f64::from(has_gap)).max(0.4));
        let (left, top, height) = (px(bar.start), track.top, track.height);
        format!("M{left} {top}h{width}v{height}h-{width}z")
    };
    html! {
        g class=(track.class) {
            @if has_tooltips && track.class != "critical" {
                @for bar in &track.bars { path d=(outline(bar)) { title { (tooltip(recording, track, bar)) } } }
            } @else {
                path d=(track.bars.iter().map(outline).join("")) {}
            }
        }
    }
}

fn tooltip(recording: &TimedEvents<'_>, track: &Track, bar: &Bar) -> String {
    let (name, seconds, origin) = if track.is_path {
        let it = &recording.timing.critical_path[bar.first];
        (stretch_name(it), it.end - it.start, it.origin)
    } else {
        let event = &recording.timing.events[bar.first];
        let mut name = event_name(event);
        name.extend((event.bytes > 0.0).then(|| format!(", {}", sizes::name(event.bytes))));
        (name, event.end - event.start, event.origin)
    };
    let mut text = format!("{name}, {}", duration(seconds));
    text.extend((bar.count > 1).then(|| format!(", and {} more", bar.count - 1)));
    text + "\n" + recording.place(origin)
}
