//! Compares what the ranks reported with what was done to them.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, SystemTime};

use quadrille_exec::ErrorKind;
use quadrille_schedule::Rank;

use crate::scenario::{Fault, Note, Scenario};

/// Returns how long after the fault, or after the deadline for a stall, the last rank knew.
pub fn check_reports(scenario: &Scenario, notes: &[Vec<Note>], folder: &Path) -> Duration {
    let (fault, victim) = (scenario.fault, Rank(scenario.victim));
    let (injected, other_end) = injection(notes, victim);
    let casualty = match fault {
        Fault::Error => None,
        _ => other_end.max(Some(victim)),
    };
    let survivors = Vec::from_iter(
        (0..scenario.ranks)
            .map(Rank)
            .filter(|&rank| Some(rank) != casualty),
    );
    // Rank 1 cannot tell a frozen rank 0 from one that goes on alone.
    let has_quorum = (fault, scenario.ranks, victim) != (Fault::Stop, 2, Rank(0));
    let mut delay = Duration::ZERO;
    for (me, own) in (0..).map(Rank).zip(notes) {
        if me == victim && matches!(fault, Fault::Kill | Fault::Stop) {
            continue;
        }
        let context = format!("rank {me} in {scenario:?}: {:?}", &own[1..]);
        let [
            ..,
            Note::Failed {
                times,
                kind,
                rank,
                witness,
                ..
            },
            Note::Shrunk(members),
        ] = &own[..]
        else {
            panic!("{context}");
        };
        let expected = match fault {
            Fault::Stop => ErrorKind::Timeout,
            Fault::Error if me == victim => ErrorKind::InvalidArgument,
            _ => ErrorKind::PeerFailed,
        };
        assert_eq!(*kind, expected, "{context}");
        match other_end {
            None => assert_eq!(*rank, Some(victim), "{context}"),
            Some(_) => assert_eq!(
                BTreeSet::from([*rank, *witness]),
                BTreeSet::from([Some(victim), other_end]),
                "{context}"
            ),
        }
        assert_eq!(
            members.as_ref(),
            Some(&survivors).filter(|all| has_quorum && all.contains(&me)),
            "{context}"
        );
        assert!(
            folder
                .join(format!("quadrille_trace_rank_{me}.json"))
                .exists(),
            "{context}"
        );
        let due = match fault {
            Fault::Stop => times[0].max(injected) + scenario.timeout,
            _ => injected,
        };
        assert!(times[1] >= injected, "{context}");
        delay = delay.max(times[1].duration_since(due).unwrap_or_default());
    }
    delay
}

/// When the fault was injected, and for a cut, who was at the other end.
fn injection(notes: &[Vec<Note>], victim: Rank) -> (SystemTime, Option<Rank>) {
    let injected = notes[victim.index()].iter().find_map(|note| match note {
        Note::Injected(time, cut) => Some((*time, *cut)),
        _ => None,
    });
    let (time, cut) = injected.expect("the fault was injected");
    let other_end = cut.map(|(local, remote)| {
        let holds =
            |own: &Vec<Note>| matches!(&own[0], Note::Ready(all) if all.contains(&(remote, local)));
        Rank(
            notes
                .iter()
                .position(holds)
                .expect("a connection has two ends") as u32,
        )
    });
    (time, other_end)
}
