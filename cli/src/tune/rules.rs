//! Quadrille's own selection rules: tuned from the inner levels outwards, written, and checked.

use std::ops::RangeInclusive;
use std::path::{self, Path};

use anyhow::{Result, anyhow};
use itertools::Itertools;
use quadrille_check::Verdict;
use quadrille_schedule::{Catalog, Choice, Collective, Spread};

use super::groups::Group;
use super::spans::{Contest, Span};
use super::stopwatch::{Calls, Faulty};
use super::summary::Win;
use super::{Search, Tuned};
use crate::check;

/// The sweep of a rules file goes no further.
const SWEPT_RANKS_MAX: u32 = 1024;

pub fn tune(search: &Search, output: &Path) -> Result<Tuned> {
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
            let calls = Calls {
                collective,
                group,
                sizes,
                rules: &searched,
            };
            let (choices, has_nccl, spans) = contest(search, calls)?;
            for span in spans {
                let nccl_first = has_nccl && !span.beats_rival;
                let text = |name: String| {
                    let entries = nccl_first
                        .then(|| "nccl".to_owned())
                        .into_iter()
                        .chain([name, "next".to_owned()]);
                    rule(collective, group, &span.bytes, &entries.collect_vec())
                };
                let name = |index: usize| short_name(&choices[index], &folder);
                searched += &text(choices[span.winner].to_string());
                written += &text(name(span.winner));
                wins.push(Win {
                    nccl_first,
                    ..Win::new(collective, group, &span, name)
                });
            }
        }
    }
    let text = file(&format!("# Tuned for {}.\n", search.title()), &written);
    let mut advice = vec![check_text(search, output, &text)?];
    advice.push(format!(
        "use it with --rules {0} or QUADRILLE_RULES={0}",
        check::quote(&output.to_string_lossy())
    ));
    Ok(Tuned { text, wins, advice })
}

/// The candidates, whether the built-in rules would use NCCL's collective, and who wins where.
fn contest(search: &Search, calls: Calls<'_>) -> Result<(Vec<Choice>, bool, Vec<Span>)> {
    let (built_in, case) = (&search.stopwatch.library, calls.case());
    let choices = search.candidates.of(calls.collective)?;
    let selected = built_in.select(&case, true)?;
    let index = |choice: &Choice| choices.iter().position(|it| it == choice);
    let incumbents = selected
        .iter()
        .filter_map(|it| index(&it.choice))
        .collect_vec();
    let with_nccl = built_in.select_with_nccl(&case)?;
    let has_nccl = with_nccl.iter().any(|it| it.choice.name.ends_with("/nccl"));
    let rival = has_nccl
        .then(|| search.stopwatch.time_nccl(calls))
        .transpose()?
        .flatten();
    let spans = Contest {
        sizes: calls.sizes,
        curves: &search
            .stopwatch
            .time_promising(calls, &choices, &incumbents)?,
        incumbent: &|bytes| index(&selected.iter().rfind(|it| it.bytes_min <= bytes)?.choice),
        rival: rival.as_ref(),
        margin: search.stopwatch.margin(),
    }
    .spans();
    Ok((choices, has_nccl, spans))
}

/// What `check --strict` does. Says what that covered.
fn check_text(search: &Search, output: &Path, text: &str) -> Result<String> {
    // The check shows its own.
    search.progress.finish_and_clear();
    let path = output.to_string_lossy();
    let library = search
        .stopwatch
        .library
        .clone()
        .with_rules_text(&path, text)?;
    let (report, cases) = check::sweep_rules(&path, &library)?;
    let is_swept = search.groups.iter().all(|it| it.ranks() <= SWEPT_RANKS_MAX);
    if crate::report::verdict(&report, is_swept) != Verdict::Ok {
        let name = "what the tuned rules select".to_owned();
        return Err(anyhow!(Faulty { name, report }));
    }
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

pub fn file(comment: &str, rules: &str) -> String {
    format!("{comment}version = 1\n{rules}")
}

/// A rule for exactly the shape of `group`.
pub fn rule(
    collective: Collective,
    group: &Group,
    bytes: &RangeInclusive<u64>,
    entries: &[String],
) -> String {
    let (level, ranks, nodes) = (group.level(), group.ranks(), group.nodes());
    let mut text = format!(
        "\n[[rule]]\ncollective = \"{collective}\"\nlevel = \"{level}\"\nranks_min = {ranks}\nranks_max = {ranks}\n"
    );
    if level == Spread::MultiLevel {
        text += &format!("nodes_min = {nodes}\nnodes_max = {nodes}\n");
    }
    if *bytes.start() > 0 {
        text += &format!("bytes_min = \"{}\"\n", size_name(*bytes.start()));
    }
    if *bytes.end() < u64::MAX {
        text += &format!("bytes_max = {}\n", bytes.end());
    }
    // A JSON string is a TOML string too.
    let entries = entries
        .iter()
        .map(|entry| serde_json::Value::from(entry.as_str()));
    text + &format!("use = [{}]\n", { entries }.join(", "))
}

/// Such as `72K`, where that is exact.
pub fn size_name(bytes: u64) -> String {
    let units = [(30, "G"), (20, "M"), (10, "K")].into_iter();
    let mut exact = units.filter(|&(bits, _)| bytes > 0 && bytes.trailing_zeros() >= bits);
    let (bits, unit) = exact.next().unwrap_or((0, ""));
    format!("{}{unit}", bytes >> bits)
}
