//! The reports of NCCL's RAS subsystem, which counts the calls of a running job.

mod json;
mod text;

use std::sync::Arc;

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_schedule::Rank;

use super::records::Record;
use crate::evidence::{
    Account, Event, Evidence, Happening, Membership, Operation, Process, Source,
};

/// The reports of one log.
#[derive(Default)]
pub struct Reports {
    text: text::Reader,
    json: json::Reader,
}

/// One report, in either form.
#[derive(Default)]
struct Report {
    /// The number of GPUs in the job.
    gpus: Option<u32>,
    communicators: IndexMap<String, Communicator>,
    /// Processes that did not answer.
    silent: Vec<(Process, Event)>,
    line: u32,
}

#[derive(Default)]
struct Communicator {
    size: Option<u32>,
    members: IndexMap<u32, Member>,
}

#[derive(Default)]
struct Member {
    process: Process,
    launched: Vec<(Operation, u64)>,
    events: Vec<Event>,
    line: u32,
}

impl Reports {
    /// Whether the record is part of a report.
    pub fn read(&mut self, record: &Record<'_>) -> bool {
        self.json.read(record) || self.text.read(record)
    }

    /// What the last report says.
    pub fn finish(self, file: &Arc<str>) -> Evidence {
        let mut evidence = Evidence::default();
        let mut reports = self.text.finish();
        for report in self.json.finish() {
            match report {
                Ok(report) => reports.push(report),
                Err(error) => evidence
                    .warnings
                    .push(format!("{file}: a RAS report is damaged: {error}")),
            }
        }
        reports.sort_by_key(|report| report.line);
        if let Some(mut last) = reports.pop() {
            if let Some(before) = reports.last() {
                last.forget_moving_counts(before);
            }
            evidence.accounts = last.accounts(file);
        }
        evidence
    }
}

impl Report {
    /// Ranks of a healthy job are often a call apart. Where all have moved on, none is stuck.
    fn forget_moving_counts(&mut self, before: &Self) {
        for (hash, now) in &mut self.communicators {
            let Some(then) = before.communicators.get(hash) else {
                continue;
            };
            let has_moved = |(rank, member): (&u32, &Member)| {
                then.members
                    .get(rank)
                    .is_some_and(|then| then.launched != member.launched)
            };
            if now.members.iter().all(has_moved) {
                now.members
                    .values_mut()
                    .for_each(|member| member.launched.clear());
            }
        }
    }

    fn accounts(self, file: &Arc<str>) -> Vec<Account> {
        let open = |process| Account::new(file.clone(), Source::Snapshot, process);
        let world = self
            .communicators
            .values()
            .position(|known| known.size.is_some() && known.size == self.gpus);
        let mut accounts: IndexMap<(Process, Option<(usize, u32)>), Account> = IndexMap::new();
        // The world goes first, since it gives each process its rank.
        let communicators = self
            .communicators
            .into_iter()
            .enumerate()
            .sorted_by_key(|&(index, _)| Some(index) != world);
        for (index, (hash, communicator)) in communicators {
            for (rank, member) in communicator.members {
                let is_world = Some(index) == world;
                let key = (
                    member.process.clone(),
                    member.process.pid.is_none().then_some((index, rank)),
                );
                let process = Process {
                    rank: is_world.then_some(Rank(rank)),
                    ..member.process
                };
                let account = accounts.entry(key).or_insert_with(|| open(process));
                account.events.extend(member.events);
                account.groups.push(Membership {
                    name: hash.clone(),
                    is_world,
                    size: communicator.size,
                    rank: Some(rank),
                    launched: member.launched,
                    at: member.line,
                    ..Membership::default()
                });
            }
        }
        let known = accounts
            .keys()
            .map(|(process, _)| (process.host.clone(), process.pid))
            .collect::<rustc_hash::FxHashSet<_>>();
        let silent = self
            .silent
            .into_iter()
            .filter(|(process, _)| !known.contains(&(process.host.clone(), process.pid)));
        let silent = silent.map(|(process, event)| Account {
            events: vec![event],
            ..open(process)
        });
        accounts.into_values().chain(silent).collect()
    }
}

fn event(what: Happening, text: &str, line: u32) -> Event {
    Event {
        what,
        text: super::notes::quotation(text),
        stack: Vec::new(),
        test: None,
        at: line,
    }
}
