//! Checks one algorithm or MSCCL file.

use anyhow::{Context, Result, ensure};
use itertools::Itertools;
use quadrille_check::{
    Coverage, Kind, Severity, Sweep, SweepOutcome, Verdict, check_faults, check_msccl,
    missing_precondition, sweep,
};
use quadrille_schedule::{Case, Choice, ChoiceKind, Layout, Lengths, Placement, msccl};

use super::options::{CheckOptions, Checked, Counterexample};
use super::{coverage, presets};
use crate::gate::Gate;
use crate::script::Script;
use crate::target::{Target, TargetSource};
use crate::{Listener, selection, sizes};

pub fn check(target: &Target, options: &CheckOptions, listener: &dyn Listener) -> Result<Checked> {
    match &target.source {
        TargetSource::Msccl(file) => {
            target.collective(options.case.collective)?;
            check_file(file, options)
        }
        _ => check_script(
            target.script()?,
            &plan_sweep(target, options)?,
            options,
            listener,
        ),
    }
}

fn check_file(file: &msccl::MscclFile, options: &CheckOptions) -> Result<Checked> {
    ensure!(
        options.counts.is_none(),
        "an MSCCL file is checked for all the sizes that it declares, so --count does not apply"
    );
    let mut checked = check_msccl(file, options.case.root)?;
    let is_right = checked.report.verdict() == Verdict::Ok;
    let policy = options.fault_policy(None)?.filter(|_| is_right);
    for (schedule, policy) in checked.schedules.iter().cartesian_product(policy) {
        checked.report.merge(check_faults(schedule, policy));
    }
    let faults = Vec::from_iter(policy.map(coverage::of_faults));
    let mut coverage = Coverage::default();
    checked
        .schedules
        .iter()
        .for_each(|schedule| coverage.count(schedule));
    Ok(Checked {
        covered: [coverage::of_file(file, &coverage), faults].concat(),
        report: checked.report,
        coverage,
        ..Checked::default()
    })
}

fn check_script(
    script: &Script,
    plan: &Sweep,
    options: &CheckOptions,
    listener: &dyn Listener,
) -> Result<Checked> {
    let explained = options
        .case
        .explains
        .then(|| explanation(script, plan))
        .transpose()?;
    let name = &script.choice.name;
    let progress = |ranks| listener.progress(&format!("checking {name} on {ranks} ranks"));
    let mut outcome = sweep(&script.library, plan, &progress)?;
    let mut remarks = Vec::from_iter(weak_precondition(script, plan, &outcome));
    if options.loosens && outcome.report.verdict() == Verdict::Ok {
        for (index, name) in script.description.requires.iter().enumerate() {
            let loosened = sweep(
                &script.library.waiving(&script.choice.name, index)?,
                plan,
                &progress,
            );
            remarks.push(
                match loosened.is_ok_and(|outcome| outcome.report.verdict() == Verdict::Ok) {
                    true => format!(
                        "`{name}` looks stronger than needed: the same cases pass without it"
                    ),
                    false => format!("`{name}` is needed"),
                },
            );
        }
    }
    remarks.extend(explained.into_iter().flatten());
    for (finding, trial) in outcome.report.findings.iter_mut().zip(&outcome.trials) {
        selection::point_at_rules(&script.library, trial, finding);
    }
    let counterexample = |trial| Counterexample {
        trial,
        has_two_forms: plan.collectives.len() > 1,
        faults: plan.faults,
    };
    Ok(Checked {
        covered: coverage::of_sweep(plan, &outcome),
        covered_in_brief: coverage::in_brief(plan, &outcome),
        report: outcome.report,
        coverage: outcome.coverage,
        counterexamples: outcome.trials.into_iter().map(counterexample).collect(),
        remarks,
    })
}

fn plan_sweep(target: &Target, options: &CheckOptions) -> Result<Sweep> {
    let (script, wanted) = (target.script()?, &options.case);
    let (description, stored) = (&script.description, script.stored.as_ref());
    let mut plan = Sweep::new(script.choice.clone(), description.implements);
    if wanted.collective.or(script.form).is_some() {
        plan.collectives = vec![target.collective(wanted.collective)?];
    }
    let open = description
        .params
        .iter()
        .filter(|param| !script.choice.params.contains_key(&param.name));
    plan.parameters = open
        .map(|param| (param.name.clone(), param.values.clone()))
        .collect();
    match target.source {
        // It needs no level: those that it describes are its rules'.
        TargetSource::Auto(_) => plan.byte_bounds = byte_bounds(script),
        _ => plan.levels.clone_from(&description.levels),
    }
    plan.further.clone_from(&description.cases);
    let root = wanted.root.or(stored.map(|case| case.root));
    plan.root = Gate::CHECK.root(root, description.implements)?;
    plan.placement = wanted.placement;
    let given = (options.counts.as_ref()).map(|list| sizes::counts(list, description.implements));
    plan.counts = given.or(script.stored_counts());
    plan.layout = wanted
        .layout
        .clone()
        .or(stored.map(|case| case.layout.clone()));
    if let (None, Some(ranks)) = (
        &plan.layout,
        plan.counts.as_ref().and_then(sizes::implied_ranks),
    ) {
        plan.layout = Some(Layout::single_node(ranks)?);
    }
    if plan.layout.is_none() {
        plan.optional_levels = levels(script)?;
        plan.optional_levels.retain(|it| !plan.levels.contains(it));
        plan.machines = presets::layouts(&Vec::from_iter(plan.varied_levels()))?;
    }
    plan.shard = options.shard.unwrap_or(plan.shard);
    plan.faults = options.fault_policy(description.on_fault.as_deref())?;
    plan.runtime = options.runtime.unwrap_or(script.runtime());
    Ok(plan)
}

/// The sizes at which the user's rules change what `auto` is.
fn byte_bounds(auto: &Script) -> Vec<u64> {
    let collective = auto.description.implements.even();
    let rules = auto.library.rules().rules.iter();
    let rules = rules.filter(|rule| {
        rule.collectives
            .iter()
            .any(|form| form.even() == collective)
    });
    rules
        .flat_map(|rule| [*rule.bytes.start(), *rule.bytes.end()])
        .collect()
}

/// The levels that the user's rules, and the algorithms in them, look at if a layout has them.
fn levels(script: &Script) -> Result<Vec<String>> {
    let rules = &script.library.rules().rules;
    let forms = rules.iter().flat_map(|rule| &rule.collectives);
    let mut levels = Vec::new();
    for collective in forms.map(|form| form.even()).unique() {
        let auto = script.library.describe(&Choice::auto(collective).name)?;
        levels.extend(auto.levels);
    }
    Ok(levels.into_iter().unique().collect())
}

/// After a sweep has failed, says what precondition would rule the failure out.
fn weak_precondition(script: &Script, plan: &Sweep, outcome: &SweepOutcome) -> Option<String> {
    let errors = outcome
        .report
        .findings
        .iter()
        .zip(&outcome.trials)
        .filter(|(finding, _)| finding.severity == Severity::Error);
    let (_, failing) = errors
        .into_iter()
        .next()
        .filter(|_| plan.layout.is_none() && plan.faults.is_none())
        .filter(|(finding, _)| {
            finding.kind != Kind::Selection && script.choice.kind() != ChoiceKind::Auto
        })?;
    let (name, cases) = missing_precondition(&script.library, plan, &failing.case)?;
    Some(format!(
        "the preconditions may be too weak: with `{name}` added to `requires`, all {cases} cases of up to 8 ranks pass"
    ))
}

/// The lines of `--explain`, for the first case of `plan`.
fn explanation(script: &Script, plan: &Sweep) -> Result<Vec<String>> {
    let layout = plan.layout.clone();
    let layout = layout.context("--explain is about one case, so it needs --ranks or --layout")?;
    let mut case = Case::new(plan.collectives[0], layout);
    case.root = plan.root.unwrap_or_default();
    case.placement = plan.placement.unwrap_or(Placement::OutOfPlace);
    case.lengths = plan.counts.clone().map_or(case.lengths, Lengths::Exact);
    selection::explain(&script.library, &script.choice, &case, false)
}
