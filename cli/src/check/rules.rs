//! `quadrille check RULES.toml`: a sweep of `auto` for each collective that the rules are for.

use anyhow::{Context, Result, ensure};
use clap::FromArgMatches;
use itertools::Itertools;
use quadrille_algos::Library;
use quadrille_check::{Finding, Kind, Label, Report, Severity, Sweep, Verdict};
use quadrille_schedule::{Case, Collective, Lengths, Placement, Rule};

use super::{Args, Checked, check_script};
use crate::selection;
use crate::target::Script;

pub(super) fn check(args: &Args) -> Result<Checked> {
    let path = &args.target.algorithm;
    ensure!(
        args.target.rules.is_none(),
        "{path} is itself the rules file, so --rules does not apply"
    );
    check_library(args, &Library::new().with_rules(path)?)
}

/// What `check PATH` would find if the file held the rules of `library`, and in how many cases.
pub fn sweep_rules(path: &str, library: &Library) -> Result<(Report, u64)> {
    let command = <Args as clap::Args>::augment_args(clap::Command::new("check"));
    let args = Args::from_arg_matches(&command.try_get_matches_from(["check", "--", path])?)?;
    let checked = check_library(&args, library)?;
    Ok((checked.report, checked.coverage.cases))
}

fn check_library(args: &Args, library: &Library) -> Result<Checked> {
    let path = &args.target.algorithm;
    let forms = library
        .rules()
        .rules
        .iter()
        .flat_map(|rule| &rule.collectives);
    let collectives = forms.map(|form| form.even()).unique();
    let mut all = Checked::default();
    for collective in collectives.filter(|&it| args.collective.is_none_or(|only| only.even() == it))
    {
        check_collective(args, library, collective, &mut all)?;
    }
    if all.covered.is_empty() {
        let why = format!("nothing was checked, because {path} has no rule that applies");
        all.report.undecided.push(why);
    }
    if all.report.verdict() == Verdict::Ok {
        all.remarks.push(
            "in each, selection ends, all ranks choose alike, and what they choose has its preconditions and levels, and is right".to_owned(),
        );
        if is_whole_sweep(args) {
            all.report
                .findings
                .extend(library.unreached_rules().map(unreached));
        }
    }
    Ok(all)
}

fn check_collective(
    args: &Args,
    library: &Library,
    collective: Collective,
    all: &mut Checked,
) -> Result<()> {
    let mut args = args.clone();
    let name = format!("{collective}/auto");
    args.target.rules = Some(std::mem::replace(&mut args.target.algorithm, name));
    let checked = check_script(&args, &args.target.script(library.clone())?)?;
    let lines = checked.covered_in_brief.iter();
    all.covered
        .extend(lines.map(|line| format!("{collective}: {line}")));
    all.absorb(checked);
    Ok(())
}

/// The levels that the user's rules, and the algorithms in them, look at if a layout has them.
pub(super) fn levels(script: &Script) -> Result<Vec<String>> {
    let rules = &script.library.rules().rules;
    let forms = rules.iter().flat_map(|rule| &rule.collectives);
    let mut levels = Vec::new();
    for collective in forms.map(|form| form.even()).unique() {
        let auto = script.library.describe(&format!("{collective}/auto"))?;
        levels.extend(auto.levels);
    }
    Ok(levels.into_iter().unique().collect())
}

impl Checked {
    fn absorb(&mut self, other: Self) {
        self.report.findings.extend(other.report.findings);
        self.report.undecided.extend(other.report.undecided);
        self.commands.extend(other.commands);
        self.remarks.extend(other.remarks);
        self.coverage.add(other.coverage);
    }
}

/// The sizes at which the user's rules change what `script` is, if it is `auto`.
pub(super) fn byte_bounds(script: &Script) -> Vec<u64> {
    let collective = script.description.implements.even();
    let rules = script.library.rules().rules.iter().filter(|rule| {
        selection::is_auto(&script.choice)
            && rule
                .collectives
                .iter()
                .any(|form| form.even() == collective)
    });
    rules
        .flat_map(|rule| [*rule.bytes.start(), *rule.bytes.end()])
        .collect()
}

fn is_whole_sweep(args: &Args) -> bool {
    let target = &args.target;
    (!target.has_layout() && target.params.is_empty())
        && (args.shard.is_none() && args.collective.is_none() && args.count.is_none())
}

fn unreached(rule: &Rule) -> Finding {
    let message = "no case of the sweep reaches this rule, so it was not checked";
    let mut finding = Finding::new(Kind::Selection, message);
    finding.severity = Severity::Warning;
    finding.labels.push(Label {
        location: rule.location.clone(),
        text: "never picked".to_owned(),
    });
    finding.help = Some(
        "an earlier rule may take all its calls; if it is for a larger job, check that with --ranks".to_owned(),
    );
    finding
}

/// The lines of `--explain`, for the first case of `plan`.
pub(super) fn explanation(script: &Script, plan: &Sweep) -> Result<Vec<String>> {
    let layout = plan.layout.clone();
    let layout = layout.context("--explain is about one case, so it needs --ranks or --layout")?;
    let mut case = Case::new(plan.collectives[0], layout);
    case.root = plan
        .root
        .filter(|_| case.collective.has_root())
        .unwrap_or_default();
    case.placement = plan.placement.unwrap_or(Placement::OutOfPlace);
    case.lengths = plan.counts.clone().map_or(case.lengths, Lengths::Exact);
    selection::explain(&script.library, &script.choice, &case, false)
}
