//! Holds the fault analysis to every interleaving of a run in which one rank fails.

use std::collections::BTreeSet;

use quadrille_check::{FaultMode, InjectedFault, Policy, rank_outcomes};
use quadrille_schedule::{Action, OpRef, Rank, Schedule};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::explorer::{Calls, effects, flatten, telling_counts};
use crate::statistics::{Failure, Statistics, require};

/// Injects one fault into a right schedule under each policy. A rank's outcome must be the worst that it can have.
pub fn injection(
    schedule: &Schedule,
    rng: &mut StdRng,
    statistics: &mut Statistics,
) -> Result<(), Failure> {
    let can_fail = |&at: &OpRef| match schedule.op(at).action {
        Action::Copy { .. } | Action::Reduce { .. } | Action::Wait { .. } => true,
        action => action.is_request(),
    };
    let ops = (0..schedule.case().ranks()).flat_map(|rank| schedule.op_refs(Rank(rank)));
    let steps: Vec<_> = ops.filter(can_fail).collect();
    let machine = flatten(schedule, &telling_counts(schedule), Calls::ByContract);
    for policy in Policy::ALL {
        let Some(&at) = steps.choose(rng) else { break };
        let fault = InjectedFault {
            at,
            mode: *[FaultMode::Crash, FaultMode::Error].choose(rng).unwrap(),
        };
        let Some(found) = effects(&machine, policy, fault, BTreeSet::new()) else {
            statistics.note("faults: too many states");
            continue;
        };
        let (claimed, mut worst) = (rank_outcomes(schedule, policy, fault), found.worst);
        if claimed != worst && policy == Policy::Return {
            statistics.note(
                "stricter: an abandoned request counts as garbage though its data has arrived",
            );
            worst = effects(&machine, policy, fault, found.abandoned)
                .map_or(worst, |again| again.worst);
        }
        require!(
            claimed == worst,
            format!("outcomes under {policy}"),
            "{fault:?} at {:?}: {claimed:?}, not {worst:?}",
            schedule.op(at).action
        );
        statistics.note("faults");
        statistics.note(format!(
            "faults: {policy}, at worst {:?}",
            worst.iter().max().unwrap()
        ));
    }
    Ok(())
}
