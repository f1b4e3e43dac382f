//! Model-checks the abort and shrink protocol: the executor's own state machines, in every
//! interleaving. The counts of states are pinned, so that a search that shrinks by mistake fails.

mod member;
mod scenario;
mod search;
mod tables;
mod world;

use itertools::Itertools;
use rayon::prelude::*;

use scenario::Fault::{self, Crash, Cut, Error, Freeze, Stall};
use scenario::{Flaw, Scenario, Violation};
use search::explore;

/// The states of all these scenarios, none of which may break a property.
fn states(ranks: usize, scenarios: impl IntoIterator<Item = Vec<Fault>>) -> usize {
    let search = |faults| {
        let scenario = Scenario {
            ranks,
            faults,
            flaw: None,
        };
        explore(&scenario).unwrap_or_else(|found| panic!("{scenario:?}: {found}"))
    };
    Vec::from_iter(scenarios).into_par_iter().map(search).sum()
}

fn pairs(ranks: usize) -> impl Iterator<Item = Vec<Fault>> {
    Fault::all(ranks).into_iter().combinations(2)
}

#[test]
fn three_ranks_survive_any_two_faults() {
    assert_eq!(states(3, pairs(3)), 4_246_970);
}

#[test]
fn four_ranks_survive_any_fault_that_shows_at_once() {
    let sudden = |fault: &Fault| !matches!(fault, Freeze(_) | Stall(_));
    let faults = Fault::all(4).into_iter().filter(sudden);
    assert_eq!(states(4, faults.map(|fault| vec![fault])), 172_324);
}

#[test]
fn four_ranks_name_a_late_rank_along_a_chain_of_waits() {
    assert_eq!(states(4, [vec![Freeze(2)], vec![Stall(2)]]), 35_744);
}

#[test]
fn four_ranks_survive_any_two_crashes() {
    let crashes = (0..4).map(Crash).combinations(2);
    assert_eq!(states(4, crashes), 174_991);
}

#[test]
fn four_ranks_survive_another_fault_before_or_after_rank_zero_crashes() {
    let others = [Error(1), Cut(1, 2), Freeze(3), Stall(3)];
    assert_eq!(
        states(4, others.map(|other| vec![Crash(0), other])),
        1_425_268
    );
}

#[test]
#[ignore = "needs a minute"]
fn four_ranks_survive_any_fault_and_many_pairs() {
    let singles = Fault::all(4).into_iter().map(|fault| vec![fault]);
    assert_eq!(states(4, singles), 3_710_009);
    let is_chosen = |pair: &Vec<Fault>| match pair[..] {
        [Freeze(_) | Stall(_), _] | [_, Freeze(_) | Stall(_)] => false,
        [Crash(_), _] | [_, Crash(_)] | [Cut(..), Cut(..)] => true,
        _ => false,
    };
    assert_eq!(states(4, pairs(4).filter(is_chosen)), 22_183_114);
    let late = [vec![Freeze(2), Stall(3)], vec![Stall(2), Cut(0, 2)]];
    assert_eq!(states(4, late), 967_209);
}

#[test]
fn each_deliberate_flaw_is_found() {
    use Violation::{Disagreement, Hang, LostRank, WrongBlame};
    #[rustfmt::skip]
    let cases = [
        (Flaw::NoRelay, vec![Cut(0, 1)], WrongBlame),
        (Flaw::NoCompletion, vec![Stall(0)], WrongBlame),
        (Flaw::ExpiresOnNews, vec![Error(0), Stall(2)], WrongBlame),
        (Flaw::NoCatchingUp, vec![Error(0), Freeze(2)], WrongBlame),
        (Flaw::NoWithdrawal, vec![Error(0), Stall(2)], WrongBlame),
        (Flaw::NoLineage, vec![Error(0), Crash(2)], LostRank),
        (Flaw::NoDeadline, vec![Freeze(1)], Hang),
        (Flaw::Scapegoat, vec![Error(1)], LostRank),
        (Flaw::NoQuorum, vec![Cut(0, 2), Cut(1, 2)], Disagreement),
    ];
    for (flaw, faults, expected) in cases {
        let scenario = Scenario {
            ranks: 3,
            faults,
            flaw: Some(flaw),
        };
        let found = explore(&scenario).map_err(|found| found.violation);
        assert_eq!(found, Err(expected), "{flaw:?}");
    }
}
