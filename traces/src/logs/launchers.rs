//! What launchers, schedulers, CI systems and test runners say about the processes they started.

use rustc_hash::FxHashMap;

use super::notes::{Notes, Weight, Who, quotation};
use super::pattern::{first, groups, pattern, value};
use super::records::{Record, Speaker};
use crate::evidence::Happening;

#[derive(Default)]
pub struct Launchers(FxHashMap<Who, Report>);

/// The report that one launcher is printing.
#[derive(Default)]
struct Report {
    is_root_cause: bool,
    /// The process that the current entry is about.
    subject: Speaker,
    /// Whether the launcher is now repeating that process's traceback.
    is_quoting: bool,
}

impl Launchers {
    /// The process whose words a launcher repeats in this record, if it does.
    pub fn quoted(&mut self, who: Who, record: &Record<'_>) -> Option<Speaker> {
        let report = self.0.get_mut(&who).filter(|report| report.is_quoting)?;
        let end = pattern!(r"^\s*(?:\[\d+\]:$|[-=]{20})|Process \d+ (?:exited|terminated) with");
        let is_next_traceback = record.text.starts_with("Traceback") && report.is_root_cause;
        report.is_quoting = !end.is_match(record.text) && !is_next_traceback;
        // A spawned process's traceback is the first and only one that follows.
        report.is_root_cause |= record.text.contains("Traceback");
        report.is_quoting.then(|| report.subject.clone())
    }

    /// Whether the record is a launcher's.
    pub fn read(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> bool {
        read_test(notes, who, record.text);
        self.read_report(notes, who, record).is_some() || read_line(notes, record).is_some()
    }

    /// torchrun's table of failures, and the reports of `torch.multiprocessing` and PyTorch's tests.
    fn read_report(&mut self, notes: &mut Notes, who: Who, record: &Record<'_>) -> Option<()> {
        let field = pattern!(
            r"^\s*(?:(Root Cause) \(first observed|Failures:$|host +: (\S+)$|rank *: (\d+) \(local_rank: (\d+)\)",
            r"|exitcode *: (-?\d+) \(pid: (\d+)\)|traceback *: (Traceback))",
            r"|-- Process (\d+) terminated with the following error|Process (\d+) exited with error code \d+ and exception"
        );
        let found = groups(field, record.text)?;
        let report = self.0.entry(who).or_default();
        let launcher = Speaker {
            rank: None,
            local: None,
            pid: None,
            ..record.speaker.clone()
        };
        if let Some(host) = found.get(2) {
            report.subject = launcher.on(Some(host.as_str()), None);
        } else if found.get(3).is_some() {
            let host = report.subject.host.take();
            report.subject = Speaker {
                rank: value(&found, 3),
                local: value(&found, 4),
                host,
                ..launcher
            };
        } else if let Some(status) = value(&found, 5) {
            report.subject.pid = value(&found, 6);
            let text = match report.subject.rank {
                Some(rank) => format!("rank {rank}: {}", quotation(record.text)),
                None => quotation(record.text),
            };
            let what = ended(status, report.is_root_cause);
            notes.add(&report.subject, &record.saying(&text), what, Weight::Fatal);
        } else if found.get(7).is_some() {
            report.is_quoting = true;
        } else if found.get(8).or(found.get(9)).is_some() {
            let subject = Speaker {
                local: value(&found, 8),
                rank: value(&found, 9),
                ..launcher
            };
            notes.add(&subject, record, ended(1, true), Weight::Fatal);
            *report = Report {
                is_root_cause: false,
                subject,
                is_quoting: true,
            };
        } else {
            *report = Report {
                is_root_cause: found.get(1).is_some(),
                ..Report::default()
            };
        }
        Some(())
    }
}

/// A status as torchrun gives it. SIGTERM is the launcher's own clean-up.
pub fn ended(status: i32, is_first: bool) -> Happening {
    match status {
        -15 | -2 => Happening::Terminated,
        status => Happening::Exit { status, is_first },
    }
}

fn read_line(notes: &mut Notes, record: &Record<'_>) -> Option<()> {
    let (text, launcher) = (
        record.text,
        Speaker {
            rank: None,
            local: None,
            ..record.speaker.clone()
        },
    );
    let (job, mut weight) = (Speaker::default(), Weight::Fatal);
    let failed = pattern!(r"failed \(exitcode: (-?\d+)\) local_rank: (\d+) \(pid: (\d+)\)");
    let spawned = pattern!(
        r"ProcessExitedException: process (\d+) terminated with (?:signal (\w+)|exit code (\d+))"
    );
    let task = pattern!(
        r"srun: error: ([\w.-]+): tasks? ([\d,-]+): (?:Exited with exit code (\d+)|(\w+))"
    );
    let stopped =
        pattern!(r"CANCELLED AT \S+|Received \S+ death signal|Detected \d+ oom.kill event");
    let ci_stopped = pattern!(
        r"##\[error\]The (?:operation was canceled|job .*exceeded the maximum|action .*timed out)|ERROR: Job failed: execution took longer"
    );
    let ci_failed = pattern!(
        r"(?:Process completed with|ERROR: Job failed:|script returned) (?:exit code )?(-?[1-9]\d*)"
    );
    let shell = pattern!(
        r"(?:^|: line \d+: +\d+ )(Segmentation|Killed|Aborted|Bus)(?: fault| error)?(?: +\(core dumped\)|\s*$|\s{2})"
    );
    let runner_failed = pattern!(r"make(?:\[\d+\])?: \*\*\* .*Error \d+|^FAILED \S+::");
    let (subject, what) = if let Some(found) = groups(failed, text) {
        let subject = Speaker {
            local: value(&found, 2),
            ..launcher.on(None, value(&found, 3))
        };
        (subject, ended(value(&found, 1)?, true))
    } else if let Some(pid) = first(pattern!(r"Sending process (\d+) closing signal"), text) {
        (launcher.on(None, Some(pid)), Happening::Terminated)
    } else if let Some(found) = groups(spawned, text) {
        let status = value(&found, 3).or_else(|| signal(&found[2]))?;
        (
            Speaker {
                local: value(&found, 1),
                ..launcher
            },
            ended(status, true),
        )
    } else if let Some(found) = groups(task, text) {
        let status = value(&found, 3).or_else(|| signal(&found[4]))?;
        (
            Speaker {
                label: value(&found, 2),
                ..job.on(Some(&found[1]), None)
            },
            ended(status, false),
        )
    } else if let Some(status) = first(pattern!(r"\] exits with return code = (-?\d+)"), text) {
        (job, ended(status, false))
    } else if stopped.is_match(text) {
        (job, Happening::Terminated)
    } else if let Some(found) = groups(shell, text) {
        weight = Weight::Generic;
        (job, ended(signal(&found[1])?, false))
    } else if runner_failed.is_match(text) {
        weight = Weight::Generic;
        (job, ended(1, false))
    } else if ci_stopped.is_match(text) {
        weight = Weight::Generic;
        (job, Happening::Terminated)
    } else {
        weight = Weight::Generic;
        (job, ended(first(ci_failed, text)?, false))
    };
    notes.add(&subject, record, what, weight);
    Some(())
}

/// The negated number of a signal, by its name or by the first word of its description.
fn signal(name: &str) -> Option<i32> {
    Some(match name {
        "SIGINT" | "Interrupt" => -2,
        "SIGILL" | "Illegal" => -4,
        "SIGABRT" | "Aborted" => -6,
        "SIGBUS" | "Bus" => -7,
        "SIGFPE" | "Floating" => -8,
        "SIGKILL" | "Killed" | "Out" => -9,
        "SIGSEGV" | "Segmentation" => -11,
        "SIGTERM" | "Terminated" => -15,
        _ => return None,
    })
}

/// Follows which test of GoogleTest or pytest is running.
fn read_test(notes: &mut Notes, who: Who, text: &str) {
    if pattern!(r"\[ +(?:OK|PASSED|SKIPPED) +\] |\.py::\S+ +(?:PASSED|SKIPPED|XFAIL)")
        .is_match(text)
    {
        notes.set_test(who, None);
    } else if let Some(found) = groups(pattern!(r"\[ RUN +\] +(\S+)|^\s*(\S+\.py::\S+)"), text) {
        notes.set_test(
            who,
            found
                .get(1)
                .or(found.get(2))
                .map(|name| quotation(name.as_str())),
        );
    }
}
