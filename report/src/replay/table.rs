//! The ranks around the first divergence, with like ranks folded into one row.

use indexmap::IndexMap;
use itertools::Itertools;
use quadrille_check::rank_list;
use quadrille_schedule::Rank;
use quadrille_traces::diagnosis::{Diagnosis, RankLane, Role, Verdict};

use super::words;

/// Past this many rows, ranks that differ only in their group are folded.
const ROWS_BY_GROUP_MAX: usize = 6;
/// Past this many, the rest are folded by their role alone.
const ROWS_MAX: usize = 12;
const HEADINGS: [&str; 5] = [
    "ranks",
    "role",
    "call before",
    "call at the divergence",
    "state",
];

pub struct RankTable {
    pub headings: Vec<&'static str>,
    pub rows: Vec<(Role, Vec<String>)>,
}

/// A row's role, and the cells that follow it.
type RowKey = (Role, [String; 3]);

/// There is none for a job in which nothing diverged.
pub fn folded(diagnosis: &Diagnosis) -> Option<RankTable> {
    if diagnosis.lanes.is_empty()
        || (diagnosis.verdict == Verdict::Ok && diagnosis.findings.is_empty())
    {
        return None;
    }
    let mut rows = fold(
        diagnosis
            .lanes
            .iter()
            .map(|lane| (row_key(lane), vec![lane.rank])),
    );
    if rows.len() > ROWS_BY_GROUP_MAX {
        let both = diagnosis
            .lanes
            .iter()
            .map(|lane| (without_group(diagnosis, lane), row_key(lane)));
        let siblings = both.clone().unique().counts_by(|(loose, _)| loose);
        let chosen = both.map(|(loose, exact)| if siblings[&loose] > 1 { loose } else { exact });
        rows = fold(chosen.zip(diagnosis.lanes.iter().map(|lane| vec![lane.rank])));
    }
    if rows.len() > ROWS_MAX {
        let various = |role| (role, [String::new(), String::new(), "various".to_owned()]);
        let rest = rows.split_off(ROWS_MAX - 1);
        rows.extend(fold(
            rest.into_iter()
                .map(|((role, _), ranks)| (various(role), ranks)),
        ));
    }
    let cells = |((role, [before, focus, state]), ranks): (RowKey, Vec<Rank>)| {
        (
            role,
            [
                numbers(ranks),
                words::role(role).to_owned(),
                before,
                focus,
                state,
            ],
        )
    };
    let rows = rows.into_iter().map(cells).collect_vec();
    let used = (0..HEADINGS.len())
        .filter(|&column| rows.iter().any(|(_, cells)| !cells[column].is_empty()))
        .collect_vec();
    Some(RankTable {
        headings: used.iter().map(|&column| HEADINGS[column]).collect(),
        rows: rows
            .iter()
            .map(|(role, cells)| {
                (
                    *role,
                    used.iter().map(|&column| cells[column].clone()).collect(),
                )
            })
            .collect(),
    })
}

/// Culprits come first, and of one role the rarest.
fn fold(rows: impl Iterator<Item = (RowKey, Vec<Rank>)>) -> Vec<(RowKey, Vec<Rank>)> {
    let mut folded: IndexMap<RowKey, Vec<Rank>> = IndexMap::new();
    for (row_key, ranks) in rows {
        folded.entry(row_key).or_default().extend(ranks);
    }
    folded
        .into_iter()
        .sorted_by_key(|((role, _), ranks)| (*role, ranks.len()))
        .collect()
}

/// The index of the step at which a rank diverged or stopped; past the end if it made no call there.
pub fn focus(lane: &RankLane) -> usize {
    lane.steps
        .iter()
        .position(|step| step.is_focus)
        .unwrap_or(lane.steps.len())
}

fn row_key(lane: &RankLane) -> RowKey {
    let call = |index: Option<usize>| {
        index
            .and_then(|index| lane.steps.get(index))
            .map(words::call)
            .unwrap_or_default()
    };
    (
        lane.role,
        [
            call(focus(lane).checked_sub(1)),
            call(Some(focus(lane))),
            lane.state.clone(),
        ],
    )
}

fn without_group(diagnosis: &Diagnosis, lane: &RankLane) -> RowKey {
    let (role, [before, call, state]) = row_key(lane);
    let index = lane.steps.get(focus(lane)).map(|step| step.group);
    let is_at_fault = diagnosis
        .findings
        .first()
        .is_some_and(|finding| finding.group == index);
    let group = index.and_then(|index| diagnosis.groups.get(index));
    let group = group.filter(|group| {
        role != Role::Culprit && !is_at_fault && group.members.len() < diagnosis.lanes.len()
    });
    let state = group.map_or(state.clone(), |group| {
        state.replace(&group.label, "its own group")
    });
    (role, [before, call, state])
}

/// Such as `0-3, 8`.
fn numbers(mut ranks: Vec<Rank>) -> String {
    ranks.sort_unstable();
    let list = rank_list(ranks);
    list.trim_start_matches(|character: char| !character.is_ascii_digit())
        .to_owned()
}
