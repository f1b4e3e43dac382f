//! Checks a rules file: a sweep of `auto` for each collective that the rules are for.

use anyhow::Result;
use quadrille_algos::Library;
use quadrille_check::{Finding, Kind, Label, Severity, Verdict};
use quadrille_schedule::{Choice, Collective, Rule};

use super::algorithm::check;
use super::options::{CheckOptions, Checked};
use crate::Listener;
use crate::names::ruled_collectives;
use crate::target::Target;

/// `library` holds the rules, and `path` names them.
pub fn check_rules(
    path: &str,
    library: &Library,
    options: &CheckOptions,
    listener: &dyn Listener,
) -> Result<Checked> {
    let (only, mut all) = (options.case.collective, Checked::default());
    let is_wanted = |it: &Collective| only.is_none_or(|only| only.even() == *it);
    for collective in ruled_collectives(library).filter(is_wanted) {
        let auto = Target::open(library, Choice::auto(collective))?;
        let checked = check(&auto, options, listener)?;
        let lines = checked.covered_in_brief.iter();
        all.covered
            .extend(lines.map(|line| format!("{collective}: {line}")));
        all.report.findings.extend(checked.report.findings);
        all.report.undecided.extend(checked.report.undecided);
        all.counterexamples.extend(checked.counterexamples);
        all.remarks.extend(checked.remarks);
        all.coverage.add(checked.coverage);
    }
    if all.covered.is_empty() {
        let why = format!("nothing was checked, because {path} has no rule that applies");
        all.report.undecided.push(why);
    }
    if all.report.verdict() == Verdict::Ok {
        all.remarks.push(
            "in each, selection ends, all ranks choose alike, and what they choose has its preconditions and levels, and is right".to_owned(),
        );
        let is_narrowed = options.case.layout.is_some()
            || options.shard.is_some()
            || only.is_some()
            || options.counts.is_some();
        if !is_narrowed {
            (all.report.findings).extend(library.unreached_rules().map(unreached));
        }
    }
    Ok(all)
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
