//! Crashes of native code: fatal signals and uncaught C++ exceptions, with their backtraces.

use cpp_demangle::{DemangleOptions, Symbol};
use quadrille_schedule::console::{Captures, first, groups, value};
use rustc_hash::FxHashMap;

use super::errors;
use super::notes::{FRAMES_MAX, Notes, SourceId, Weight};
use super::records::LogRecord;
use crate::evidence::{EventKind, LazyCreation, Operation, StackFrame};

/// The note whose backtrace each source is printing.
#[derive(Default)]
pub struct Backtraces(FxHashMap<SourceId, usize>);

impl Backtraces {
    /// Whether the record is part of a crash report.
    pub fn read(&mut self, notes: &mut Notes, who: SourceId, record: &LogRecord<'_>) -> bool {
        if let Some(note) = begin(notes, record) {
            self.0.insert(who, note);
            return true;
        }
        let Some(&note) = self.0.get(&who) else {
            return false;
        };
        let event = &mut notes.events[note].event;
        let Some(frame) = frame(record.text) else {
            let end = pattern!(r"^\s*=+$|End of error message|^\s*(?:Thread 0x|Extension modules)");
            if end.is_match(record.text) && !event.stack.is_empty() {
                self.0.remove(&who);
            }
            return false;
        };
        if event.stack.len() < FRAMES_MAX {
            event.stack.push(frame);
        }
        true
    }
}

fn begin(notes: &mut Notes, record: &LogRecord<'_>) -> Option<usize> {
    let (text, rank) = (record.text, record.source.rank);
    let ucx = pattern!(
        r"\[([\w.-]+): *(\d+) *:\w+(?:: *\d+)?\] +(Caught signal (\d+).*|\S+:\d+ +(Fatal:|Assertion).*)"
    );
    if let Some(found) = groups(ucx, text) {
        let what = match value(&found, 4) {
            Some(signal) => of_signal(signal),
            None if found.get(5).is_some_and(|it| it.as_str() == "Assertion") => {
                EventKind::Crash(None)
            }
            None => EventKind::CommunicationError,
        };
        let source = record.source.on(Some(&found[1]), value(&found, 2));
        return Some(notes.add(&source, &record.with_text(&found[3]), what, Weight::Fatal));
    }
    let what = if let Some(signal) = first(pattern!(r"^\s*Signal: [\w -]+ \((\d+)\)"), text) {
        of_signal(signal)
    } else if let Some(found) = groups(
        pattern!(r"Fatal Python error: (Segmentation|Bus|Floating|Illegal|Aborted)"),
        text,
    ) {
        of_signal(if &found[1] == "Aborted" { 6 } else { 11 })
    } else if pattern!(r"\bwhat\(\): |watchdog thread terminated with exception: ").is_match(text) {
        errors::of_fatal(text, rank)
    } else {
        return None;
    };
    // The C++ runtime prints no prefix, but the watchdog's exception may name the world and a rank.
    let rank = rank.or_else(|| first(pattern!(r"(?:\(default_pg\)|\[PG 0) Rank (\d+)\]"), text));
    let source = record.source.with_rank(rank);
    Some(notes.add(&source, record, what, Weight::Fatal))
}

/// Only a fault is a process's own doing. Victims abort, and launchers kill.
fn of_signal(signal: u8) -> EventKind {
    let exit = EventKind::Exit {
        status: -i32::from(signal),
        is_first: false,
    };
    match signal {
        2 | 15 => EventKind::Terminated,
        _ if exit.is_fault_signal() => EventKind::Crash(None),
        _ => exit,
    }
}

fn frame(text: &str) -> Option<StackFrame> {
    // glibc's form, UCX's with debug information, c10's, and Python's fault handler's.
    let forms = [
        pattern!(r"(?:^|\s)(?:\d+ +|\[ ?\d+\] )(?<file>[^\s(]+)\((?<function>[^+)]*)[^)]*\) ?\[0x"),
        pattern!(r"(?:^|\s)\d+ +0x\w+ (?<function>.+?)\(\) +(?<file>\S*):(?<line>\d+)"),
        pattern!(r"frame #\d+: (?<function>[^(]+?)(?:\(.*| \+ .*) \(0x\w+ in (?<file>[^)]+)\)"),
        pattern!(r#"File "(?<file>[^"]+)", line (?<line>\d+) in (?<function>\S+)"#),
    ];
    let mut frame = frame_of(&forms.iter().find_map(|form| groups(form, text))?);
    frame.function = demangled(&frame.function).unwrap_or(frame.function);
    Some(frame)
}

/// From the groups `function` and `file`, and `line` if there is one.
pub fn frame_of(found: &Captures<'_>) -> StackFrame {
    let line = found.name("line").and_then(|it| it.as_str().parse().ok());
    StackFrame {
        function: found["function"].to_owned(),
        file: found["file"].to_owned(),
        line: line.unwrap_or(0),
    }
}

fn demangled(symbol: &str) -> Option<String> {
    let options = DemangleOptions::new().no_params().no_return_type();
    let symbol = symbol.starts_with("_Z").then(|| Symbol::new(symbol))?;
    symbol.ok()?.demangle_with_options(&options).ok()
}

/// The creation of a communicator that `stack`, innermost first, is inside of.
pub fn lazy_creation(stack: &[StackFrame]) -> Option<LazyCreation> {
    let creates = pattern!(
        r"ucc_team_create|ProcessGroupUCC::initComm|(?:get|init)NCCLComm|ncclCommInitRank"
    );
    let innermost = stack
        .iter()
        .position(|frame| creates.is_match(&frame.function))?;
    let (inside, outside) = stack.split_at(innermost);
    let collective = pattern!(
        r"(?i)(?:_|::|^)(all_?reduce|all_?gather|reduce_?scatter|all_?to_?all|broadcast|bcast|barrier|gather|scatter|reduce|send|recv)(?:_|$|v$)"
    );
    let operation = |frame: &StackFrame| {
        first::<String>(collective, &frame.function).map(|name| Operation::named(&name))
    };
    let is_entry = |frame: &&StackFrame| {
        pattern!(r"c10d|ProcessGroup|MPI_|mca_coll").is_match(&frame.function)
    };
    let is_ucc = outside[0].function.to_lowercase().contains("ucc");
    Some(LazyCreation {
        object: if is_ucc {
            "UCC team"
        } else {
            "NCCL communicator"
        }
        .to_owned(),
        trigger: outside.iter().filter(is_entry).find_map(operation),
        // The outermost names the collective; those inside it are the steps of its algorithm.
        internal: inside.iter().rev().find_map(operation),
    })
}
