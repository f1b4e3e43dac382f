//! Holds the checker's report on one schedule to what the explorer finds.

use itertools::Itertools;
use quadrille_check::Kind::{self, *};
use quadrille_check::{Report, Runtime, Verdict, check, check_order};
use quadrille_schedule::{Callee, Collective, Counts, Lengths, Schedule, Spec};
use rand::Rng;
use rand::rngs::StdRng;

use crate::explorer::{
    Calls, Kinds, Machine, explore, finishes_without, flatten, sample, telling_counts,
};
use crate::statistics::{Failure, Statistics, require};
use crate::{plans, random};

/// More ranks have too many interleavings to try them all.
pub const EXPLORED_RANKS_MAX: usize = 4;

/// To the explorer, these are all a run that does not end cleanly.
const STUCK: [Kind; 11] = [
    Deadlock,
    Unmatched,
    OpMismatch,
    RootMismatch,
    SplitMismatch,
    InvalidPeer,
    InvalidColor,
    WrongGroup,
    Selection,
    OutOfBounds,
    SharedConnection,
];

/// Returns whether the schedule is right, if the two agree on that and on the kind of fault.
pub fn compare(
    schedule: &Schedule,
    rng: &mut StdRng,
    statistics: &mut Statistics,
) -> Result<bool, Failure> {
    let report = check(schedule);
    require!(report.undecided.is_empty(), "undecided", "{report}");
    let is_accepted = report.verdict() == Verdict::Ok;
    for callee in schedule.callees().iter().flat_map(Callee::schedules) {
        // The inlined run below is what clears a callee. One that is blamed must be wrong in itself.
        if check(callee).verdict() != Verdict::Ok {
            require!(
                !is_accepted,
                "a wrong callee is accepted",
                "{}",
                callee.spec().name
            );
            statistics.note("wrong: a callee");
            return compare(callee, rng, &mut Statistics::default())
                .map_err(|failure| failure.about(format!("in {:?}", callee.case())));
        }
    }
    let counts = telling_counts(schedule);
    let machine = flatten(schedule, &counts, Calls::ByContract);
    let mut found = observe(&machine, rng, statistics);
    if schedule.case().collective == Collective::Barrier && !schedule.instances().is_empty() {
        found.extend(observe(&machine.clone().hurried(), rng, statistics).take(&WrongResult));
    }
    if !matches!(schedule.case().lengths, Lengths::Exact(_))
        && !found.contains(&SizeMismatch)
        && machine.displaces_data()
    {
        let other_counts = (0..40).map(|_| any_counts(schedule, rng)).collect_vec();
        if !other_counts.iter().any(|counts| {
            sample(&flatten(schedule, counts, Calls::ByContract), None, rng).contains(&SizeMismatch)
        }) {
            statistics.add(
                "stricter: data leaves its fraction of a block",
                u64::from(!is_stuck(&found)),
            );
        }
        found.insert(SizeMismatch);
    }
    statistics.add(
        "stricter: members differ in placement",
        u64::from(machine.mixes_placements),
    );
    let found = undeclared(found, schedule.spec());
    match same_fault(&report, &found)? {
        Some(kind) => {
            statistics.note(format!("wrong: {kind}"));
            if !schedule.callees().is_empty() && !machine.mixes_placements && kind != SizeMismatch {
                let inlined = inlined_faults(schedule, &counts, rng);
                statistics.add(
                    "stricter: wrong by a call's contract, but not in an inlined run",
                    u64::from(inlined.is_empty()),
                );
            }
        }
        None => {
            statistics.note("right");
            confirm(schedule, &counts, rng, statistics)?;
        }
    }
    if is_accepted && schedule.case().collective == Collective::Custom {
        let keeps_order = check_order(schedule, Runtime::Nccl).verdict() == Verdict::Ok;
        require!(
            keeps_order == machine.finishes_in_rounds(),
            "NCCL's rules",
            "the checker says {keeps_order}"
        );
        statistics.note(if keeps_order {
            "program: keeps NCCL's order"
        } else {
            "program: breaks NCCL's order"
        });
    }
    Ok(is_accepted)
}

/// An accepted schedule must be right with its calls inlined, at other counts too, and as plans.
fn confirm(
    schedule: &Schedule,
    counts: &Counts,
    rng: &mut StdRng,
    statistics: &mut Statistics,
) -> Result<(), Failure> {
    if !schedule.callees().is_empty() {
        statistics.note("right: with calls");
        let found = observe(&flatten(schedule, counts, Calls::Inlined), rng, statistics);
        let found = undeclared(found, schedule.spec());
        require!(
            found.is_empty(),
            "accepted, but wrong when inlined",
            "{found:?} at {counts}"
        );
    }
    for _ in 0..2 {
        let counts = random::counts(schedule.case(), rng);
        let found = inlined_faults(schedule, &counts, rng);
        require!(
            found.is_empty(),
            "accepted, but wrong at other counts",
            "{found:?} at {counts}"
        );
    }
    plans::run(schedule, rng, statistics)
}

/// The gravest fault, on which both must agree. A fault can hide or cause those that are listed after it.
fn same_fault(report: &Report, found: &Kinds) -> Result<Option<Kind>, Failure> {
    let reported: Kinds = report.findings.iter().map(|finding| finding.kind).collect();
    let details = || format!("the explorer finds {found:?}, and the checker:\n{report}");
    require!(
        is_stuck(&reported) == is_stuck(found),
        format!("only the {} is stuck", finder(is_stuck(found))),
        "{}",
        details()
    );
    if let Some(&kind) = reported.iter().rfind(|kind| STUCK.contains(kind)) {
        require!(
            kind != Deadlock || found.contains(&Deadlock),
            "a false deadlock",
            "{}",
            details()
        );
        return Ok(Some(kind));
    }
    let mut harmless = None;
    for kind in [
        SizeMismatch,
        NeedsBuffering,
        WritesInput,
        Race,
        UninitializedRead,
        WrongResult,
        OperandOrder,
        RankDependentOrder,
    ] {
        if kind == RankDependentOrder && harmless.is_some() {
            break;
        }
        let is_found = found.contains(&kind);
        require!(
            reported.contains(&kind) == is_found,
            format!("only the {} finds {kind}", finder(is_found)),
            "{}",
            details()
        );
        match kind {
            NeedsBuffering | WritesInput if is_found => harmless = Some(kind),
            _ if is_found => return Ok(Some(kind)),
            _ => {}
        }
    }
    Ok(harmless)
}

fn finder(is_explorer: bool) -> &'static str {
    if is_explorer { "explorer" } else { "checker" }
}

fn is_stuck(kinds: &Kinds) -> bool {
    STUCK.iter().any(|kind| kinds.contains(kind))
}

/// The faults of all interleavings or, if those are too many, of some.
pub fn observe(machine: &Machine, rng: &mut StdRng, statistics: &mut Statistics) -> Kinds {
    let ranks = machine.contract.ranks;
    if ranks <= EXPLORED_RANKS_MAX
        && let Some((found, states)) = explore(machine)
    {
        statistics.note("searches: exhaustive");
        statistics.add("states", states as u64);
        return found;
    }
    statistics.note("searches: sampled");
    let mut found: Kinds = [None, Some(rng.random_range(0..ranks))]
        .into_iter()
        .flat_map(|eager| sample(machine, eager, rng))
        .collect();
    if machine.contract.collective == Collective::Barrier
        && (0..ranks).any(|late| finishes_without(machine, late))
    {
        found.insert(WrongResult);
    }
    found
}

/// The undeclared faults of one interleaving, with the calls inlined.
fn inlined_faults(schedule: &Schedule, counts: &Counts, rng: &mut StdRng) -> Kinds {
    let machine = flatten(schedule, counts, Calls::Inlined);
    undeclared(sample(&machine, None, rng), schedule.spec())
}

fn undeclared(mut found: Kinds, spec: &Spec) -> Kinds {
    // Declared buffering is part of the machine.
    found.retain(|kind| match kind {
        WritesInput => !spec.allows.writes_input,
        RankDependentOrder => !spec.allows.rank_dependent_order,
        _ => true,
    });
    found
}

fn any_counts(schedule: &Schedule, rng: &mut StdRng) -> Counts {
    let case = schedule.case();
    match case.lengths {
        Lengths::Equal { granule } => Counts::Uniform(rng.random_range(1..25) * u64::from(granule)),
        _ => random::counts(case, rng),
    }
}
