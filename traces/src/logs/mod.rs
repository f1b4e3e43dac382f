//! Reads the text that a job printed: NCCL's debug lines, PyTorch's messages, MPI's aborts, crash
//! reports, launchers' reports and RAS reports, in any mixture.

mod errors;
pub(crate) mod executor;
mod fingerprints;
mod identity;
mod launchers;
mod lines;
mod mpi;
mod native;
mod nccl;
mod notes;
mod python;
mod ras;
mod records;
mod watchdog;
mod world;

use std::sync::Arc;

use indexmap::IndexMap;

pub(crate) use self::errors::of_executor;
use self::identity::Identities;
use self::notes::{LastSeen, LogNote, Notes, SourceId, Weight};
use self::records::{LogRecord, LogSource};
pub(crate) use self::world::mark_world;
use crate::evidence::{EventKind, Evidence, RankTrace, SourceKind};

/// How many lines a message may be wrapped over.
const WRAPPED_LINES_MAX: u8 = 8;

/// Reads one log. Text that is not recognised gives no traces.
pub fn read(file: &Arc<str>, log: &str) -> Evidence {
    let mut reader = LogReader::default();
    records::for_each(log, |record| reader.unwrap_lines(&record));
    for (_, wrapped) in std::mem::take(&mut reader.wrapped) {
        reader.read_wrapped(&wrapped);
    }
    reader.finish(file, log)
}

#[derive(Default)]
struct LogReader {
    notes: Notes,
    /// The message that each source has begun and not ended.
    wrapped: IndexMap<SourceId, Wrapped>,
    nccl: nccl::Log,
    watchdogs: watchdog::Watchdogs,
    fingerprints: fingerprints::Fingerprints,
    tracebacks: python::Tracebacks,
    backtraces: native::Backtraces,
    aborts: mpi::Aborts,
    launchers: launchers::Launchers,
    ras: ras::Reports,
    has_barrier_of_subgroup: bool,
}

/// A message that was wrapped over several lines, by its writer or by whoever pasted it.
struct Wrapped {
    who: SourceId,
    text: String,
    is_uncaught: bool,
    line: u32,
    lines: u8,
}

fn is_unfinished(text: &str) -> bool {
    let begins =
        pattern!(r"Watchdog caught|mismatch between collectives|noticed that process rank");
    let ends =
        pattern!(r"Timeout\(ms\)|but Rank .*OpType=\w+(?:\)|.*TensorDtypes=[\w ]+,)|signal\s+\d");
    begins.is_match(text) && !ends.is_match(text)
}

impl LogReader {
    fn unwrap_lines(&mut self, record: &LogRecord<'_>) {
        let who = self.notes.who(record.source);
        if let Some(mut wrapped) = self.wrapped.swap_remove(&who) {
            let is_new = pattern!(r"^\[[EWIF]|NCCL [A-Z]{4} |Traceback|Error: |^-{20}")
                .is_match(record.text);
            if !is_new {
                wrapped.text = format!("{} {}", wrapped.text, record.text.trim_start());
                wrapped.lines += 1;
                if is_unfinished(&wrapped.text) && wrapped.lines < WRAPPED_LINES_MAX {
                    self.wrapped.insert(who, wrapped);
                    return;
                }
            }
            self.read_wrapped(&wrapped);
            if !is_new {
                return;
            }
        }
        if self.nccl.read(&mut self.notes, who, record) {
            return;
        }
        if is_unfinished(record.text) {
            let wrapped = Wrapped {
                who,
                text: record.text.to_owned(),
                is_uncaught: record.is_uncaught,
                line: record.line,
                lines: 1,
            };
            self.wrapped.insert(who, wrapped);
        } else {
            self.read_message(who, record);
        }
    }

    fn read_wrapped(&mut self, wrapped: &Wrapped) {
        let source = &self.notes.sources[wrapped.who].clone();
        let record = LogRecord {
            source,
            text: &wrapped.text,
            is_uncaught: wrapped.is_uncaught,
            line: wrapped.line,
        };
        self.read_message(wrapped.who, &record);
    }

    fn read_message(&mut self, who: SourceId, record: &LogRecord<'_>) {
        let notes = &mut self.notes;
        let quoted: Option<LogSource> = self.launchers.quoted(who, record);
        let record = &LogRecord {
            source: quoted.as_ref().unwrap_or(record.source),
            is_uncaught: record.is_uncaught || quoted.is_some(),
            ..*record
        };
        let who = quoted.as_ref().map_or(who, |source| notes.who(source));
        self.has_barrier_of_subgroup |=
            errors::is_barrier_of_subgroup(record.text, record.source.rank);
        let is_read = self.ras.read(record)
            || self.watchdogs.read(notes, who, record)
            || self.launchers.read(notes, who, record)
            || self.aborts.read(notes, who, record)
            || self.backtraces.read(notes, who, record)
            || self.tracebacks.read(notes, who, record);
        self.fingerprints
            .read(who, record, self.tracebacks.stack(notes, who));
        if !is_read && let Some((what, weight)) = errors::meaning(record.text, record.source.rank) {
            notes.add(record.source, record, what, weight);
        }
    }

    fn finish(self, file: &Arc<str>, log: &str) -> Evidence {
        let (sources, mut notes) = (self.notes.sources, self.notes.events);
        let identities = Identities::learn(file, log, &sources);
        let processes = Vec::from_iter(sources.iter().map(|source| identities.process(source)));
        let open = |who: SourceId| {
            RankTrace::new(file.clone(), SourceKind::Messages, processes[who].clone())
        };
        let has_aborted =
            |it: &&LogNote| matches!(it.event.what, EventKind::Exit { status: -6, .. });
        let aborted = notes.iter().filter(has_aborted);
        let aborted = Vec::from_iter(aborted.filter_map(|note| processes[note.who].rank));

        let mut evidence = self.nccl.finish(file, &processes, log.lines().count());
        let has_calls = !evidence.traces.is_empty();
        let mut failed = self.watchdogs.finish(open, &aborted);
        failed.extend(self.fingerprints.finish(open));
        let has_failed_calls = !failed.is_empty();
        evidence.traces.extend(failed);

        let mut last_seen = LastSeen::default();
        for trace in &evidence.traces {
            let calls = trace.calls.iter().map(|call| call.at);
            let groups = trace.groups.iter().map(|group| group.at);
            let ends = (trace.events.iter()).filter(|event| event.what == EventKind::Finished);
            let last = calls.chain(groups).chain(ends.map(|event| event.at)).max();
            last_seen.add(&trace.process, last.unwrap_or(0));
        }
        for note in notes.iter().filter(|note| {
            note.weight == Weight::Fatal && note.event.what == EventKind::CommunicationError
        }) {
            last_seen.add(&processes[note.who], note.event.at);
        }
        notes::weigh(&mut notes, has_failed_calls, has_calls, |who| {
            last_seen.last(&processes[who])
        });

        let mut traces = IndexMap::new();
        for mut note in notes {
            if let (None, Some(local)) = (processes[note.who].rank, sources[note.who].local) {
                note.event.text += &format!(" (local rank {local})");
            }
            match &mut note.event.what {
                EventKind::Crash(creation) => *creation = native::lazy_creation(&note.event.stack),
                what @ EventKind::WaitedFor(_)
                    if self.has_barrier_of_subgroup
                        && note.event.text.contains("monitoredBarrier") =>
                {
                    *what = EventKind::CommunicationError;
                }
                _ => {}
            }
            let trace = traces
                .entry(&processes[note.who])
                .or_insert_with(|| open(note.who));
            trace.events.push(note.event);
        }
        evidence.traces.extend(traces.into_values());
        evidence.extend(self.ras.finish(file));

        let has_gaps = pattern!(
            r"(?mi)repeated \d+x across cluster|(?:lines?|bytes|output|log) (?:truncated|omitted|skipped)|(?:truncated|omitted|skipped) [0-9]+ (?:lines|bytes)",
            r"|^[\s>/#]*(?:\.\.\.+|…|[\[<(] ?(?:\.\.\.|snip|truncated) ?[\]>)])\s*$"
        );
        if has_gaps.is_match(log) {
            for trace in &mut evidence.traces {
                trace.is_lossy = true;
            }
        }
        mark_world(&mut evidence);
        evidence
    }
}
