//! Recordings in Chrome's trace event format, which Perfetto opens.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use serde_json::{Value, json};

use super::recording::{Recording, event_name, kind, stretch_name};

pub const HEAD: &str =
    r#"{"otherData":{"generator":"quadrille sim"},"displayTimeUnit":"ns","traceEvents":["#;

/// A process for each algorithm, with a thread for its critical path and some for each rank.
#[derive(Default)]
pub struct Trace {
    /// Each as JSON, which takes a tenth of the memory.
    events: Vec<String>,
    processes: u32,
    threads: u32,
}

impl Trace {
    pub fn add(&mut self, recording: &Recording<'_>) {
        self.processes += 1;
        let (pid, name) = (self.processes, &recording.entry.subject.name);
        let some = if recording.is_whole {
            ""
        } else {
            " (some ranks)"
        };
        self.push(json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": format!("{name}{some}")}}));
        let path = self.thread("critical path".to_owned(), 0);
        for stretch in &recording.timing.critical_path {
            let args = json!({"source": recording.place(stretch.origin)});
            self.slice(
                path,
                (stretch.cause.name(), stretch_name(stretch)),
                [stretch.start, stretch.end],
                args,
            );
        }
        // Slices of one thread must not overlap, so a rank has as many as it has things under way.
        let mut ranks: BTreeMap<_, BinaryHeap<Reverse<(u64, u32)>>> = BTreeMap::new();
        for event in &recording.timing.events {
            if !recording.is_whole && recording.rows.binary_search(&event.rank).is_err() {
                continue;
            }
            let threads = ranks.entry(event.rank).or_default();
            let is_free = threads
                .peek()
                .is_some_and(|it| it.0.0 <= nanoseconds(event.start));
            let tid = match is_free.then(|| threads.pop()).flatten() {
                Some(Reverse((_, tid))) => tid,
                None => self.thread(format!("rank {}", event.rank), event.rank.0 + 1),
            };
            threads.push(Reverse((nanoseconds(event.end), tid)));
            let args = json!({"bytes": event.bytes, "critical": event.critical, "source": recording.place(event.origin)});
            self.slice(
                tid,
                (kind(event), event_name(event)),
                [event.start, event.end],
                args,
            );
        }
    }

    pub fn finish(self) -> String {
        let events = self.events.join(",\n");
        format!("{HEAD}\n{events}\n]}}\n")
    }

    fn thread(&mut self, name: String, order: u32) -> u32 {
        self.threads += 1;
        // Perfetto takes a thread whose number is a process's for that process's main thread.
        let (pid, tid) = (self.processes, 1000 + self.threads);
        self.push(json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}}));
        self.push(json!({"ph": "M", "name": "thread_sort_index", "pid": pid, "tid": tid, "args": {"sort_index": order}}));
        tid
    }

    fn slice(&mut self, tid: u32, (category, name): (&str, String), span: [f64; 2], args: Value) {
        let [start, end] = span.map(nanoseconds);
        let [ts, dur] = [start, end.saturating_sub(start)].map(|it| it as f64 / 1e3);
        self.push(json!({"ph": "X", "cat": category, "name": name, "pid": self.processes, "tid": tid, "ts": ts, "dur": dur, "args": args}));
    }

    fn push(&mut self, event: Value) {
        self.events.push(event.to_string());
    }
}

/// Perfetto's resolution. Rounding both ends alike keeps neighbours from overlapping.
fn nanoseconds(seconds: f64) -> u64 {
    (seconds * 1e9).round() as u64
}
