//! NCCL's debug log: communicators, calls and warnings.

mod accounts;
mod writer;

use rustc_hash::FxHashMap;

use self::writer::{Fields, Signatures, Writer};
use super::errors;
use super::notes::{Notes, Weight, Who};
use super::pattern::pattern;
use super::records::Record;
use crate::evidence::{Happening, Operation};

/// How far back the warning is looked for that an error's trace belongs to.
const TRACE_NOTES_MAX: usize = 256;

#[derive(Default)]
pub struct Log {
    writers: Vec<Writer>,
    by_speaker: FxHashMap<Who, usize>,
    by_pid: FxHashMap<u32, Vec<usize>>,
    /// The writer that created a communicator at each address, if only one did.
    creators: FxHashMap<String, Option<usize>>,
    signatures: Signatures,
    /// The first line with a call that cannot be read, or whose writer is not known.
    torn_call: Option<u32>,
}

impl Log {
    /// Whether the record is one of NCCL's.
    pub fn read(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> bool {
        let header = record.speaker.pid.zip(record.speaker.host.as_deref());
        if let Some(((pid, host), (_, text))) = header.zip(record.text.split_once(" NCCL INFO ")) {
            if text.contains(": opCount ") {
                let writer = self.writer(who, host, pid, record.line);
                self.read_call(Some(writer), text, record.line);
            } else if pattern!(r"Init (?:START|COMPLETE)|(?:Destroy|Abort) COMPLETE|NOCOLOR")
                .is_match(text)
            {
                let writer = self.writer(who, host, pid, record.line);
                self.read_change(writer, text, record.line);
            } else if pattern!(r"^\S+:\d+ -> 1\b").is_match(text) {
                // The CUDA error that was warned of is now returned to the caller.
                let mut recent = notes.events.iter_mut().rev().take(TRACE_NOTES_MAX);
                if let Some(note) =
                    recent.find(|note| note.who == who && note.weight == Weight::Doubtful)
                {
                    note.weight = Weight::Alarming;
                }
            }
        } else if let Some((_, text)) = record.text.split_once(" NCCL WARN ") {
            // A process can recover from a lack of memory, but from no other such error.
            let weight = if text.contains("out of memory") {
                Weight::Doubtful
            } else {
                Weight::Fatal
            };
            let local = errors::is_local(text).then_some((Happening::Crash(None), weight));
            if let Some((what, weight)) = errors::meaning(text, record.speaker.rank).or(local) {
                let may_pass = what == Happening::CommunicationError && weight == Weight::Fatal;
                let weight = if may_pass { Weight::Alarming } else { weight };
                notes.add(record.speaker, &record.saying(text), what, weight);
            }
        } else if pattern!(r": opCount \w+ sendbuff|recvbuff \S+ count |datatype \d+ op \d")
            .is_match(record.text)
        {
            self.read_call(None, record.text, record.line);
        } else {
            return false;
        }
        true
    }

    /// Old versions write a line's header and its text apart, so a call may come with another
    /// process's header or with none. Its communicator's address then says whose it is.
    fn read_call(&mut self, headed: Option<usize>, text: &str, line: u32) {
        let fields = Fields(text.split_ascii_whitespace().collect());
        let name = text
            .split_once(": opCount")
            .and_then(|(head, _)| head.rsplit(' ').next());
        if headed.is_none()
            && name.is_some_and(|name| matches!(Operation::named(name), Operation::Other(_)))
        {
            // Another line has cut into this one's name.
            self.torn_call.get_or_insert(line);
            return;
        }
        let address = fields.text("comm").unwrap_or_default();
        let is_foreign = |&index: &usize| {
            let writer = &self.writers[index];
            !writer.events.is_empty() && !writer.addresses.contains_key(address)
        };
        let creator = || self.creators.get(address).copied().flatten();
        let index = headed
            .filter(|index| !is_foreign(index))
            .or_else(creator)
            .or(headed);
        if index
            .and_then(|index| self.writers[index].call(&fields, line, &mut self.signatures))
            .is_none()
        {
            self.torn_call.get_or_insert(line);
        }
    }

    fn read_change(&mut self, writer: usize, text: &str, line: u32) {
        let fields = Fields(text.split_ascii_whitespace().collect());
        self.writers[writer].change(&fields, text, line);
        if let Some(address) = fields.text("comm") {
            let creator = self
                .creators
                .entry(address.to_owned())
                .or_insert(Some(writer));
            creator.take_if(|creator| *creator != writer);
        }
    }

    fn writer(&mut self, who: Who, host: &str, pid: u32, line: u32) -> usize {
        let index = *self.by_speaker.entry(who).or_insert_with(|| {
            let same_pid = self.by_pid.entry(pid).or_default();
            let hosts = || {
                same_pid
                    .iter()
                    .map(|&index| (index, self.writers[index].host.as_str()))
            };
            // Output that lacks its line break runs into the host's name.
            let is_run_into =
                |known: &str| host.ends_with(known) && known.starts_with(char::is_alphabetic);
            let known = hosts()
                .find(|&(_, known)| known == host)
                .or_else(|| hosts().find(|&(_, known)| is_run_into(known)));
            known.map(|(index, _)| index).unwrap_or_else(|| {
                same_pid.push(self.writers.len());
                self.writers.push(Writer {
                    who,
                    host: host.to_owned(),
                    first_line: line,
                    ..Writer::default()
                });
                self.writers.len() - 1
            })
        });
        self.writers[index].last_line = line;
        index
    }
}
