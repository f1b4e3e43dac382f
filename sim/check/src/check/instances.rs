//! Whether all members of a group make the same calls and splits, in the same order.

use itertools::Itertools;
use quadrille_schedule::{
    CollectiveInstance, CollectiveOp, InstanceId, Link, OpRef, Schedule, ScheduledCall,
};
use rustc_hash::FxHashSet;

use crate::finding::Findings;
use crate::{Finding, Kind, rank_list, words};

pub(super) fn check(schedule: &Schedule, findings: &mut Findings<'_>) {
    // After a group's first fault its members are out of step, and later ones would only echo it.
    let mut out_of_step = FxHashSet::default();
    for (instance, id) in schedule.instances().iter().zip((0..).map(InstanceId)) {
        if out_of_step.contains(&instance.group) {
            continue;
        }
        if disagreement(schedule, instance, findings) || absence(schedule, instance, findings) {
            out_of_step.insert(&instance.group);
        } else if instance.is_complete() {
            refusal(schedule, instance, schedule.link(id), findings);
        }
    }
}

/// One aspect of a member's call, in words.
type DescribeCall = fn(&Schedule, &ScheduledCall, u32) -> Option<String>;

/// What members must agree on, from the coarsest aspect to the finest.
const ASPECTS: [(&str, Kind, DescribeCall); 4] = [
    ("roots", Kind::RootMismatch, |_, call, _| {
        Some(format!("root {}", call.root))
    }),
    ("algorithms", Kind::OpMismatch, |_, call, _| {
        let named = call.algorithm.as_ref().map(|choice| format!("`{choice}`"));
        Some(named.unwrap_or("any algorithm".to_owned()))
    }),
    ("operators", Kind::OpMismatch, |_, call, _| {
        let article = if call.average { "an" } else { "no" };
        Some(format!("{article} average"))
    }),
    ("placements", Kind::OpMismatch, |schedule, call, member| {
        schedule
            .placement_of(call, member)
            .map(|placement| format!("buffers {placement}"))
    }),
];

fn disagreement(
    schedule: &Schedule,
    instance: &CollectiveInstance,
    findings: &mut Findings<'_>,
) -> bool {
    let first = instance.participants[0].1;
    let sort = |at| match schedule.collective_op(at) {
        Some(CollectiveOp::Call(call)) => Ok(call.collective),
        other => Err(matches!(other, Some(CollectiveOp::Split { .. }))),
    };
    let group = || words::group(&instance.group);
    if let Some(other) = instance.ops().find(|&at| sort(at) != sort(first)) {
        let kind = if [sort(first), sort(other)].contains(&Err(true)) {
            Kind::SplitMismatch
        } else {
            Kind::OpMismatch
        };
        let headline = || format!("the members of {} make different calls", group());
        let view = |_, at| Some(words::operation(schedule, at));
        report_classes(schedule, instance, kind, headline, view, findings);
        return true;
    }
    if schedule.callee_at(first).is_some() {
        return false;
    }
    ASPECTS.iter().any(|&(aspect, kind, view)| {
        let view = |member, at| {
            let call = schedule.call(at)?;
            view(schedule, call, member).map(|view| format!("{} with {view}", call.collective))
        };
        let members = instance.participants.iter();
        let differ = !members
            .filter_map(|&(member, at)| view(member, at))
            .all_equal();
        if differ {
            let (group, call) = (group(), words::operation(schedule, first));
            let headline = || format!("the members of {group} call {call} with different {aspect}");
            report_classes(schedule, instance, kind, headline, view, findings);
        }
        differ
    })
}

/// Reports a collective instance whose members fall into classes by what they do.
fn report_classes(
    schedule: &Schedule,
    instance: &CollectiveInstance,
    kind: Kind,
    headline: impl FnOnce() -> String,
    view: impl Fn(u32, OpRef) -> Option<String>,
    findings: &mut Findings<'_>,
) {
    let first = instance.participants[0].1;
    findings.add(kind.name(), &[first], instance.ops().map(|at| at.rank), || {
        let mut classes: indexmap::IndexMap<String, Vec<OpRef>> = indexmap::IndexMap::new();
        for &(member, at) in &instance.participants {
            view(member, at).into_iter().for_each(|view| classes.entry(view).or_default().push(at));
        }
        let label = |finding: Finding, (view, mut class): (String, Vec<OpRef>)| {
            class.sort_unstable();
            finding.label(schedule, class[0], format!("{}: {view}", rank_list(class.iter().map(|at| at.rank))))
        };
        let finding = classes.into_iter().take(4).fold(Finding::new(kind, headline()), label);
        finding.help("all members of a group must make the same calls and splits on it, in the same order")
    });
}

fn absence(
    schedule: &Schedule,
    instance: &CollectiveInstance,
    findings: &mut Findings<'_>,
) -> bool {
    if instance.is_complete() {
        return false;
    }
    // A rank that is stuck in another split might have come later; that is a deadlock.
    let mut absent: Vec<_> = instance
        .absent_ranks()
        .filter(|&rank| !schedule.program(rank).is_cut_short())
        .collect();
    absent.sort_unstable();
    let first = instance.participants[0].1;
    let (kind, help) = match schedule.collective_op(first) {
        Some(CollectiveOp::Split { .. }) => (
            Kind::SplitMismatch,
            "every member must call `split`; one that wants no group passes no colour",
        ),
        _ => (
            Kind::Unmatched,
            "every member must make the call, and all must list the same members in the same order",
        ),
    };
    if !absent.is_empty() {
        let present = instance.ops().map(|at| at.rank);
        let ranks = absent.iter().copied().chain(present.clone());
        findings.add("absent", &[first], ranks, || {
            let call = words::operation(schedule, first);
            let group = words::group(&instance.group);
            let (absent, waiting) = (rank_list(absent.clone()), rank_list(present.sorted()));
            let message = format!("the {call} of {group} is never joined by {absent}");
            let text = format!("{waiting} would wait here for ever");
            Finding::new(kind, message)
                .label(schedule, first, text)
                .help(help)
        });
    }
    !absent.is_empty()
}

fn refusal(
    schedule: &Schedule,
    instance: &CollectiveInstance,
    link: &Link,
    findings: &mut Findings<'_>,
) {
    let first = instance.participants[0].1;
    let why = match (link, schedule.collective_op(first)) {
        (Link::Refused(why), _) => why,
        (Link::Nothing, Some(CollectiveOp::Call(_))) => "the sizes of its buffers overflow",
        _ => return,
    };
    let ranks = instance.ops().map(|at| at.rank);
    findings.add("refused", &[first], ranks, || {
        let call = words::operation(schedule, first);
        let group = words::group(&instance.group);
        let message = format!("no algorithm can serve the {call} on {group}: {why}");
        Finding::new(Kind::Selection, message)
            .label(schedule, first, "called here")
            .help("name another algorithm, or add a precondition that rules this case out")
    });
}
