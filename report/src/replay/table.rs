//! The ranks around the first divergence, with like ranks folded into one row.

use indexmap::IndexMap;
use itertools::{Itertools, chain};
use quadrille_check::rank_list;
use quadrille_schedule::Rank;
use quadrille_traces::diagnosis::{Diagnosis, RankLane, Role, Verdict};

use super::words;
use crate::table::Table;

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

/// A row's role, and the cells that follow it.
type RowKey = (Role, [String; 3]);

/// The table, and each row's role. There is none for a job in which nothing diverged.
pub fn folded(diagnosis: &Diagnosis) -> Option<(Table, Vec<Role>)> {
    let lanes = &diagnosis.lanes;
    if lanes.is_empty() || (diagnosis.verdict == Verdict::Ok && diagnosis.findings.is_empty()) {
        return None;
    }
    let ranks = || lanes.iter().map(|lane| vec![lane.rank]);
    let mut rows = fold(lanes.iter().map(row_key).zip(ranks()));
    if rows.len() > ROWS_BY_GROUP_MAX {
        let loose = lanes.iter().map(|lane| without_group(diagnosis, lane));
        let both = loose.zip(lanes.iter().map(row_key));
        let siblings = both.clone().unique().counts_by(|(loose, _)| loose);
        let chosen = both.map(|(loose, exact)| if siblings[&loose] > 1 { loose } else { exact });
        rows = fold(chosen.zip(ranks()));
    }
    if rows.len() > ROWS_MAX {
        let various = |role| (role, [String::new(), String::new(), "various".to_owned()]);
        let rest = rows.split_off(ROWS_MAX - 1).into_iter();
        rows.extend(fold(rest.map(|((role, _), ranks)| (various(role), ranks))));
    }
    let roles = rows.iter().map(|((role, _), _)| *role).collect();
    let cells = |((role, rest), ranks): (RowKey, Vec<Rank>)| {
        Vec::from_iter(chain([numbers(ranks), words::role(role).to_owned()], rest))
    };
    let mut table = Table::new(&HEADINGS, [], rows.into_iter().map(cells));
    for column in (0..HEADINGS.len()).rev() {
        if table.rows.iter().all(|cells| cells[column].is_empty()) {
            chain([&mut table.headings], &mut table.rows).for_each(|it| _ = it.remove(column));
        }
    }
    Some((table, roles))
}

/// Culprits come first, and of one role the rarest.
fn fold(rows: impl Iterator<Item = (RowKey, Vec<Rank>)>) -> Vec<(RowKey, Vec<Rank>)> {
    let mut folded: IndexMap<RowKey, Vec<Rank>> = IndexMap::new();
    for (row_key, ranks) in rows {
        folded.entry(row_key).or_default().extend(ranks);
    }
    folded.sort_by_cached_key(|(role, _), ranks| (*role, ranks.len()));
    folded.into_iter().collect()
}

/// The index of the step at which a rank diverged or stopped; past the end if it made no call there.
fn focus(lane: &RankLane) -> usize {
    lane.steps.iter().take_while(|step| !step.is_focus).count()
}

fn row_key(lane: &RankLane) -> RowKey {
    let call = |index: usize| lane.steps.get(index).map_or(String::new(), words::call);
    let before = focus(lane).checked_sub(1).map_or(String::new(), call);
    (lane.role, [before, call(focus(lane)), lane.state.clone()])
}

fn without_group(diagnosis: &Diagnosis, lane: &RankLane) -> RowKey {
    let (role, [before, call, state]) = row_key(lane);
    let index = lane.steps.get(focus(lane)).map(|step| step.group);
    let is_at_fault = diagnosis.findings.first().map(|it| it.group) == Some(index);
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
