//! RAS reports as text. They name only the ranks that differ from the rest.

use super::{Communicator, Report, event};
use crate::evidence::{Happening, Operation, Process};
use crate::logs::pattern::{first, groups, pattern, value};
use crate::logs::records::Record;

/// How many ranks that a log counts but does not name are filled in.
const UNNAMED_RANKS_MAX: u32 = 1 << 18;

#[derive(Default)]
pub struct Reader {
    reports: Vec<Report>,
    section: Section,
    /// The size of the communicators in each row of the table.
    sizes: Vec<(u32, u32)>,
    /// The counts of one operation in the current communicator.
    tally: Option<Tally>,
    filled_in: u32,
}

#[derive(Default)]
enum Section {
    #[default]
    Outside,
    Summary,
    Table,
    Processes,
    Communicator {
        hash: String,
        heading: String,
    },
}

struct Tally {
    operation: Operation,
    classes: Vec<Class>,
}

/// The ranks that have launched the same number of calls.
struct Class {
    launched: u64,
    size: u32,
    named: u32,
    line: u32,
}

impl Reader {
    pub fn read(&mut self, record: &Record<'_>) -> bool {
        let heading = pattern!(
            r"^\s*(?:(Job summary)$|(Communicators\.\.\.)|(?:INCOMPLETE|DEAD)$|#(\d+)-\d+ \((\w+)\) (MISMATCH|INCOMPLETE|ERROR))"
        );
        let Some(found) = groups(heading, record.text) else {
            return self.read_row(record).is_some();
        };
        self.close_tally();
        let is_summary = found.get(1).is_some();
        if is_summary || self.reports.is_empty() {
            self.reports.push(Report {
                line: record.line,
                ..Report::default()
            });
            self.sizes.clear();
        }
        self.section = match (found.get(4), self.reports.last_mut()) {
            (Some(hash), Some(report)) => {
                let hash = format!("0x{}", hash.as_str().trim_start_matches('0'));
                let size = self
                    .sizes
                    .iter()
                    .find(|(row, _)| Some(*row) == value(&found, 3))
                    .map(|&(_, size)| size);
                report
                    .communicators
                    .entry(hash.clone())
                    .or_insert(Communicator {
                        size,
                        ..Communicator::default()
                    });
                Section::Communicator {
                    hash,
                    heading: found[5].to_owned(),
                }
            }
            _ if is_summary => Section::Summary,
            _ if found.get(2).is_some() => Section::Table,
            _ => Section::Processes,
        };
        true
    }

    fn read_row(&mut self, record: &Record<'_>) -> Option<()> {
        let (text, report) = (record.text, self.reports.last_mut()?);
        match &self.section {
            Section::Outside => return None,
            // The total is the last number of the summary, whichever tables it has.
            Section::Summary => {
                report.gpus = Some(first(pattern!(r"^\s*(?:\d+ +){2,4}(\d+)$"), text)?)
            }
            Section::Table => {
                let row = groups(
                    pattern!(r"^\s*(\d+) +\d+ +\d+ +[\d-]+ +(\d+) +\d+ +[A-Z]"),
                    text,
                )?;
                self.sizes.push((value(&row, 1)?, value(&row, 2)?));
            }
            Section::Processes => {
                let found = groups(pattern!(r"Process (\d+) on node (\S+) managing"), text)?;
                let process = Process {
                    pid: value(&found, 1),
                    host: value(&found, 2),
                    ..Process::default()
                };
                report
                    .silent
                    .push((process, event(Happening::Unreachable, text, record.line)));
            }
            Section::Communicator { .. } => return self.read_communicator(record),
        }
        Some(())
    }

    fn read_communicator(&mut self, record: &Record<'_>) -> Option<()> {
        let (text, line) = (record.text, record.line);
        if let Some(name) = first::<String>(
            pattern!(r"ranks have different (\w+) operation counts"),
            text,
        ) {
            self.close_tally();
            self.tally = Some(Tally {
                operation: Operation::named(&name),
                classes: Vec::new(),
            });
            return Some(());
        }
        let counted = pattern!(
            r"(?:(\d+) ranks have|Rank \d+ has) (?:launched up to operation (\d+)|not launched any)"
        );
        let counted = groups(counted, text);
        if let (Some(found), Some(tally)) = (&counted, &mut self.tally) {
            let (size, launched) = (value(found, 1).unwrap_or(1), value(found, 2).unwrap_or(0));
            tally.classes.push(Class {
                launched,
                size,
                named: 0,
                line,
            });
        }
        let named =
            pattern!(r"Rank (\d+) .*?-- (?:GPU (\d+).* managed by process (\d+) on node (\S+))?");
        let Some(found) = groups(named, text) else {
            return counted.map(drop);
        };
        let Section::Communicator { hash, heading } = &self.section else {
            return None;
        };
        let communicator = self.reports.last_mut()?.communicators.get_mut(hash)?;
        let member = communicator.members.entry(value(&found, 1)?).or_default();
        member.process = Process {
            rank: None,
            device: value(&found, 2),
            pid: value(&found, 3),
            host: value(&found, 4),
        };
        member.line = line;
        match (heading.as_str(), &mut self.tally) {
            ("INCOMPLETE", _) => member
                .events
                .push(event(Happening::Unreachable, text, line)),
            ("ERROR", _) => member
                .events
                .push(event(Happening::CommunicationError, text, line)),
            (_, Some(tally)) => {
                let class = tally.classes.last_mut()?;
                class.named += 1;
                member
                    .launched
                    .push((tally.operation.clone(), class.launched));
            }
            _ => {}
        }
        Some(())
    }

    /// If one class of ranks goes unnamed, it is all the others.
    fn close_tally(&mut self) -> Option<()> {
        let Tally { operation, classes } = self.tally.take()?;
        let Section::Communicator { hash, .. } = &self.section else {
            return None;
        };
        let report = self.reports.last_mut()?;
        let communicator = report.communicators.get_mut(hash)?;
        let answered = classes
            .iter()
            .try_fold(0u32, |sum, class| sum.checked_add(class.size))?;
        let size = *communicator.size.get_or_insert(answered);
        let silent = communicator.members.values().filter(|member| {
            member
                .events
                .iter()
                .any(|event| event.what == Happening::Unreachable)
        });
        let is_whole = u64::from(answered) + silent.count() as u64 == u64::from(size);
        let mut unnamed = classes.iter().filter(|class| class.named < class.size);
        let rest = unnamed.next()?;
        self.filled_in = self.filled_in.saturating_add(size);
        if unnamed.next().is_some() || !is_whole || self.filled_in > UNNAMED_RANKS_MAX {
            let text = format!(
                "the ranks of communicator {hash} have launched different numbers of {operation} calls, and the report does not name them"
            );
            report.silent.push((
                Process::default(),
                event(Happening::CommunicationError, &text, rest.line),
            ));
            return None;
        }
        for rank in 0..size {
            let member = communicator.members.entry(rank).or_default();
            let is_silent = member
                .events
                .iter()
                .any(|event| event.what == Happening::Unreachable);
            if !is_silent && !member.launched.iter().any(|(known, _)| *known == operation) {
                member.launched.push((operation.clone(), rest.launched));
                member.line = if member.line == 0 {
                    rest.line
                } else {
                    member.line
                };
            }
        }
        Some(())
    }

    pub fn finish(mut self) -> Vec<Report> {
        self.close_tally();
        // A report of a healthy job names no communicator and no rank.
        if let Some(report) = self
            .reports
            .last_mut()
            .filter(|report| report.communicators.is_empty() && !self.sizes.is_empty())
        {
            let ranks = 0..report
                .gpus
                .filter(|&gpus| gpus <= UNNAMED_RANKS_MAX)
                .unwrap_or(0);
            let members = ranks
                .map(|rank| {
                    (
                        rank,
                        super::Member {
                            line: report.line,
                            ..Default::default()
                        },
                    )
                })
                .collect();
            report.communicators.insert(
                String::new(),
                Communicator {
                    size: report.gpus,
                    members,
                },
            );
        }
        self.reports
    }
}
