//! The aborts of Open MPI and MPICH, and the last words of `mpirun` and `mpiexec`.

use rustc_hash::FxHashMap;

use super::launchers::ended;
use super::notes::{Notes, Weight, Who, quotation};
use super::pattern::{first, groups, pattern, value};
use super::records::{Record, Speaker};
use crate::evidence::{Frame, Happening};

/// The message of several lines that each speaker is printing.
#[derive(Default)]
pub struct Aborts(FxHashMap<Who, Abort>);

enum Abort {
    /// Open MPI names the call, then the rank, then the error.
    OpenMpi {
        call: String,
        task: Option<u32>,
        line: u32,
    },
    /// MPICH's error stack may end in a better reason than it begins with.
    ErrorStack { note: usize },
    /// `mpirun` names the first process to exit, then its status.
    FirstExit { task: Option<u32> },
    /// `mpiexec` names a process, then its status.
    BadTermination { process: Speaker },
}

impl Aborts {
    /// Whether the record is part of an abort.
    pub fn read(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> bool {
        self.go_on(notes, who, record).is_some() || self.begin(notes, who, record).is_some()
    }

    fn begin(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> Option<()> {
        let text = record.text;
        let fatal = pattern!(r"Fatal error in (?:PMPI|MPI|internal|MPIDI?)_(\w+): ([^,]+)");
        let abort = if let Some(call) = first(pattern!(r"\* An error occurred in (\w+)"), text) {
            Abort::OpenMpi {
                call,
                task: None,
                line: record.line,
            }
        } else if let Some(found) = groups(fatal, text) {
            let what = meaning(&found[1], &found[2]);
            let note = notes.add(&aborting(record), record, what, Weight::Fatal);
            notes.events[note].event.stack = stack_of(format!("MPI_{}", &found[1]));
            Abort::ErrorStack { note }
        } else if pattern!(r"Process name: \[").is_match(text) {
            Abort::FirstExit {
                task: first(pattern!(r",(\d+)\]\s*$"), text),
            }
        } else if text.contains("BAD TERMINATION OF ONE OF YOUR APPLICATION") {
            Abort::BadTermination {
                process: Speaker::default(),
            }
        } else {
            return read_line(notes, record);
        };
        self.0.insert(who, abort);
        Some(())
    }

    fn go_on(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> Option<()> {
        let text = record.text;
        match self.0.get_mut(&who)? {
            Abort::OpenMpi { call, task, line } => {
                if let Some(found) = groups(pattern!(r"reported by process \[(\d+),(\d+)\]"), text)
                {
                    // Old versions print garbage, which does not fit the 32 bits of either number.
                    *task = value::<u32>(&found, 1).and(value(&found, 2));
                    return Some(());
                }
                let error = pattern!(
                    r"\* (MPI_ERR_\w+.*|before MPI_INIT.*|after MPI_FINALIZE.*|on a NULL communicator)"
                );
                let error: String = first(error, text)?;
                let speaker = Speaker {
                    rank: task.or(record.speaker.rank),
                    ..record.speaker.clone()
                };
                let cited = Record {
                    text: &format!("{call}: {error}"),
                    line: *line,
                    ..*record
                };
                let note = notes.add(&speaker, &cited, meaning(call, &error), Weight::Fatal);
                notes.events[note].event.stack = stack_of(call.clone());
            }
            Abort::ErrorStack { note } => {
                let reason: String = first(pattern!(r"^\s*[\w()]+\(\d*\)\.*:(.*)"), text)?;
                let event = &mut notes.events[*note].event;
                if pattern!(r"truncated|sizes do not match").is_match(&reason) {
                    event.what = Happening::SizeConflict;
                    event.text = quotation(&format!("{} {reason}", event.text));
                } else if let Happening::InvalidColor(color) = &mut event.what {
                    *color = color.or(first(pattern!(r"color=(-\d+)"), &reason));
                }
                return Some(());
            }
            Abort::FirstExit { task } => {
                let status = first(pattern!(r"Exit code: +(\d+)"), text)?;
                let text = &format!("the first process to exit; {text}");
                notes.add(
                    &of_rank(*task),
                    &record.saying(text),
                    ended(status, true),
                    Weight::Fatal,
                );
            }
            Abort::BadTermination { process } => {
                if let Some(found) = groups(
                    pattern!(r"(?:RANK (\d+) )?PID (\d+) RUNNING AT (\S+)"),
                    text,
                ) {
                    *process = of_rank(value(&found, 1)).on(Some(&found[3]), value(&found, 2));
                    return Some(());
                }
                let found = groups(
                    pattern!(r"(EXIT CODE|EXIT STATUS|KILLED BY SIGNAL): (\d+)"),
                    text,
                )?;
                // The code is a wait status, or a shell's rendering of one.
                let what = match value::<i32>(&found, 2)? {
                    // Hydra kills the survivors and may then report one of them.
                    9 | 137 if process.rank.is_some() => Happening::Terminated,
                    code @ (4 | 6..=9 | 11 | 15 | 132..=143) => ended(-(code % 128), false),
                    code => ended(code, false),
                };
                notes.add(process, record, what, Weight::Fatal);
            }
        }
        self.0.remove(&who);
        Some(())
    }
}

fn read_line(notes: &mut Notes, record: &Record<'_>) -> Option<()> {
    let text = record.text;
    let signalled = pattern!(
        r"noticed that process rank (\d+) with PID (\d+) on\s+node (\S+)\s+exited\s+on\s+signal\s+(\d+)"
    );
    let left = pattern!(r"has exited due to process rank (\d+) with PID (\d+) on");
    let called = pattern!(r"MPI_ABORT was invoked on rank (\d+) in communicator (\S+)");
    let (subject, what) = if let Some(found) = groups(signalled, text) {
        let subject = of_rank(value(&found, 1)).on(Some(&found[3]), value(&found, 2));
        // The rank is that of a task, which may be a launcher of several ranks.
        let subject = match record.speaker.task {
            None => Speaker {
                task: subject.rank,
                rank: None,
                ..subject
            },
            // With a tag on `mpirun` itself, the tags are those of a launcher around it.
            task => Speaker { task, ..subject },
        };
        (subject, ended(-i32::from(value::<u8>(&found, 4)?), true))
    } else if let Some(found) = groups(left, text) {
        (
            Speaker {
                task: value(&found, 1),
                ..Speaker::default()
            },
            ended(1, true),
        )
    } else if let Some(found) = groups(called, text) {
        let rank = value(&found, 1).filter(|_| &found[2] == "MPI_COMM_WORLD");
        (
            Speaker {
                rank,
                ..record.speaker.clone()
            },
            Happening::Crash(None),
        )
    } else if text.contains("application called MPI_Abort(") {
        (aborting(record), Happening::Crash(None))
    } else {
        return None;
    };
    notes.add(&subject, record, what, Weight::Fatal);
    Some(())
}

fn of_rank(rank: Option<u32>) -> Speaker {
    Speaker {
        rank,
        ..Speaker::default()
    }
}

/// The writer of one of MPICH's aborts. What it calls a node is the global rank.
fn aborting(record: &Record<'_>) -> Speaker {
    let forms = [
        pattern!(r"Abort\(-?\d+\) on node (\d+)"),
        pattern!(r"MPICH \w+ \[Rank (\d+)\]"),
        pattern!(r"\(rank (\d+) in comm 0\)"),
        pattern!(r"MPI_Abort\(MPI_COMM_WORLD, -?\d+\) - process (\d+)"),
    ];
    let rank = forms.iter().find_map(|form| first(form, record.text));
    Speaker {
        rank: rank.or(record.speaker.rank),
        ..record.speaker.clone()
    }
}

fn stack_of(call: String) -> Vec<Frame> {
    vec![Frame {
        function: call,
        ..Frame::default()
    }]
}

/// The meaning of an error class, in either library's words.
fn meaning(call: &str, error: &str) -> Happening {
    let own_argument = pattern!(
        r"MPI_ERR_(?:BUFFER|COUNT|TYPE|TAG|COMM|REQUEST|GROUP|OP|ARG|DIMS|TOPOLOGY|NO_MEM)\b|before MPI_INIT|after MPI_FINALIZE",
        r"|^Invalid (?:buffer|count|datatype|tag|communicator|group|MPI_Op|MPI_Request|argument)"
    );
    if pattern!(r"(?i)truncate").is_match(error) {
        Happening::SizeConflict
    } else if pattern!(r"MPI_ERR_(?:ROOT|RANK)|^Invalid (?:root|rank)").is_match(error) {
        Happening::InvalidPeer
    } else if call.ends_with("Comm_split")
        && pattern!(r"MPI_ERR_ARG|^Invalid argument").is_match(error)
    {
        Happening::InvalidColor(None)
    } else if own_argument.is_match(error) {
        Happening::Crash(None)
    } else {
        Happening::CommunicationError
    }
}
