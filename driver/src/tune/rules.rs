//! Quadrille's own selection rules: tuned from the inner levels outwards, written, and checked.

use std::path::{self, Path};

use anyhow::{Result, ensure};
use itertools::Itertools;
use quadrille_check::Verdict;
use quadrille_schedule::{Catalog, Choice, ChoiceKind, rule_text, rules_file};

use super::choice::{Tuned, TunedChoice};
use super::evaluator::TimedCalls;
use super::ranking::{Ranking, WonSizes};
use super::search::Tuning;
use crate::check::{CheckOptions, Checked, check_rules};
use crate::gate::FailedCheck;
use crate::names::quote;

/// The sweep of a rules file goes no further.
const SWEPT_RANKS_MAX: u32 = 1024;

pub fn tune(search: &Tuning, output: &Path) -> Result<Tuned> {
    let folder = path::absolute(output)?.with_file_name("");
    // As they are searched with, and as they are written, where a path may be relative.
    let (mut searched, mut written, mut wins) = (String::new(), String::new(), Vec::new());
    let inner = search.candidates.with_callees()?;
    let whole = search.candidates.collectives().collect_vec();
    let parts = search.groups.len() - 1;
    search.expect(parts * inner.len() + whole.len());
    for (index, group) in search.groups.iter().enumerate() {
        for &collective in if index < parts { &inner } else { &whole } {
            let sizes = search.begin(collective, group);
            let calls = TimedCalls {
                collective,
                group,
                sizes,
                rules: &searched,
            };
            let (choices, has_nccl, spans) = rank_candidates(search, calls)?;
            for span in spans {
                let nccl_first = has_nccl && !span.beats_rival;
                let text = |name: String| {
                    let entries = nccl_first
                        .then(|| "nccl".to_owned())
                        .into_iter()
                        .chain([name, "next".to_owned()]);
                    rule_text(
                        collective,
                        &group.layout,
                        &span.bytes,
                        &entries.collect_vec(),
                    )
                };
                let name = |index: usize| short_name(&choices[index], &folder);
                searched += &text(choices[span.winner].to_string());
                written += &text(name(span.winner));
                wins.push(TunedChoice {
                    nccl_first,
                    ..TunedChoice::new(collective, group, &span, name)
                });
            }
        }
    }
    let text = rules_file(&format!("# Tuned for {}.\n", search.title), &written);
    let mut advice = vec![check_text(search, output, &text)?];
    advice.push(format!(
        "use it with --rules {0} or QUADRILLE_RULES={0}",
        quote(&output.to_string_lossy())
    ));
    let title = search.title.clone();
    Ok(Tuned {
        title,
        text,
        wins,
        advice,
    })
}

/// The candidates, whether the built-in rules would use NCCL's collective, and who wins where.
fn rank_candidates(
    search: &Tuning,
    calls: TimedCalls<'_>,
) -> Result<(Vec<Choice>, bool, Vec<WonSizes>)> {
    let (built_in, case) = (&search.evaluator.library, calls.case());
    let choices = search.candidates.of(calls.collective)?;
    let selected = built_in.select(&case, true)?;
    let index = |choice: &Choice| choices.iter().position(|it| it == choice);
    let incumbents = selected
        .iter()
        .filter_map(|it| index(&it.choice))
        .collect_vec();
    let with_nccl = built_in.select_with_nccl(&case)?;
    let has_nccl = with_nccl
        .iter()
        .any(|it| it.choice.kind() == ChoiceKind::Nccl);
    let rival = has_nccl
        .then(|| search.evaluator.time_nccl(calls))
        .transpose()?
        .flatten();
    let spans = Ranking {
        sizes: calls.sizes,
        curves: &search
            .evaluator
            .time_promising(calls, &choices, &incumbents)?,
        incumbent: &|bytes| index(&selected.iter().rfind(|it| it.bytes_min <= bytes)?.choice),
        rival: rival.as_ref(),
        margin: search.evaluator.margin(),
    }
    .spans();
    Ok((choices, has_nccl, spans))
}

/// What `check --strict` does. Says what that covered.
fn check_text(search: &Tuning, output: &Path, text: &str) -> Result<String> {
    let path = output.to_string_lossy();
    let library = search
        .evaluator
        .library
        .clone()
        .with_rules_text(&path, text)?;
    let Checked {
        report, coverage, ..
    } = check_rules(&path, &library, &CheckOptions::default(), search.listener)?;
    let is_swept = search.groups.iter().all(|it| it.ranks() <= SWEPT_RANKS_MAX);
    let passes = report.verdict_if(is_swept) == Verdict::Ok;
    let (name, cases) = ("what the tuned rules select".to_owned(), coverage.cases);
    ensure!(passes, FailedCheck { name, report });
    Ok(match is_swept {
        true => format!("checked in {cases} cases, as by `check --strict`"),
        false => format!(
            "checked in {cases} cases; above {SWEPT_RANKS_MAX} ranks, only in those that were timed"
        ),
    })
}

/// `ring(radix=4)`, or a file as a rules file in `folder` names it.
fn short_name(choice: &Choice, folder: &Path) -> String {
    let path = Path::new(&choice.name);
    let name = match path.strip_prefix(folder) {
        // Without the dot, it could be taken for an algorithm of the library.
        Ok(within) if within.extension().is_none() => Path::new(".").join(within),
        Ok(within) => within.to_owned(),
        Err(_) if path.is_absolute() => path.to_owned(),
        Err(_) => path.iter().skip(1).collect(),
    };
    let name = name.display().to_string();
    Choice {
        name,
        params: choice.params.clone(),
    }
    .to_string()
}
