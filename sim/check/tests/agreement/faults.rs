//! Holds the fault analysis to every interleaving of a run in which one rank fails.

use std::collections::BTreeSet;

use quadrille_check::{Failure, Fault, Policy, fates};
use quadrille_schedule::{Action, OpRef, Rank, Schedule};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;

use crate::explorer::{Aftermath, Calls, aftermath, flatten, telling_counts};
use crate::tally::{self, Tally, require};

/// Strikes a right schedule once under each policy. A rank's fate must be the worst that can befall it.
pub fn strike(
    schedule: &Schedule,
    rng: &mut StdRng,
    tally: &mut Tally,
) -> Result<(), tally::Failure> {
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
        let fault = Fault {
            at,
            mode: *[Failure::Crash, Failure::Error].choose(rng).unwrap(),
        };
        let Some(Aftermath {
            mut worst,
            abandoned,
        }) = aftermath(&machine, policy, fault, BTreeSet::new())
        else {
            tally.note("faults: too many states");
            continue;
        };
        let claimed = fates(schedule, policy, fault);
        if claimed != worst && policy == Policy::Return {
            tally.note(
                "stricter: an abandoned request counts as garbage though its data has arrived",
            );
            worst =
                aftermath(&machine, policy, fault, abandoned).map_or(worst, |again| again.worst);
        }
        require!(
            claimed == worst,
            format!("fates under {policy}"),
            "{fault:?} at {:?}: {claimed:?}, not {worst:?}",
            schedule.op(at).action
        );
        tally.note("faults");
        tally.note(format!(
            "faults: {policy}, at worst {:?}",
            worst.iter().max().unwrap()
        ));
    }
    Ok(())
}
