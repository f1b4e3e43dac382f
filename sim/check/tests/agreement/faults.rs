//! Holds the fault analysis to every interleaving of a run in which one rank fails.

use std::collections::BTreeSet;

use quadrille_check::{FaultMode, InjectedFault, Policy, rank_outcomes};
use quadrille_schedule::{Action, OpRef, Rank, Schedule};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::explorer::{Calls, FaultEffects, effects, flatten, telling_counts};
use crate::statistics::{self, Statistics, require};

/// Injects one fault into a right schedule under each policy. A rank's outcome must be the worst that it can have.
pub fn injection(
    schedule: &Schedule,
    rng: &mut StdRng,
    statistics: &mut Statistics,
) -> Result<(), statistics::FaultMode> {
    let mut steps = Vec::new();
    for (program, rank) in schedule.programs().iter().zip((0..).map(Rank)) {
        let can_fail = |action: Action| {
            action.is_request()
                || matches!(
                    action,
                    Action::Copy { .. } | Action::Reduce { .. } | Action::Wait { .. }
                )
        };
        let ops = program
            .ops()
            .iter()
            .zip(0..)
            .filter(|(op, _)| can_fail(op.action));
        steps.extend(ops.map(|(_, index)| OpRef { rank, index }));
    }
    let machine = flatten(schedule, &telling_counts(schedule), Calls::ByContract);
    for policy in Policy::ALL {
        let Some(&at) = steps.choose(rng) else { break };
        let fault = InjectedFault {
            at,
            mode: *[FaultMode::Crash, FaultMode::Error].choose(rng).unwrap(),
        };
        let Some(FaultEffects {
            mut worst,
            abandoned,
        }) = effects(&machine, policy, fault, BTreeSet::new())
        else {
            statistics.note("faults: too many states");
            continue;
        };
        let claimed = rank_outcomes(schedule, policy, fault);
        if claimed != worst && policy == Policy::Return {
            statistics.note(
                "stricter: an abandoned request counts as garbage though its data has arrived",
            );
            worst = effects(&machine, policy, fault, abandoned).map_or(worst, |again| again.worst);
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
