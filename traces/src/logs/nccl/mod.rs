//! NCCL's debug log: communicators, calls and warnings.

mod accounts;

use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use quadrille_schedule::Collective;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::errors;
use super::notes::{Notes, Weight, Who, quotation};
use super::pattern::{first, pattern};
use super::records::Record;
use crate::evidence::{Call, Event, Happening, Membership, Operation, Progress, Signature};

const DATA_TYPES: [&str; 12] = [
    "int8",
    "uint8",
    "int32",
    "uint32",
    "int64",
    "uint64",
    "float16",
    "float32",
    "float64",
    "bfloat16",
    "float8_e4m3fn",
    "float8_e5m2",
];
const OPERATORS: [&str; 5] = ["sum", "prod", "max", "min", "avg"];

#[derive(Default)]
pub struct Log {
    writers: Vec<Writer>,
    by_pid: FxHashMap<u32, Vec<usize>>,
    signatures: IndexSet<Arc<Signature>, FxBuildHasher>,
    /// A call's line was torn, and it is not known whose.
    has_torn_call: bool,
}

/// One process.
#[derive(Default)]
struct Writer {
    who: Who,
    host: String,
    communicators: Vec<Communicator>,
    /// The latest communicator at each address.
    addresses: FxHashMap<String, usize>,
    /// How often each name was given on each device, since an id may be used again.
    names: FxHashMap<(String, Option<u32>), u32>,
    /// A call's `group` is an index into `communicators`, and its `number` is its `opCount`.
    calls: Vec<Call>,
    /// Each with the communicator that it is about.
    events: Vec<(usize, Event)>,
    first_line: u32,
    last_line: u32,
}

#[derive(Default)]
struct Communicator {
    group: Membership,
    device: Option<u32>,
    bus: Option<String>,
    /// The index of its creation in [`Writer::events`], if the log shows it.
    creation: Option<usize>,
    split_count: u64,
    is_ready: bool,
    is_destroyed: bool,
}

/// The words of a line, in which most values follow their names.
struct Fields<'t>(Vec<&'t str>);

impl<'t> Fields<'t> {
    fn text(&self, name: &str) -> Option<&'t str> {
        // A value that ends the line may be cut.
        self.0
            .iter()
            .tuple_windows()
            .find(|(word, _, _)| **word == name)
            .map(|(_, value, _)| *value)
    }

    fn get<T: FromStr>(&self, name: &str) -> Option<T> {
        self.text(name)?.parse().ok()
    }
}

impl Log {
    /// Whether the record is one of NCCL's.
    pub fn read(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> bool {
        let is_call =
            || pattern!(r": opCount |recvbuff \S+ count |datatype \d+ op ").is_match(record.text);
        let (Some(pid), Some(host)) = (record.speaker.pid, &record.speaker.host) else {
            self.has_torn_call |= is_call();
            return false;
        };
        if let Some((_, warning)) = record.text.split_once(" NCCL WARN ") {
            let meaning = errors::meaning(warning, record.speaker.rank);
            let meaning =
                meaning
                    .or(errors::is_local(warning)
                        .then_some((Happening::Crash(None), Weight::Doubtful)));
            if let Some((what, weight)) = meaning {
                notes.add(
                    record.speaker,
                    &Record {
                        text: warning,
                        ..*record
                    },
                    what,
                    weight,
                );
            }
            return true;
        }
        let Some((_, text)) = record.text.split_once(" NCCL INFO ") else {
            self.has_torn_call |= is_call();
            return false;
        };
        if pattern!(r"^\S+:\d+ -> 1\b").is_match(text) {
            // The error that was warned of is now returned to the caller.
            let mut recent = notes.events.iter_mut().rev().take(256);
            if let Some(note) =
                recent.find(|note| note.who == who && note.weight == Weight::Doubtful)
            {
                note.weight = Weight::Generic;
            }
        }
        if !pattern!(r"opCount |Init (?:START|COMPLETE)|(?:Destroy|Abort) COMPLETE|NOCOLOR")
            .is_match(text)
        {
            return true;
        }
        let index = self.writer(who, host, pid, record.line);
        let writer = &mut self.writers[index];
        let fields = Fields(text.split_ascii_whitespace().collect());
        if text.contains(": opCount ") {
            self.has_torn_call |= writer
                .call(&fields, record.line, &mut self.signatures)
                .is_none();
        } else {
            writer.change(&fields, text, record.line);
        }
        true
    }

    fn writer(&mut self, who: Who, host: &str, pid: u32, line: u32) -> usize {
        let same_pid = self.by_pid.entry(pid).or_default();
        // Output that lacks its line break runs into the host's name.
        let named = |is_it: &dyn Fn(&str) -> bool| {
            same_pid
                .iter()
                .copied()
                .find(|&index| is_it(&self.writers[index].host))
        };
        let known = named(&|known| known == host).or_else(|| {
            named(&|known| host.ends_with(known) && known.starts_with(char::is_alphabetic))
        });
        let index = known.unwrap_or_else(|| {
            same_pid.push(self.writers.len());
            self.writers.push(Writer {
                who,
                host: host.to_owned(),
                first_line: line,
                ..Writer::default()
            });
            self.writers.len() - 1
        });
        self.writers[index].last_line = line;
        index
    }
}

impl Writer {
    fn call(
        &mut self,
        fields: &Fields<'_>,
        line: u32,
        signatures: &mut IndexSet<Arc<Signature>, FxBuildHasher>,
    ) -> Option<()> {
        let operation = Operation::named(fields.0.first()?.strip_suffix(':')?);
        let (count, root): (u64, i64) = (fields.get("count")?, fields.get("root")?);
        let (address, op_count) = (
            fields.text("comm")?,
            u64::from_str_radix(fields.text("opCount")?, 16).ok()?,
        );
        let collective = match &operation {
            Operation::Collective(collective) => Some(*collective),
            // One-sided calls are not made by all members.
            Operation::Other(_) => return Some(()),
            Operation::Send | Operation::Recv => None,
        };
        let name =
            |names: &[&str], field| Some((*names.get(fields.get::<usize>(field)?)?).to_owned());
        let signature = Signature {
            operation,
            input: (!matches!(
                collective,
                Some(Collective::ReduceScatter | Collective::Scatter)
            ))
            .then_some(count),
            output: (!matches!(collective, Some(Collective::Allgather | Collective::Gather)))
                .then_some(count),
            data_type: name(&DATA_TYPES, "datatype"),
            peer: u32::try_from(root)
                .ok()
                .filter(|_| collective.is_none_or(Collective::has_root)),
            operator: name(&OPERATORS, "op")
                .filter(|_| collective.is_some_and(Collective::reduces)),
        };
        let shared = signatures
            .get_index_of(&signature)
            .unwrap_or_else(|| signatures.insert_full(Arc::new(signature)).0);
        let group = self.addresses.get(address).copied().unwrap_or_else(|| {
            let size = fields.0.iter().find_map(|word| {
                word.strip_prefix("[nranks=")?
                    .strip_suffix(']')?
                    .parse()
                    .ok()
            });
            self.add(
                address,
                None,
                None,
                Membership {
                    size,
                    at: line,
                    ..Membership::default()
                },
            )
        });
        self.calls.push(Call {
            group: group as u32,
            number: op_count,
            signature: signatures[shared].clone(),
            progress: Progress::Unknown,
            is_batched: false,
            unrecorded: 0,
            stack: None,
            time_ns: 0,
            at: line,
        });
        Some(())
    }

    /// Adds a communicator that its members call `name`, if the log says what they call it.
    fn add(
        &mut self,
        address: &str,
        name: Option<String>,
        device: Option<u32>,
        mut group: Membership,
    ) -> usize {
        let name = name.unwrap_or_else(|| super::world::name_by_size(group.size));
        let uses = self.names.entry((name.clone(), device)).or_default();
        *uses += 1;
        group.name = if *uses == 1 {
            name
        } else {
            format!("{name} #{uses}")
        };
        self.communicators.push(Communicator {
            group,
            device,
            is_ready: true,
            ..Communicator::default()
        });
        self.addresses
            .insert(address.to_owned(), self.communicators.len() - 1);
        self.communicators.len() - 1
    }

    /// A line about the beginning or the end of a communicator.
    fn change(&mut self, fields: &Fields<'_>, text: &str, line: u32) -> Option<()> {
        let event = |what| Event {
            what,
            text: quotation(text),
            stack: Vec::new(),
            test: None,
            at: line,
        };
        if let Some(rank) = first(
            pattern!(r"Rank (\d+) has color with NCCL_SPLIT_NOCOLOR"),
            text,
        ) {
            // The line does not name the parent. Nearly always it is the oldest communicator.
            let is_parent =
                |known: &Communicator| known.group.rank == Some(rank) && !known.is_destroyed;
            let index = self.communicators.iter().position(is_parent)?;
            self.communicators[index].split_count =
                self.communicators[index].split_count.saturating_add(1);
            let parent = Some((index as u32, self.communicators[index].split_count));
            self.events.push((
                index,
                event(Happening::Creation {
                    group: None,
                    parent,
                    is_complete: true,
                }),
            ));
            return Some(());
        }
        let address = fields.text("comm")?;
        let known = self.addresses.get(address).copied();
        if !text.contains("Init ") {
            let (index, is_orderly) = (known?, text.contains("Destroy COMPLETE"));
            self.communicators[index].is_destroyed = is_orderly;
            if is_orderly {
                self.events.push((index, event(Happening::Finished)));
            }
            return Some(());
        }
        let is_complete = text.contains("Init COMPLETE");
        if let Some(started) = known
            .map(|index| &mut self.communicators[index])
            .filter(|known| is_complete && !known.is_ready)
        {
            started.is_ready = true;
            if let Happening::Creation { is_complete, .. } =
                &mut self.events[started.creation?].1.what
            {
                *is_complete = true;
            }
            return Some(());
        }
        let group = Membership {
            size: Some(fields.get("nranks")?),
            rank: Some(fields.get("rank")?),
            at: line,
            ..Membership::default()
        };
        let stated_count: Option<u64> = fields.get("splitCount").or(fields.get("childCount"));
        let parent = fields
            .text("parent")
            .and_then(|address| self.addresses.get(address).copied())
            .map(|index| {
                let parent = &mut self.communicators[index];
                parent.split_count = stated_count.unwrap_or(parent.split_count.saturating_add(1));
                (index as u32, parent.split_count)
            });
        let name = match (parent, fields.text("color")) {
            (Some((index, _)), Some(color)) => {
                let count = stated_count.map_or(String::new(), |count| format!(" {count}"));
                Some(format!(
                    "{} split{count} color {color}",
                    self.communicators[index as usize].group.name
                ))
            }
            _ => fields.text("commId").map(str::to_owned),
        };
        let index = self.add(address, name, fields.get("cudaDev"), group);
        let added = &mut self.communicators[index];
        added.bus = fields.get("busId");
        (added.creation, added.is_ready) = (Some(self.events.len()), is_complete);
        self.events.push((
            index,
            event(Happening::Creation {
                group: Some(index as u32),
                parent,
                is_complete,
            }),
        ));
        Some(())
    }
}
