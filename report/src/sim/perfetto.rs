//! Recordings in Chrome's trace event format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use quadrille_driver::simulate::TimedEvents;
use serde::Serialize;

use super::events::{event_name, kind, stretch_name};

pub const HEAD: &str =
    r#"{"otherData":{"generator":"quadrille sim"},"displayTimeUnit":"ns","traceEvents":["#;

/// A process for each algorithm, with a thread for its critical path and some for each rank.
#[derive(Default)]
pub struct PerfettoTrace {
    /// Each as JSON, which takes a tenth of the memory.
    events: Vec<String>,
    processes: u32,
    threads: u32,
}

#[derive(Serialize)]
#[serde(tag = "ph")]
enum PerfettoEvent<'a> {
    #[serde(rename = "M")]
    Metadata {
        name: &'a str,
        pid: u32,
        #[serde(skip_serializing_if = "Option::is_none")]
        tid: Option<u32>,
        args: PerfettoArguments<'a>,
    },
    #[serde(rename = "X")]
    Slice {
        cat: &'a str,
        name: String,
        pid: u32,
        tid: u32,
        ts: f64,
        dur: f64,
        args: PerfettoArguments<'a>,
    },
}

#[derive(Serialize)]
#[serde(untagged)]
enum PerfettoArguments<'a> {
    Name {
        name: String,
    },
    Order {
        sort_index: u32,
    },
    Path {
        source: &'a str,
    },
    Event {
        bytes: f64,
        critical: bool,
        source: &'a str,
    },
}

impl PerfettoTrace {
    pub fn add(&mut self, recording: &TimedEvents<'_>) {
        self.processes += 1;
        let mut name = recording.entry.name().to_owned();
        name.extend((!recording.is_whole).then_some(" (some ranks)"));
        self.describe("process_name", None, PerfettoArguments::Name { name });
        let path = self.thread("critical path".to_owned(), 0);
        for stretch in &recording.timing.critical_path {
            let names = (stretch.cause.name(), stretch_name(stretch));
            let source = recording.place(stretch.origin);
            let args = PerfettoArguments::Path { source };
            self.slice(path, names, [stretch.start, stretch.end], args);
        }
        // Slices of one thread must not overlap, so a rank has as many as it has things under way.
        let mut ranks: BTreeMap<_, BinaryHeap<Reverse<(u64, u32)>>> = BTreeMap::new();
        for event in &recording.timing.events {
            if !recording.is_whole && recording.rows.binary_search(&event.rank).is_err() {
                continue;
            }
            let threads = ranks.entry(event.rank).or_default();
            let start = nanoseconds(event.start);
            let is_free = threads.peek().is_some_and(|it| it.0.0 <= start);
            let tid = match is_free.then(|| threads.pop()).flatten() {
                Some(Reverse((_, tid))) => tid,
                None => self.thread(format!("rank {}", event.rank), event.rank.0 + 1),
            };
            threads.push(Reverse((nanoseconds(event.end), tid)));
            let args = PerfettoArguments::Event {
                bytes: event.bytes,
                critical: event.critical,
                source: recording.place(event.origin),
            };
            let names = (kind(event), event_name(event));
            self.slice(tid, names, [event.start, event.end], args);
        }
    }

    pub fn finish(self) -> String {
        let events = self.events.join(",\n");
        format!("{HEAD}\n{events}\n]}}\n")
    }

    fn thread(&mut self, name: String, sort_index: u32) -> u32 {
        self.threads += 1;
        // Perfetto takes a thread whose number is a process's for that process's main thread.
        let tid = 1000 + self.threads;
        self.describe("thread_name", Some(tid), PerfettoArguments::Name { name });
        let order = PerfettoArguments::Order { sort_index };
        self.describe("thread_sort_index", Some(tid), order);
        tid
    }

    fn describe(&mut self, name: &str, tid: Option<u32>, args: PerfettoArguments) {
        let pid = self.processes;
        self.push(PerfettoEvent::Metadata {
            name,
            pid,
            tid,
            args,
        });
    }

    fn slice(
        &mut self,
        tid: u32,
        (cat, name): (&str, String),
        span: [f64; 2],
        args: PerfettoArguments,
    ) {
        let [start, end] = span.map(nanoseconds);
        let [ts, dur] = [start, end.saturating_sub(start)].map(|it| it as f64 / 1e3);
        self.push(PerfettoEvent::Slice {
            cat,
            name,
            pid: self.processes,
            tid,
            ts,
            dur,
            args,
        });
    }

    fn push(&mut self, event: PerfettoEvent) {
        self.events.extend(serde_json::to_string(&event));
    }
}

/// Perfetto's resolution. Rounding both ends alike keeps neighbours from overlapping.
fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}
