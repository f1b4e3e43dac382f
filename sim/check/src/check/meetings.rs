//! Whether all members of a group make the same calls and splits, in the same order.

use quadrille_schedule::{Call, Join, Link, Meeting, MeetingId, OpRef, Schedule};
use rustc_hash::FxHashSet;

use crate::finding::Findings;
use crate::{Finding, Kind, rank_list, words};

pub(super) fn check(schedule: &Schedule, findings: &mut Findings<'_>) {
    // After a group's first fault its members are out of step, and later ones would only echo it.
    let mut out_of_step = FxHashSet::default();
    for (meeting, id) in schedule.meetings().iter().zip((0..).map(MeetingId)) {
        if !out_of_step.contains(&meeting.group)
            && (disagreement(schedule, meeting, findings) || absence(schedule, meeting, findings))
        {
            out_of_step.insert(&meeting.group);
        } else if !out_of_step.contains(&meeting.group) && meeting.is_complete() {
            refusal(schedule, meeting, schedule.link(id), findings);
        }
    }
}

/// One aspect of a member's call, in words.
type View = fn(&Schedule, &Call, u32) -> Option<String>;

/// What members must agree on, from the coarsest aspect to the finest.
const ASPECTS: [(&str, Kind, View); 4] = [
    ("roots", Kind::RootMismatch, |_, call, _| {
        Some(format!("root {}", call.root))
    }),
    ("algorithms", Kind::OpMismatch, |_, call, _| {
        Some(
            call.algorithm
                .as_ref()
                .map_or("any algorithm".to_owned(), |choice| format!("`{choice}`")),
        )
    }),
    ("operators", Kind::OpMismatch, |_, call, _| {
        Some(
            if call.average {
                "an average"
            } else {
                "no average"
            }
            .to_owned(),
        )
    }),
    ("placements", Kind::OpMismatch, |schedule, call, member| {
        schedule
            .placement_of(call, member)
            .map(|placement| format!("buffers {placement}"))
    }),
];

fn disagreement(schedule: &Schedule, meeting: &Meeting, findings: &mut Findings<'_>) -> bool {
    let first = meeting.attendees[0].1;
    let sort = |at| match schedule.join(at) {
        Some(Join::Call(call)) => Ok(call.collective),
        other => Err(matches!(other, Some(Join::Split { .. }))),
    };
    let group = || words::group(&meeting.group);
    if let Some(&(_, other)) = meeting
        .attendees
        .iter()
        .find(|&&(_, at)| sort(at) != sort(first))
    {
        let kind = if [sort(first), sort(other)].contains(&Err(true)) {
            Kind::SplitMismatch
        } else {
            Kind::OpMismatch
        };
        let doing = |at| Some(words::operation(schedule, at));
        report_camps(
            schedule,
            meeting,
            kind,
            || format!("the members of {} make different calls", group()),
            |_, at| doing(at),
            findings,
        );
        return true;
    }
    if schedule
        .meeting_at(first)
        .and_then(|id| schedule.callee(id))
        .is_some()
    {
        return false;
    }
    ASPECTS.iter().any(|&(aspect, kind, view)| {
        let view = |member, at| match schedule.join(at) {
            Some(Join::Call(call)) => {
                view(schedule, call, member).map(|view| format!("{} with {view}", call.collective))
            }
            _ => None,
        };
        let differ = !itertools::Itertools::all_equal(
            &mut meeting
                .attendees
                .iter()
                .filter_map(|&(member, at)| view(member, at)),
        );
        if differ {
            let headline = || {
                format!(
                    "the members of {} call {} with different {aspect}",
                    group(),
                    words::operation(schedule, first)
                )
            };
            report_camps(schedule, meeting, kind, headline, view, findings);
        }
        differ
    })
}

/// Reports a meeting whose members fall into camps by what they do.
fn report_camps(
    schedule: &Schedule,
    meeting: &Meeting,
    kind: Kind,
    headline: impl FnOnce() -> String,
    view: impl Fn(u32, OpRef) -> Option<String>,
    findings: &mut Findings<'_>,
) {
    let first = meeting.attendees[0].1;
    findings.add(kind.name(), &[first], meeting.attendees.iter().map(|(_, at)| at.rank), || {
        let mut camps: indexmap::IndexMap<String, Vec<OpRef>> = indexmap::IndexMap::new();
        for &(member, at) in &meeting.attendees {
            view(member, at).into_iter().for_each(|view| camps.entry(view).or_default().push(at));
        }
        let label = |finding: Finding, (view, mut camp): (String, Vec<OpRef>)| {
            camp.sort_unstable();
            finding.label(schedule, camp[0], format!("{}: {view}", rank_list(camp.iter().map(|at| at.rank))))
        };
        let finding = camps.into_iter().take(4).fold(Finding::new(kind, headline()), label);
        finding.help("all members of a group must make the same calls and splits on it, in the same order")
    });
}

fn absence(schedule: &Schedule, meeting: &Meeting, findings: &mut Findings<'_>) -> bool {
    if meeting.is_complete() {
        return false;
    }
    // A rank that is stuck in another split might have come later; that is a deadlock.
    let mut absent: Vec<_> = meeting
        .absentees()
        .filter(|&rank| !schedule.program(rank).is_cut_short())
        .collect();
    absent.sort_unstable();
    let first = meeting.attendees[0].1;
    let (kind, help) = match schedule.join(first) {
        Some(Join::Split { .. }) => (
            Kind::SplitMismatch,
            "every member must call `split`; one that wants no group passes no colour",
        ),
        _ => (
            Kind::Unmatched,
            "every member must make the call, and all must list the same members in the same order",
        ),
    };
    if !absent.is_empty() {
        let present = meeting.attendees.iter().map(|(_, at)| at.rank);
        findings.add(
            "absent",
            &[first],
            absent.iter().copied().chain(present.clone()),
            || {
                let (call, group) = (
                    words::operation(schedule, first),
                    words::group(&meeting.group),
                );
                let message = format!(
                    "the {call} of {group} is never joined by {}",
                    rank_list(absent.clone())
                );
                let waiting = rank_list(itertools::sorted(present));
                Finding::new(kind, message)
                    .label(
                        schedule,
                        first,
                        format!("{waiting} would wait here for ever"),
                    )
                    .help(help)
            },
        );
    }
    !absent.is_empty()
}

fn refusal(schedule: &Schedule, meeting: &Meeting, link: &Link, findings: &mut Findings<'_>) {
    let first = meeting.attendees[0].1;
    let why = match (link, schedule.join(first)) {
        (Link::Refused(why), _) => why,
        (Link::Nothing, Some(Join::Call(_))) => "the sizes of its buffers overflow",
        _ => return,
    };
    findings.add(
        "refused",
        &[first],
        meeting.attendees.iter().map(|(_, at)| at.rank),
        || {
            let (call, group) = (
                words::operation(schedule, first),
                words::group(&meeting.group),
            );
            Finding::new(
                Kind::Selection,
                format!("no algorithm can serve the {call} on {group}: {why}"),
            )
            .label(schedule, first, "called here")
            .help("name another algorithm, or add a precondition that rules this case out")
        },
    );
}
