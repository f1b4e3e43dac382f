//! One process's communicators and calls, as its lines tell of them.

use std::str::FromStr;
use std::sync::Arc;

use indexmap::IndexSet;
use itertools::Itertools;
use quadrille_schedule::Collective;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::evidence::{Call, Event, Happening, Membership, Operation, Progress, Signature};
use crate::logs::notes::{Who, quotation};
use crate::logs::pattern::{first, pattern};
use crate::logs::world;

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

pub type Signatures = IndexSet<Arc<Signature>, FxBuildHasher>;

/// One process.
#[derive(Default)]
pub struct Writer {
    pub who: Who,
    pub host: String,
    pub communicators: Vec<Communicator>,
    /// The latest communicator at each address.
    pub addresses: FxHashMap<String, usize>,
    /// How often each name was given on each device, since an id may be used again.
    pub names: FxHashMap<(String, Option<u32>), u32>,
    /// A call's `group` is an index into `communicators`, and its `number` is its `opCount`.
    pub calls: Vec<Call>,
    /// Each with the communicator that it is about.
    pub events: Vec<(usize, Event)>,
    pub first_line: u32,
    pub last_line: u32,
}

#[derive(Default)]
pub struct Communicator {
    pub group: Membership,
    pub device: Option<u32>,
    pub bus: Option<String>,
    /// The index of its creation in [`Writer::events`], if the log shows it.
    pub creation: Option<usize>,
    pub split_count: u64,
    pub is_ready: bool,
    pub is_destroyed: bool,
}

/// The words of a line, in which most values follow their names.
pub struct Fields<'t>(pub Vec<&'t str>);

impl<'t> Fields<'t> {
    pub fn text(&self, name: &str) -> Option<&'t str> {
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

impl Writer {
    pub fn call(
        &mut self,
        fields: &Fields<'_>,
        line: u32,
        signatures: &mut Signatures,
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
        let name = name.unwrap_or_else(|| world::name_by_size(group.size));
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
    pub fn change(&mut self, fields: &Fields<'_>, text: &str, line: u32) -> Option<()> {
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
