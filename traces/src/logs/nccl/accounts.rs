//! Turns what each process wrote into one account for each rank that it drives.

use std::sync::Arc;

use itertools::Itertools;
use quadrille_schedule::Rank;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Log;
use super::writer::Writer;
use crate::evidence::{Account, Call, Evidence, Happening, Process, Source};

impl Log {
    /// `processes` says who each speaker is.
    pub fn finish(mut self, file: &Arc<str>, processes: &[Process], last_line: usize) -> Evidence {
        let mut evidence = Evidence::default();
        self.writers
            .retain(|writer| !writer.communicators.is_empty());
        if let Some(line) = self.drop_earlier_runs() {
            evidence.warnings.push(format!("{file} holds several runs; NCCL's lines of those that ended by line {line} were left out"));
        }
        let counted = self.counted_by_op_count();
        // A log that ends in the middle of a line has lost nothing before it.
        let has_gap = self
            .torn_call
            .is_some_and(|line| (line as usize) < last_line);
        for mut writer in self.writers {
            let is_lossy = writer.number_calls(&counted) || has_gap;
            let process = &processes[writer.who];
            let devices = match writer.drives_several_ranks() {
                true => writer
                    .communicators
                    .iter()
                    .filter_map(|known| known.device)
                    .unique()
                    .map(Some)
                    .collect(),
                false => vec![None],
            };
            for device in devices {
                let mut account = Account::new(file.clone(), Source::CallLog, process.clone());
                account.is_lossy = is_lossy;
                writer.write(device, &mut account);
                evidence.accounts.push(account);
            }
        }
        evidence
    }

    /// A CI log may hold run after run. A run is over once another takes one of its GPUs.
    /// Returns the last line of what was dropped.
    fn drop_earlier_runs(&mut self) -> Option<u32> {
        let mut owners: FxHashMap<(&str, &str), &Writer> = FxHashMap::default();
        let mut restart = 0;
        for writer in &self.writers {
            let own = &writer.communicators[0];
            let Some(bus) = &own.bus else { continue };
            if let Some(earlier) = owners.insert((&writer.host, bus), writer) {
                let theirs = &earlier.communicators[0].group;
                let is_peer = theirs.name == own.group.name && theirs.rank != own.group.rank;
                if earlier.last_line < writer.first_line
                    && !is_peer
                    && earlier.first_line >= restart
                {
                    restart = writer.first_line;
                }
            }
        }
        let current = self
            .writers
            .iter()
            .filter(|writer| writer.last_line >= restart);
        let ids: FxHashSet<String> = current
            .map(|writer| writer.communicators[0].group.name.clone())
            .collect();
        let is_over = |writer: &mut Writer| {
            let name = &writer.communicators[0].group.name;
            writer.last_line < restart && !(name.starts_with("0x") && ids.contains(name))
        };
        self.writers
            .extract_if(.., is_over)
            .map(|writer| writer.last_line)
            .max()
    }

    /// The communicators whose `opCount` rises by one with every call of every member. Only there
    /// is it a sequence number.
    fn counted_by_op_count(&self) -> FxHashSet<String> {
        let mut is_counted: FxHashMap<&str, bool> = FxHashMap::default();
        for writer in &self.writers {
            for (group, calls) in writer.calls.iter().into_group_map_by(|call| call.group) {
                let rises = calls
                    .iter()
                    .tuple_windows()
                    .all(|(one, next)| one.number.checked_add(1) == Some(next.number));
                let is_plain = !calls
                    .iter()
                    .any(|call| call.signature.operation.is_point_to_point());
                let name = &writer.communicators[group as usize].group.name;
                *is_counted.entry(name).or_insert(true) &=
                    rises && is_plain && calls[calls.len() - 1].number > 0;
            }
        }
        is_counted
            .into_iter()
            .filter(|&(_, is_counted)| is_counted)
            .map(|(name, _)| name.to_owned())
            .collect()
    }
}

impl Writer {
    /// Replaces each `opCount` with a number that all members share, or else with 0. Returns
    /// whether some calls have none although earlier ones may be missing.
    fn number_calls(&mut self, counted: &FxHashSet<String>) -> bool {
        let mut spans: FxHashMap<u32, (u64, u64)> = FxHashMap::default();
        for call in &self.calls {
            spans.entry(call.group).or_insert((call.number, 0)).1 = call.number;
        }
        // With several unnamed communicators, it is not known which are the same on two ranks.
        let is_only = self.communicators.len() == 1;
        let mut is_lossy = false;
        for call in &mut self.calls {
            let communicator = &self.communicators[call.group as usize];
            let (first, last) = spans[&call.group];
            let is_from_start =
                communicator.creation.is_some() || (first == 0 && last > 0 && is_only);
            let is_counted = is_only && counted.contains(&communicator.group.name);
            call.number = if is_counted {
                call.number.saturating_add(1)
            } else {
                0
            };
            is_lossy |= !is_counted && !is_from_start;
        }
        is_lossy
    }

    fn drives_several_ranks(&self) -> bool {
        let first = &self.communicators[0];
        self.communicators.iter().any(|other| {
            other.device != first.device
                && other.group.rank != first.group.rank
                && other.group.name == first.group.name
        })
    }

    /// Writes what concerns one device, or everything.
    fn write(&self, device: Option<u32>, account: &mut Account) {
        let mut indices = FxHashMap::default();
        let own = self
            .communicators
            .iter()
            .enumerate()
            .filter(|(_, known)| device.is_none() || known.device == device);
        for (index, communicator) in own {
            indices.insert(index as u32, account.groups.len() as u32);
            if device.is_some() && account.groups.is_empty() {
                account.process.rank = communicator.group.rank.map(Rank);
            }
            account.process.device = account.process.device.take().or(communicator.bus.clone());
            account.groups.push(communicator.group.clone());
        }
        let renumbered = |call: &Call| {
            Some(Call {
                group: *indices.get(&call.group)?,
                ..call.clone()
            })
        };
        account.calls = self.calls.iter().filter_map(renumbered).collect();
        let has_finished = indices
            .keys()
            .all(|&index| self.communicators[index as usize].is_destroyed);
        let mut end = None;
        for (_, event) in self
            .events
            .iter()
            .filter(|(index, _)| indices.contains_key(&(*index as u32)))
        {
            let mut event = event.clone();
            if let Happening::Creation { group, parent, .. } = &mut event.what {
                *group = group.and_then(|group| indices.get(&group).copied());
                *parent = parent.and_then(|(parent, count)| Some((*indices.get(&parent)?, count)));
                account.events.push(event);
            } else if has_finished {
                end = Some(event);
            }
        }
        account.events.extend(end);
    }
}
