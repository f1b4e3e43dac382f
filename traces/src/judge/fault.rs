//! Builds a finding, claim by claim.

use itertools::Itertools;
use quadrille_check::rank_list;
use quadrille_schedule::Rank;

use crate::diagnosis::{Claim, Finding, Kind};
use crate::emit::Reproducer;
use crate::evidence::Citation;
use crate::job::{CallRef, CallWait, JobView, RankEvent, RankTable};

/// Citations kept for one claim, and claims for one finding.
pub(super) const SHOWN: usize = 8;

/// A finding, and what the lanes and the emitted program need of it.
pub(super) struct Fault {
    pub finding: Finding,
    pub suspects: Vec<Rank>,
    /// The calls that it is about.
    pub focus: Vec<CallRef>,
    pub repro: Option<Reproducer>,
}

impl Fault {
    pub fn new(kind: Kind, message: String) -> Self {
        Self {
            finding: Finding::new(kind, message),
            suspects: Vec::new(),
            focus: Vec::new(),
            repro: None,
        }
    }

    pub fn convicts(&self) -> bool {
        !self.finding.culprits.is_empty()
    }

    /// Under provisional numbers no global rank can be convicted, so the processes are named instead.
    pub fn withhold(&mut self, table: &RankTable) {
        let culprits = std::mem::take(&mut self.finding.culprits);
        let names = culprits
            .iter()
            .filter_map(|rank| Some(format!(", so {rank} is {}", table.hosts.get(rank)?)));
        self.finding.message += &format!(
            " (the log gives no ranks; these are numbered by host and pid{})",
            names.take(SHOWN).join("")
        );
        self.suspects.extend(culprits);
    }

    pub fn involving(mut self, ranks: impl IntoIterator<Item = Rank>) -> Self {
        self.finding.ranks = self
            .finding
            .ranks
            .into_iter()
            .chain(ranks)
            .sorted()
            .dedup()
            .collect();
        self
    }

    pub fn convicting(mut self, ranks: &[Rank]) -> Self {
        self.finding.culprits = ranks.iter().copied().sorted().dedup().collect();
        self.involving(ranks.iter().copied())
    }

    pub fn suspecting(mut self, ranks: &[Rank]) -> Self {
        self.suspects = ranks.to_vec();
        self.involving(ranks.iter().copied())
    }

    /// The first call given is the main one.
    pub fn about(mut self, job: &JobView, calls: &[CallRef]) -> Self {
        if let (None, Some(&first)) = (self.finding.group, calls.first()) {
            self.finding.group = Some(job.call(first).group as usize);
            self.finding.frame = job.frame(first);
        }
        self.focus.extend(calls);
        self.involving(calls.iter().map(|at| at.rank))
    }

    pub fn claim(mut self, text: String, citations: impl IntoIterator<Item = Citation>) -> Self {
        if self.finding.claims.len() < 2 * SHOWN {
            let citations = citations.into_iter().take(SHOWN).collect();
            self.finding.claims.push(Claim { text, citations });
        }
        self
    }

    /// Claims that the ranks of some calls do something, given in the singular and the plural.
    pub fn claim_of(self, job: &JobView, calls: &[CallRef], verb: [&str; 2], rest: &str) -> Self {
        let ranks = calls.iter().map(|at| at.rank).collect_vec();
        let site = calls.first().and_then(|&at| job.frame(at));
        let site = site
            .map(|frame| format!(", at {}:{}", frame.file, frame.line))
            .unwrap_or_default();
        self.claim(
            format!("{} {rest}{site}", subject(&ranks, verb)),
            calls.iter().map(|&at| job.cite(at)),
        )
    }

    pub fn claim_wait(self, job: &JobView, stall: &CallWait) -> Self {
        let awaited = match stall.awaited.is_empty() {
            true => String::new(),
            false => format!(" for {}", ranks(&stall.awaited)),
        };
        let rest = format!("in {}{awaited}", job.full_name(stall.waiters[0]));
        self.about(job, &stall.waiters)
            .claim_of(job, &stall.waiters, ["waits", "wait"], &rest)
    }

    pub fn quote(self, logged: &RankEvent) -> Self {
        let who = logged
            .rank
            .map(|rank| format!("rank {rank}: "))
            .unwrap_or_default();
        self.claim(
            format!("{who}{}", logged.event.text),
            [logged.citation.clone()],
        )
    }

    pub fn help(mut self, help: impl Into<String>) -> Self {
        self.finding.help = Some(help.into());
        self
    }

    pub fn with_repro(self, repro: Option<Reproducer>) -> Self {
        Self { repro, ..self }
    }
}

pub(super) fn ranks(ranks: &[Rank]) -> String {
    rank_list(ranks.iter().copied().sorted().dedup())
}

/// `rank 2 waits` or `ranks 0 and 1 wait`.
pub(super) fn subject(who: &[Rank], [singular, plural]: [&str; 2]) -> String {
    format!(
        "{} {}",
        ranks(who),
        if who.iter().all_equal() {
            singular
        } else {
            plural
        }
    )
}
