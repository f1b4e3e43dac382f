//! The report for scripts.

use quadrille_check::Finding;
use quadrille_schedule::Rank;
use quadrille_traces::diagnosis::{Claim, Diagnosis, RankLane, WaitEdges};
use quadrille_traces::evidence::{Citation, FilePlace};
use serde::Serialize;

use super::words;
use crate::json::{self, FindingSummary};

#[derive(Serialize)]
struct DiagnosisJson<'a> {
    verdict: &'static str,
    headline: &'a str,
    culprits: Vec<Rank>,
    findings: Vec<DiagnosedJson<'a>>,
    ranks: Vec<RankJson<'a>>,
    waits: Vec<WaitJson<'a>>,
    calls: usize,
    advice: &'a [String],
    warnings: &'a [String],
}

#[derive(Serialize)]
struct RankJson<'a> {
    rank: Rank,
    host: &'a Option<String>,
    role: &'static str,
    state: &'a str,
}

#[derive(Serialize)]
struct WaitJson<'a> {
    waiters: &'a [Rank],
    awaited: &'a [Rank],
    group: Option<&'a String>,
    call: &'a str,
}

#[derive(Serialize)]
struct DiagnosedJson<'a> {
    #[serde(flatten)]
    summary: FindingSummary<'a>,
    group: Option<GroupJson<'a>>,
    frame: Option<StackFrameJson<'a>>,
    evidence: Vec<ClaimJson<'a>>,
}

#[derive(Serialize)]
struct GroupJson<'a> {
    name: &'a str,
    members: &'a [Rank],
}

#[derive(Serialize)]
struct StackFrameJson<'a> {
    file: &'a str,
    line: u32,
    function: &'a str,
}

#[derive(Serialize)]
struct ClaimJson<'a> {
    text: &'a str,
    sources: Vec<CitationJson<'a>>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum CitationJson<'a> {
    File { file: &'a str },
    Line { file: &'a str, line: u32 },
    Entry { file: &'a str, entry: u32 },
}

pub fn render<'a>(diagnosis: &'a Diagnosis) -> String {
    let rank = |lane: &'a RankLane| RankJson {
        rank: lane.rank,
        host: &lane.host,
        role: words::role(lane.role),
        state: &lane.state,
    };
    let wait = |wait: &'a WaitEdges| WaitJson {
        waiters: &wait.waiters,
        awaited: &wait.awaited,
        group: diagnosis.groups.get(wait.group).map(|group| &group.label),
        call: &wait.call,
    };
    let findings = diagnosis.findings.iter().map(|it| finding(diagnosis, it));
    json::render(DiagnosisJson {
        verdict: diagnosis.verdict.name(),
        headline: &diagnosis.headline,
        culprits: diagnosis.culprits(),
        findings: findings.collect(),
        ranks: diagnosis.lanes.iter().map(rank).collect(),
        waits: diagnosis.waits.iter().map(wait).collect(),
        calls: diagnosis.call_count,
        advice: &diagnosis.advice,
        warnings: &diagnosis.warnings,
    })
}

fn finding<'a>(diagnosis: &'a Diagnosis, finding: &'a Finding) -> DiagnosedJson<'a> {
    let group = finding.group.and_then(|index| diagnosis.groups.get(index));
    let claim = |claim: &'a Claim| ClaimJson {
        text: &claim.text,
        sources: claim.citations.iter().map(citation).collect(),
    };
    DiagnosedJson {
        summary: finding.into(),
        group: group.map(|it| GroupJson {
            name: &it.label,
            members: &it.members,
        }),
        frame: finding.frame.as_ref().map(|it| StackFrameJson {
            file: &it.file,
            line: it.line,
            function: &it.function,
        }),
        evidence: finding.claims.iter().map(claim).collect(),
    }
}

fn citation(citation: &Citation) -> CitationJson<'_> {
    let file = &*citation.file;
    match citation.place {
        FilePlace::File | FilePlace::Line(0) => CitationJson::File { file },
        FilePlace::Line(line) => CitationJson::Line { file, line },
        FilePlace::Entry(entry) => CitationJson::Entry { file, entry },
    }
}
