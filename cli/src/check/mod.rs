//! `quadrille check`.

mod coverage;
mod faults;
mod html;
mod machines;
mod repeat;
mod rules;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use indicatif::ProgressBar;
use quadrille_check::{
    Coverage, Kind, Outcome, Report, Runtime, Severity, Sweep, Verdict, check_msccl,
    missing_precondition, sweep,
};
use quadrille_schedule::{Collective, Counts, Layout, msccl};
pub use repeat::quote;
pub use rules::sweep_rules;

use crate::report::output::{self, Outputs};
use crate::target::{Script, Target, TargetArgs, items};
use crate::{Status, report, selection, watch};

#[derive(Clone, clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Check real counts rather than all: one count, or a list for a `v` form
    #[arg(long, value_name = "COUNTS")]
    count: Option<String>,
    /// Only the form with this name, for an algorithm that has an even and a `v` form
    #[arg(long, value_name = "NAME")]
    collective: Option<Collective>,
    #[command(flatten)]
    faults: faults::Args,
    /// Whose rules on the order of calls across groups apply, instead of those that the file declares
    #[arg(long, value_parser = ["nccl", "mpi"], ignore_case = true)]
    runtime: Option<String>,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
    /// Check only part I of N of a sweep, counted from 1
    #[arg(long, value_name = "I/N", value_parser = shard)]
    shard: Option<(usize, usize)>,
    /// Also say which preconditions the sweep passes without
    #[arg(long)]
    loosen: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Also write one self-contained page that draws each counterexample
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Check again each time that one of the files is saved
    #[arg(long)]
    watch: bool,
}

/// What a check has to say.
#[derive(Default)]
struct Checked {
    report: Report,
    coverage: Coverage,
    /// The coverage in words.
    covered: Vec<String>,
    /// The same, where it is one of many.
    covered_in_brief: Vec<String>,
    /// For each finding, if any, the command that shows it alone.
    commands: Vec<String>,
    remarks: Vec<String>,
}

fn shard(text: &str) -> Result<(usize, usize)> {
    let (part, parts) = text.split_once('/').context("expected I/N, such as 2/8")?;
    let (part, parts): (usize, usize) = (part.trim().parse()?, parts.trim().parse()?);
    ensure!((1..=parts).contains(&part), "I must be from 1 to N");
    Ok((part - 1, parts))
}

pub fn main(args: &Args) -> Result<Status> {
    let files = args.target.files();
    let page = (args.html.as_ref(), output::Kind::Page);
    let outputs = Outputs::new([page], &files, args.json)?;
    if args.watch {
        watch::repeat(&files, args.json, || check_once(args, &outputs));
    }
    check_once(args, &outputs)
}

fn check_once(args: &Args, outputs: &Outputs) -> Result<Status> {
    let mut checked = if args.target.is_file_of("toml") {
        rules::check(args)?
    } else {
        match args.target.load()? {
            Target::Msccl(file) => check_file(args, &file)?,
            Target::Script(script) => check_script(args, &script)?,
        }
    };
    let verdict = report::verdict(&checked.report, args.strict);
    if args.json {
        print_json(&checked, verdict);
    }
    for (finding, command) in checked.report.findings.iter_mut().zip(&checked.commands) {
        finding.notes.push(format!("smallest case: {command}"));
    }
    if !args.json && !outputs.is_printed() {
        print_text(args, &checked, verdict);
    }
    let page = || html::render(&args.target.algorithm, &checked, verdict);
    outputs.write(output::Kind::Page, page)?;
    Ok(verdict.into())
}

fn check_file(args: &Args, file: &msccl::File) -> Result<Checked> {
    ensure!(
        args.count.is_none(),
        "an MSCCL file is checked for all the sizes that it declares, so --count does not apply"
    );
    if let Some(other) = args.collective.filter(|&it| it != file.collective()) {
        bail!(
            "{} is for {}, not {other}",
            args.target.algorithm,
            file.collective()
        );
    }
    let mut checked = check_msccl(file, args.target.root())?;
    let faults = args.faults.check_file(&mut checked)?;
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

fn check_script(args: &Args, script: &Script) -> Result<Checked> {
    let plan = plan_sweep(args, script)?;
    let explained = args
        .target
        .explain
        .then(|| rules::explanation(script, &plan))
        .transpose()?;
    let spinner = ProgressBar::new_spinner();
    let progress = |ranks| {
        spinner.set_message(format!("checking {} on {ranks} ranks", script.choice.name));
        if ranks > 4 && !spinner.is_hidden() {
            spinner.enable_steady_tick(Duration::from_millis(200));
        }
    };
    let mut outcome =
        sweep(&script.library, &plan, &progress).inspect_err(|_| spinner.finish_and_clear())?;
    let mut remarks = Vec::from_iter(weak_precondition(script, &plan, &outcome));
    if args.loosen && outcome.report.verdict() == Verdict::Ok {
        for (index, name) in script.description.requires.iter().enumerate() {
            let loosened = sweep(
                &script.library.waiving(&script.choice.name, index)?,
                &plan,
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
    spinner.finish_and_clear();
    remarks.extend(explained.into_iter().flatten());
    for (finding, trial) in outcome.report.findings.iter_mut().zip(&outcome.trials) {
        selection::point_at_rules(&script.library, trial, finding);
    }
    let commands = outcome
        .trials
        .iter()
        .map(|trial| repeat::command(args, &plan, trial))
        .collect();
    Ok(Checked {
        covered: coverage::of_sweep(&plan, &outcome),
        covered_in_brief: coverage::in_brief(&plan, &outcome),
        report: outcome.report,
        coverage: outcome.coverage,
        commands,
        remarks,
    })
}

fn plan_sweep(args: &Args, script: &Script) -> Result<Sweep> {
    let description = &script.description;
    let mut plan = Sweep::new(script.choice.clone(), description.implements);
    if let Some(form) = args.collective.or(script.form) {
        ensure!(
            plan.collectives.contains(&form),
            "`{}` implements {}, not {form}",
            description.name,
            description.implements
        );
        plan.collectives = vec![form];
    }
    let open = description
        .params
        .iter()
        .filter(|param| !script.choice.params.contains_key(&param.name));
    plan.parameters = open
        .map(|param| (param.name.clone(), param.values.clone()))
        .collect();
    // `auto` needs no level: those that it describes are its rules'.
    if !selection::is_auto(&script.choice) {
        plan.levels.clone_from(&description.levels);
    }
    plan.further.clone_from(&description.cases);
    plan.byte_bounds = rules::byte_bounds(script);
    plan.layout = args.target.layout()?.or(script.stored_layout());
    plan.root = args.target.root().or(script.stored_root());
    ensure!(
        plan.root.is_none_or(|root| root.0 == 0) || description.implements.has_root(),
        "--root does not apply: {} has no root",
        description.implements
    );
    plan.placement = args.target.placement();
    plan.counts = args
        .count
        .as_deref()
        .map(|list| counts(list, description.implements))
        .transpose()?
        .or(script.stored_counts());
    if let (None, Some(ranks)) = (&plan.layout, plan.counts.as_ref().and_then(implied_ranks)) {
        plan.layout = Some(Layout::single_node(ranks as u64)?);
    }
    if plan.layout.is_none() {
        plan.optional_levels = rules::levels(script)?;
        plan.optional_levels.retain(|it| !plan.levels.contains(it));
        plan.machines = machines::layouts(&Vec::from_iter(plan.varied_levels()))?;
    }
    plan.shard = args.shard.unwrap_or(plan.shard);
    plan.faults = args.faults.policy(description.on_fault.as_deref())?;
    plan.runtime = match &args.runtime {
        Some(name) if name.eq_ignore_ascii_case("nccl") => Runtime::Nccl,
        Some(_) => Runtime::Mpi,
        None => script.runtime(),
    };
    Ok(plan)
}

pub fn counts(list: &str, collective: Collective) -> Result<Counts> {
    let parse = |item: &str| {
        item.replace('_', "")
            .parse()
            .with_context(|| format!("--count takes whole numbers, not `{item}`"))
    };
    let counts: Vec<u64> = items(list).map(parse).collect::<Result<_>>()?;
    Ok(match counts[..] {
        [count] => Counts::Uniform(count),
        _ if collective == Collective::Alltoallv => Counts::PerPair(counts.into()),
        _ => Counts::PerRank(counts.into()),
    })
}

pub fn implied_ranks(counts: &Counts) -> Option<usize> {
    match counts {
        Counts::PerRank(list) => Some(list.len()),
        Counts::PerPair(list) => Some(list.len().isqrt()),
        _ => None,
    }
}

/// After a sweep has failed, says what precondition would rule the failure out.
fn weak_precondition(script: &Script, plan: &Sweep, outcome: &Outcome) -> Option<String> {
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
            finding.kind != Kind::Selection && !selection::is_auto(&script.choice)
        })?;
    let (name, cases) = missing_precondition(&script.library, plan, &failing.case)?;
    Some(format!(
        "the preconditions may be too weak: with `{name}` added to `requires`, all {cases} cases of up to 8 ranks pass"
    ))
}

fn print_json(checked: &Checked, verdict: Verdict) {
    let mut json = report::to_json(&checked.report, verdict);
    for (index, command) in checked.commands.iter().enumerate() {
        json["findings"][index]["repeat"] = command.as_str().into();
    }
    json["covered"] = serde_json::json!({
        "cases": checked.coverage.cases,
        "excluded": checked.coverage.excluded,
        "ranks": checked.coverage.rank_counts,
        "all_counts": !checked.coverage.real_counts,
        "summary": checked.covered.join("; "),
    });
    json["remarks"] = checked.remarks.clone().into();
    report::print(json);
}

fn print_text(args: &Args, checked: &Checked, verdict: Verdict) {
    let count = |severity, noun: &str| match checked
        .report
        .findings
        .iter()
        .filter(|finding| finding.severity == severity)
        .count()
    {
        0 => String::new(),
        1 => format!(", 1 {noun}"),
        many => format!(", {many} {noun}s"),
    };
    let tally = count(Severity::Error, "error") + &count(Severity::Warning, "warning");
    let mut text = report::render_findings(&checked.report);
    text += &format!(
        "{}: {}{tally}",
        report::verdict_name(verdict),
        args.target.algorithm
    );
    checked
        .covered
        .iter()
        .chain(&checked.remarks)
        .for_each(|line| text += &format!("\n  {line}"));
    report::print(text);
}
