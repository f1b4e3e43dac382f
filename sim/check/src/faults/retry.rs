//! What keeps the survivors of a fault from repeating a call.

use itertools::Itertools;
use quadrille_schedule::{BuildError, Case, Catalog, Choice, Counts, Lengths, Rank, Schedule};

use crate::{Finding, Kind, Report};

/// If it matters which rank fails, the algorithm is evaluated once for each.
const DISTINCT_RANKS_MAX: u32 = 256;

/// Without its root, a call cannot be repeated, and the others return an error.
pub(super) fn is_root(case: &Case, rank: Rank) -> bool {
    case.collective.has_root() && rank == case.root
}

/// An imported file serves one number of ranks, so no survivors can repeat it.
pub(super) fn fixed_size(case: &Case) -> Option<Finding> {
    let failed = losses(case).next()?;
    let why = format!("the file is written for exactly {} ranks", case.ranks());
    Some(cannot_repeat(case, failed).note(why))
}

/// Whether the algorithm of `schedule` accepts the ranks that are left when any one but the root
/// fails, and passes `check` on them.
pub(crate) fn check_survivors(
    catalog: &dyn Catalog,
    choice: &Choice,
    schedule: &Schedule,
    check: &dyn Fn(&Schedule) -> Report,
) -> Report {
    let (case, mut report) = (schedule.case(), Report::default());
    let is_uneven = matches!(
        case.lengths,
        Lengths::Exact(Counts::PerRank(_) | Counts::PerPair(_))
    );
    let mut candidates = losses(case).collect_vec();
    if !schedule.reads().layout && !is_uneven {
        // Only the root's new number can depend on who fails.
        candidates.dedup_by_key(|failed| *failed < case.root);
    } else if case.ranks() > DISTINCT_RANKS_MAX {
        candidates.truncate(1);
        report.undecided.push(format!(
            "past the limit of {DISTINCT_RANKS_MAX} ranks, the survivors' call is tried for the loss of only one of them"
        ));
    }
    let cases = (candidates.into_iter())
        .map(|failed| (failed, without(case, failed)))
        .unique_by(|(_, case)| case.clone());
    for (failed, survivors) in cases {
        let retry = catalog.draft(choice, &survivors);
        let why = match retry.and_then(|draft| draft.link(catalog)) {
            Ok(retry) => {
                let found = check(&retry);
                report.undecided.extend(found.undecided);
                let Some(error) = found.findings.iter().find(|it| it.is_error()) else {
                    continue;
                };
                format!("among them, numbered anew: {}", error.message)
            }
            Err(BuildError::Precondition(why)) => why,
            Err(error) => {
                report.undecided.push(format!(
                    "the call of the {} survivors could not be evaluated: {error}",
                    survivors.ranks()
                ));
                break;
            }
        };
        report.findings.push(cannot_repeat(case, failed).note(why));
        break;
    }
    report
}

/// The ranks whose failure leaves a call to repeat, last first.
fn losses(case: &Case) -> impl Iterator<Item = Rank> {
    let ranks = (0..case.ranks()).rev().map(Rank);
    ranks.filter(|&rank| case.ranks() > 1 && !is_root(case, rank))
}

fn cannot_repeat(case: &Case, failed: Rank) -> Finding {
    let ranks = case.ranks();
    let message = format!("if rank {failed} of {ranks} fails, the others cannot repeat the call");
    Finding {
        ranks: vec![failed],
        ..Finding::new(Kind::Selection, message)
    }
    .help("under the policy `shrink`, use an algorithm that still serves after the loss of a rank")
}

fn without(case: &Case, failed: Rank) -> Case {
    let ranks = case.ranks();
    let left = || (0..ranks).filter(move |&rank| rank != failed.0);
    let lengths = match &case.lengths {
        Lengths::Exact(Counts::PerRank(counts)) => Lengths::Exact(Counts::PerRank(
            left().map(|rank| counts[rank as usize]).collect(),
        )),
        Lengths::Exact(Counts::PerPair(counts)) => {
            let count = |(from, to)| counts[from as usize * ranks as usize + to as usize];
            let pairs = left().cartesian_product(left());
            Lengths::Exact(Counts::PerPair(pairs.map(count).collect()))
        }
        lengths => lengths.clone(),
    };
    Case {
        layout: case.layout.restrict(&left().map(i64::from).collect()),
        root: Rank(case.root.0 - u32::from(failed < case.root)),
        lengths,
        ..case.clone()
    }
}
