//! What the readers state, before any judgement.

mod archives;
mod fuzz;
mod messages;
mod nccl;
mod prefixes;
mod profiles;

use itertools::Itertools;
use quadrille_traces::evidence::{Account, Evidence, Happening};

fn read(log: &str) -> Evidence {
    quadrille_traces::logs::read(&"job.log".into(), log)
}

fn rank(account: &Account) -> String {
    account
        .process
        .rank
        .map_or("?".to_owned(), |rank| rank.0.to_string())
}

/// Each distinct event other than a creation, as `rank what`, sorted.
fn events(evidence: &Evidence) -> String {
    let all = evidence.accounts.iter().flat_map(|account| {
        account
            .events
            .iter()
            .map(move |event| (account, &event.what))
    });
    let described = all.filter_map(|(account, what)| {
        let what = match what {
            Happening::Creation { .. } => return None,
            Happening::Crash(_) => "Crash".to_owned(),
            Happening::Exit { status, is_first } => {
                format!("Exit({status}{})", if *is_first { " first" } else { "" })
            }
            Happening::WaitedFor(ranks) => {
                format!("WaitedFor({})", ranks.iter().map(|rank| rank.0).join(" "))
            }
            Happening::DuplicateDevice(ranks) => format!(
                "DuplicateDevice({})",
                ranks.iter().map(|rank| rank.0).join(" ")
            ),
            other => format!("{other:?}"),
        };
        Some(format!("{} {what}", rank(account)))
    });
    described.sorted().dedup().join(", ")
}

/// Each call, as `rank group#number operation size`, sorted.
fn calls(evidence: &Evidence) -> String {
    let all = evidence.accounts.iter().flat_map(|account| {
        account.calls.iter().map(move |call| {
            let size = call
                .signature
                .input
                .map_or("-".to_owned(), |size| size.to_string());
            format!(
                "{} {}#{} {} {size}",
                rank(account),
                account.groups[call.group as usize].name,
                call.number,
                call.signature.operation
            )
        })
    });
    all.sorted().join(", ")
}

#[track_caller]
fn check(log: &str, expected: &str) {
    assert_eq!(events(&read(log)), expected, "in\n{log}");
}
