//! Follows the waits to their roots, and tells culprits from victims.

mod absence;
mod advice;
mod aspect;
mod cycle;
mod dispute;
mod events;
mod fault;
mod habit;
mod lanes;
mod mismatch;
mod missed;
mod missing;
mod stuck;
mod unrecorded;

use std::collections::BTreeMap;

use itertools::Itertools;
use quadrille_schedule::Rank;

use crate::diagnosis::{Diagnosis, Kind, Verdict};
use crate::emit;
use crate::evidence::{CallState, Evidence, SourceKind};
use crate::job::{CallOrder, CallWait, JobView, Programs, RankTable};
use fault::{Fault, SHOWN, ranks, subject};

const SKEW: &str = "the ranks dumped at different moments, and the open calls may yet finish";

/// Says whether the job failed, and which ranks the evidence convicts.
pub fn diagnose(evidence: Evidence) -> Diagnosis {
    let mut table = RankTable::new(evidence);
    let first = table
        .next_job()
        .unwrap_or_else(|| JobView::new(SourceKind::Messages, BTreeMap::new(), &table));
    let mut best = Trial::hold(first, &table);
    // A weaker source is heard only for what the better one cannot show.
    while !best.convicts()
        && let Some(job) = table.next_job()
    {
        let trial = Trial::hold(job, &table);
        if trial.outweighs(&best) {
            best = trial;
        }
    }
    if table.is_provisional {
        best.faults
            .iter_mut()
            .for_each(|fault| fault.withhold(&table));
    }
    best.conclude(table)
}

/// What one source shows, with the events of all.
struct Trial {
    job: JobView,
    stalls: Vec<CallWait>,
    faults: Vec<Fault>,
    /// Why a job with no fault cannot be called healthy.
    doubt: Option<String>,
}

/// What each part of the judgement looks at.
#[derive(Clone, Copy)]
struct Facts<'a> {
    job: &'a JobView,
    table: &'a RankTable,
    programs: &'a Programs,
    /// For each rank, whether it is seen to be in a call.
    is_blocked: &'a [bool],
}

impl Facts<'_> {
    /// Whether the dumps are of different moments of a job that nothing shows to have failed.
    fn is_skewed(self) -> bool {
        let mut calls = self.job.histories.iter().flat_map(|history| &history.calls);
        self.job.histories.iter().any(|history| history.is_outdated)
            && !self.table.shows_failure()
            && !calls.any(|call| call.progress == CallState::Failed)
    }
}

impl Trial {
    fn hold(job: JobView, table: &RankTable) -> Self {
        let judge = |order| {
            let Some(programs) = Programs::new(&job, order) else {
                return (Vec::new(), events::faults(&job, table), None);
            };
            let mut is_blocked = job
                .histories
                .iter()
                .map(|history| history.has_unfinished())
                .collect_vec();
            programs
                .stalls
                .iter()
                .flat_map(|stall| &stall.waiters)
                .for_each(|at| is_blocked[at.rank.index()] = true);
            let (faults, doubt) = find_faults(Facts {
                job: &job,
                table,
                programs: &programs,
                is_blocked: &is_blocked,
            });
            (programs.stalls, faults, doubt)
        };
        let mut outcome = judge(CallOrder::Queued);
        let may_overlap =
            job.is_from(crate::evidence::DumpKind::Stream) || job.source == SourceKind::CallLog;
        if may_overlap && !outcome.0.is_empty() && !outcome.1.iter().any(Fault::convicts) {
            // On separate streams, a rank also waits in the calls that seemed queued.
            let concurrent = judge(CallOrder::Concurrent);
            let is_missing = |fault: &Fault| {
                job.is_dumped() && fault.convicts() && fault.finding.kind == Kind::MissingRank
            };
            if concurrent.1.iter().any(is_missing)
                || outcome.1.is_empty() && concurrent.1.is_empty()
            {
                outcome = concurrent;
            }
        }
        let (stalls, mut faults, doubt) = outcome;
        if faults.is_empty() {
            faults.extend(events::unexplained(table));
        }
        Self {
            job,
            stalls,
            faults,
            doubt,
        }
    }

    fn convicts(&self) -> bool {
        self.faults.iter().any(Fault::convicts)
    }

    fn outweighs(&self, better: &Self) -> bool {
        let saw_waits = !better.stalls.is_empty() && better.job.source != SourceKind::CallLog;
        let is_direct = |fault: &Fault| mismatch::KINDS.contains(&fault.finding.kind);
        let is_new = |fault: &Fault| match fault.focus.is_empty() && !fault.convicts() {
            true => false,
            false => {
                !saw_waits
                    || is_direct(fault)
                        && (fault.convicts() || !better.faults.iter().any(is_direct))
            }
        };
        let has_calls = |trial: &Self| {
            trial
                .job
                .histories
                .iter()
                .any(|history| !history.calls.is_empty())
        };
        self.faults.iter().any(is_new) && (self.convicts() || !better.faults.iter().any(is_direct))
            || !has_calls(better) && better.faults.is_empty() && has_calls(self)
    }

    fn conclude(self, table: RankTable) -> Diagnosis {
        let job = &self.job;
        let call_count = job
            .histories
            .iter()
            .map(|history| history.calls.len())
            .sum();
        let doubt = self
            .doubt
            .clone()
            .or_else(|| advice::doubt(job, &table, call_count));
        let (verdict, headline) = match (
            self.faults
                .iter()
                .find(|fault| fault.convicts())
                .or(self.faults.first()),
            doubt,
        ) {
            (Some(fault), _) if fault.convicts() || table.is_provisional => {
                (Verdict::Fail, fault.finding.message.clone())
            }
            (Some(fault), _) => (
                Verdict::Fail,
                format!("{}; the evidence convicts nobody", fault.finding.message),
            ),
            (None, Some(doubt)) => (Verdict::Unknown, doubt),
            (None, None) => (Verdict::Ok, advice::all_clear(job, call_count)),
        };
        let program = match self
            .faults
            .iter()
            .find_map(|fault| Some((fault, fault.repro.as_ref()?)))
        {
            Some((fault, repro)) => Ok(emit::program(job, &fault.finding, repro)),
            None if self.faults.is_empty() => {
                Err("no fault was found, so there is nothing to reproduce".to_owned())
            }
            None => Err(
                "the evidence shows no fault in the order, kinds or sizes of the program's calls"
                    .to_owned(),
            ),
        };
        Diagnosis {
            verdict,
            headline,
            lanes: lanes::lanes(&self, &table),
            groups: lanes::groups(job),
            waits: lanes::waits(&self),
            call_count,
            advice: advice::settings(job, verdict, self.convicts()),
            warnings: table
                .warnings
                .into_iter()
                .chain(advice::gaps(job))
                .unique()
                .collect(),
            program,
            findings: self.faults.into_iter().map(|fault| fault.finding).collect(),
        }
    }
}

/// Causes come before their effects, and what a cause explains is not reported again.
fn find_faults(facts: Facts<'_>) -> (Vec<Fault>, Option<String>) {
    let (mut faults, past): (Vec<_>, Vec<_>) = mismatch::faults(facts)
        .into_iter()
        .partition(|fault| mismatch::is_fatal(facts.job, fault));
    let explained = faults
        .iter()
        .flat_map(|fault| &fault.focus)
        .map(|at| at.rank)
        .sorted()
        .dedup()
        .collect_vec();
    let is_explained = |rank: &Rank| explained.binary_search(rank).is_ok();
    let own = events::faults(facts.job, facts.table).into_iter();
    let own = own
        .filter(|fault| {
            !matches!(fault.finding.kind, Kind::Crash | Kind::DeadRank)
                || !fault.finding.culprits.iter().all(is_explained)
        })
        .collect_vec();
    let mut doubt = None;
    if own.is_empty() {
        let roots = absence::Roots::new(facts, &explained);
        if faults.is_empty() || facts.job.is_dumped() {
            faults.extend(roots.live());
        }
        let accounted = explained
            .iter()
            .chain(faults.iter().flat_map(|fault| &fault.finding.culprits))
            .copied()
            .sorted()
            .collect_vec();
        faults.extend(cycle::faults(facts, &accounted));
        if faults.is_empty() {
            let survivor = unrecorded::fatal_size(facts.job).map(Ok);
            match survivor
                .or_else(|| roots.others())
                .or_else(|| stuck::fault(facts))
            {
                Some(Ok(fault)) => faults.push(fault),
                Some(Err(why)) => doubt = Some(why),
                None => {}
            }
        }
        if !faults.is_empty() {
            let frozen = stuck::frozen(facts.job, &faults);
            faults.retain(|fault| {
                frozen.is_none() || fault.finding.kind != Kind::Stuck || fault.convicts()
            });
            faults.extend(frozen);
        }
    }
    faults.extend(own);
    if !faults.iter().any(Fault::convicts) {
        faults.extend(events::crash_after_timeout(facts.job, facts.table));
    }
    faults.extend(past);
    (faults, doubt)
}
