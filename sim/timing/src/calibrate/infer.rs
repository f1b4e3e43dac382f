//! Works out what a table measured: the collective, the ranks and the nodes.

use std::ops::RangeInclusive;
use std::path::Path;

use itertools::Itertools;
use quadrille_schedule::Collective;
use quadrille_schedule::limits::RANKS_MAX;
use quadrille_topo::Scenario;

use super::table::{PerfRow, PerfTable};
use crate::nccl::{AlgoFilter, Pattern};

/// How much rounding to two decimals can hide.
const ROUNDING: f64 = 0.0051;
pub(super) const ONE_RANK: &str = "it measures one rank, which uses no link";

/// What the user knows about tables that do not say it themselves.
#[derive(Clone, Debug, Default)]
pub struct Hints {
    /// The collective.
    pub pattern: Option<Pattern>,
    /// The ranks and nodes; and for every table, the placement and what was broken.
    pub scenario: Scenario,
    /// `NCCL_ALGO` and `NCCL_PROTO`.
    pub filter: AlgoFilter,
}

/// The test's own word decides; then the columns; then the user; then names near the table.
pub(super) fn pattern(table: &PerfTable, hints: &Hints) -> Result<Pattern, String> {
    let header = &table.header;
    let ours = (header.algorithm.as_deref()).and_then(|name| name.split_once('/')?.0.parse().ok());
    if let Some(pattern) = ours {
        return Ok(pattern);
    }
    if let Some(program) = &header.program {
        return (program.parse()).map_err(|_| format!("NCCL's model does not cover {program}"));
    }
    let fitting = Pattern::all()
        .filter(|&pattern| fits(table, pattern))
        .collect_vec();
    let mentioned = header.mentioned.as_ref().and_then(|name| name.parse().ok());
    let hinted = [hints.pattern, mentioned, in_file_name(&table.file)];
    let hinted = hinted.into_iter().flatten().find(|it| fitting.contains(it));
    match (&fitting[..], hinted) {
        (_, Some(pattern)) => Ok(pattern),
        // Gather and scatter cost the same.
        (&[pattern] | &[pattern @ Pattern::Gather, Pattern::Scatter], _) => Ok(pattern),
        ([], _) => hints.pattern.ok_or_else(|| {
            "its columns fit no collective; say which it is with --collective".to_owned()
        }),
        _ => Err(format!(
            "it could be {}; say which with --collective",
            fitting.iter().join(" or ")
        )),
    }
}

/// Whether the table is that of a test such as `hypercube_perf`.
pub(super) fn is_foreign(table: &PerfTable) -> bool {
    (table.header.program.as_deref()).is_some_and(|name| name.parse::<Pattern>().is_err())
}

/// On one rank, busbw is 0, or for a collective such as reduce the same as algbw.
pub(super) fn is_of_one_rank(table: &PerfTable) -> bool {
    let (rows, lists_one) = (&table.rows, listed_ranks(table) == Some(1));
    let is_local = |row: &PerfRow| row.busbw == 0.0 || (lists_one && row.busbw == row.algbw);
    rows.iter().all(is_local) && (lists_one || rows.iter().any(|row| row.algbw > 0.02))
}

fn in_file_name(file: &str) -> Option<Pattern> {
    let name = Path::new(file).file_name()?.to_str()?;
    let words = name.split(|c: char| !c.is_ascii_alphabetic()).collect_vec();
    // The longest first, for `all_reduce` holds `reduce`.
    let mut runs = (1..=3).rev().flat_map(|length| words.windows(length));
    runs.find_map(|run| run.concat().parse().ok())
}

fn fits(table: &PerfTable, pattern: Pattern) -> bool {
    let agree = |column: fn(&PerfRow) -> Option<bool>, expected: bool| {
        let first = table.rows.iter().find_map(column);
        first.is_none_or(|it| it == expected)
    };
    let is = |quality: fn(Collective) -> bool| pattern.collective().is_some_and(quality);
    // sendrecv prints an operator that it does not use.
    let has_operator = is(Collective::reduces) || pattern == Pattern::SendRecv;
    let skips_in_place = matches!(pattern, Pattern::Alltoall | Pattern::SendRecv);
    let lacks_column = table.header.has_redop_column == Some(false);
    let has_blank_operator = table.header.has_redop_column == Some(true)
        && table.rows.iter().all(|row| row.has_root.is_none());
    agree(|row| Some(row.parts? > 1), pattern.has_parts())
        && agree(|row| row.reduces, has_operator)
        && (table.rows.iter().any(|row| row.has_root == Some(true)) == is(Collective::has_root)
            || table.rows.iter().all(|row| row.reduces.is_none()))
        && agree(|row| row.validated.filter(|it| it.0).map(|it| !it.1), skips_in_place)
        // Before all tests shared one layout, alltoall had an operator's column and allgather none.
        && !(pattern == Pattern::Alltoall && lacks_column)
        && !(pattern == Pattern::Allgather && has_blank_operator)
        && possible_ranks(table, pattern).is_some_and(|ranks| {
            listed_ranks(table).is_none_or(|listed| listed <= *ranks.end())
        })
}

fn listed_ranks(table: &PerfTable) -> Option<u32> {
    let (&last, _) = table.header.hosts.last_key_value()?;
    Some(last.saturating_add(1))
}

/// The numbers of ranks that agree with the counts, and with busbw over algbw.
fn possible_ranks(table: &PerfTable, pattern: Pattern) -> Option<RangeInclusive<u32>> {
    let fastest = table
        .rows
        .iter()
        .max_by(|a, b| a.algbw.total_cmp(&b.algbw))?;
    // Our own tables give four digits.
    let rounding = if table.header.job.is_some() {
        10.0 * ROUNDING
    } else {
        ROUNDING
    };
    // A spreadsheet drops a number's last zeros, so only all rows together show what it rounds to.
    let finest = table.rows.iter().map(|row| row.step).fold(1.0, f64::min);
    let step = if fastest.is_scientific {
        fastest.step
    } else {
        finest
    };
    let rounding = rounding.max(0.51 * step);
    let agrees = |&ranks: &u32| {
        let factor = pattern.bus_factor(ranks);
        (fastest.algbw * factor - fastest.busbw).abs() <= rounding * (1.0 + factor)
    };
    if let Some(parts) = fastest.parts.filter(|&parts| parts > 1) {
        return u32::try_from(parts).ok().filter(agrees).map(|it| it..=it);
    }
    Some((2..=RANKS_MAX).find(agrees)?..=(2..=RANKS_MAX).rfind(agrees)?)
}

/// The ranks and nodes. What the table shows overrides the hints, which may be meant for another.
pub(super) fn job(
    table: &PerfTable,
    pattern: Pattern,
    hints: &Hints,
    gpus_per_node: u32,
) -> Result<(u32, u32), String> {
    let header = &table.header;
    if header.is_split {
        return Err("it measures several communicators at once, which is not modelled".into());
    }
    let (scenario, fill) = (&hints.scenario, hints.scenario.ranks_per_node);
    let ranks = match header.job {
        Some((ranks, _)) => ranks,
        None => ranks(
            table,
            pattern,
            scenario,
            fill.unwrap_or(gpus_per_node).max(1),
        )?,
    };
    if ranks < 2 {
        return Err(ONE_RANK.into());
    }
    let fewest = ranks.div_ceil(gpus_per_node);
    let hosts = header.hosts.values().unique().count() as u32;
    let listed = (header.hosts.len() == ranks as usize).then_some(hosts);
    let stated = header.job.map(|(_, nodes)| nodes).or(listed);
    let nodes = match stated {
        // Containers on several nodes may all have one host name.
        Some(1) if ranks > gpus_per_node => scenario.nodes.unwrap_or(0).max(fewest),
        Some(nodes) if nodes < fewest => {
            let fill = ranks.div_ceil(nodes.max(1));
            return Err(format!(
                "it has {fill} ranks on a node, but the topology's nodes hold {gpus_per_node}"
            ));
        }
        Some(nodes) => nodes,
        None => (fill.map(|fill| ranks.div_ceil(fill.max(1))))
            .or(scenario.nodes)
            .filter(|nodes| (fewest..=ranks).contains(nodes))
            .unwrap_or(fewest),
    };
    Ok((ranks, nodes))
}

/// A node holds `fill` ranks.
fn ranks(
    table: &PerfTable,
    pattern: Pattern,
    scenario: &Scenario,
    fill: u32,
) -> Result<u32, String> {
    let listed = listed_ranks(table);
    let Some(possible) = possible_ranks(table, pattern) else {
        return listed.or(scenario.ranks).ok_or_else(|| {
            format!("its busbw is not that of {pattern} on several ranks; give them with --ranks")
        });
    };
    let multiples = |step: u32| possible.clone().filter(move |it| it % step == 0);
    let only = |step| multiples(step).exactly_one().ok();
    let on_nodes = scenario.nodes.and_then(|nodes| nodes.checked_mul(fill));
    let guesses = [listed, only(1), scenario.ranks, on_nodes, only(fill)];
    let found = guesses
        .into_iter()
        .flatten()
        .find(|it| possible.contains(it));
    found.ok_or_else(|| "it does not show its number of ranks; give --nodes or --ranks".into())
}
