use quadrille_schedule::{
    Arguments, BuildError, Case, Catalog, Choice, Collective, Comm, Draft, Layout, OpRef,
    Placement, Rank, RankBuilder, Selected, Side, Slice, Spec, Stop, build, instantiate,
};

use super::RankOutcome::{Corrupt, Dead, Error, Hang, Success};
use super::*;
use crate::{Kind, Sweep, Verdict, check, sweep};

const WORLD: Comm = Comm::WORLD;

/// A few algorithms by name. Sub-collectives get `chain`.
struct Samples;

impl Catalog for Samples {
    fn draft(&self, choice: &Choice, case: &Case) -> Result<Draft, BuildError> {
        let program = match choice.name.as_str() {
            "pairs" if case.ranks() % 2 == 1 => {
                return Err(BuildError::Precondition("needs even ranks".to_owned()));
            }
            "not_three" if case.ranks() == 3 => nothing,
            "chain" | "not_three" | "pairs" | "buffered" => chain,
            "fan" => fan,
            "detour" => detour,
            "sum" => sum,
            _ => nested,
        };
        let mut spec = Spec::new(&choice.name);
        spec.allows.needs_buffering = choice.name == "buffered";
        build(spec, case, program)
    }

    fn select(&self, _: &Case, _: bool) -> Result<Vec<Selected>, BuildError> {
        let (bytes_min, choice) = (0, Choice::named("chain"));
        Ok(vec![Selected { bytes_min, choice }])
    }
}

fn nothing(_: &mut RankBuilder<'_>) -> Result<(), Stop> {
    Ok(())
}

/// A broadcast from each rank to the next. The root sends at step 1, the others at step 2.
fn chain(rank: &mut RankBuilder<'_>) -> Result<(), Stop> {
    let (me, output) = (i64::from(rank.rank().0), rank.output().unwrap());
    if let Some(input) = rank.input() {
        rank.copy(input, output)?;
    } else {
        let receive = rank.irecv(WORLD, output, me - 1)?;
        rank.wait([receive])?;
    }
    pass_on(rank, output)
}

/// Sends `data` to the next rank, if there is one.
fn pass_on(rank: &mut RankBuilder<'_>, data: Slice) -> Result<(), Stop> {
    let next = rank.rank().0 + 1;
    let send = (next < rank.size()).then(|| rank.isend(WORLD, data, next.into()));
    rank.wait(send.transpose()?)
}

/// A broadcast whose root posts all its sends, and then copies.
fn fan(rank: &mut RankBuilder<'_>) -> Result<(), Stop> {
    let output = rank.output().unwrap();
    let Some(input) = rank.input() else {
        let receive = rank.irecv(WORLD, output, 0)?;
        return rank.wait([receive]);
    };
    let sends = (1..rank.size()).map(|peer| rank.isend(WORLD, input, peer.into()));
    let sends = sends.collect::<Result<Vec<_>, _>>()?;
    rank.copy(input, output)?;
    rank.wait(sends)
}

/// A broadcast on 4 ranks. The root's second send to rank 1 is in flight at its step 5. Rank 1
/// passes on that half to rank 2, and both halves to rank 3, which has it from the root already.
fn detour(rank: &mut RankBuilder<'_>) -> Result<(), Stop> {
    let output = rank.output().unwrap();
    let [low, high] = [0, 1].map(|half| output.chunk(2, half).unwrap());
    match rank.rank().0 {
        0 => {
            let input = rank.input().unwrap();
            let [low, high] = [0, 1].map(|half| input.chunk(2, half).unwrap());
            let early = [rank.isend(WORLD, low, 1)?, rank.isend(WORLD, low, 2)?];
            let also = rank.isend(WORLD, high, 3)?;
            rank.wait(early.into_iter().chain([also]))?;
            let late = rank.isend(WORLD, high, 1)?;
            rank.copy(input, output)?;
            rank.wait([late])
        }
        1 => {
            let receives = [rank.irecv(WORLD, low, 0)?, rank.irecv(WORLD, high, 0)?];
            rank.wait(receives)?;
            let sends = [rank.isend(WORLD, high, 2)?, rank.isend(WORLD, output, 3)?];
            rank.wait(sends)
        }
        2 => {
            let receives = [rank.irecv(WORLD, low, 0)?, rank.irecv(WORLD, high, 1)?];
            rank.wait(receives)
        }
        _ => {
            let both = rank.scratch_like(&[output])?;
            let receives = [rank.irecv(WORLD, high, 0)?, rank.irecv(WORLD, both, 1)?];
            rank.wait(receives)?;
            rank.copy(both.chunk(2, 0).unwrap(), low)
        }
    }
}

/// A scan from each rank to the next.
fn sum(rank: &mut RankBuilder<'_>) -> Result<(), Stop> {
    let me = i64::from(rank.rank().0);
    let (input, output) = (rank.input().unwrap(), rank.output().unwrap());
    if me == 0 {
        rank.copy(input, output)?;
    } else {
        let receive = rank.ireduce_from(WORLD, output, input, me - 1, Side::Left)?;
        rank.wait([receive])?;
    }
    pass_on(rank, output)
}

/// A broadcast by a call, at step 0, which the root overlaps with a copy.
fn nested(rank: &mut RankBuilder<'_>) -> Result<(), Stop> {
    let (input, output) = (rank.input(), rank.output());
    let call = rank.icall(WORLD, Arguments::new(Collective::Broadcast, input, output))?;
    if let Some(input) = input {
        let spare = rank.scratch_like(&[input])?;
        rank.copy(input, spare)?;
    }
    rank.wait([call])
}

fn placed(name: &str, ranks: u64, placement: Placement) -> Schedule {
    let collective = match name {
        "sum" => Collective::Scan,
        _ => Collective::Broadcast,
    };
    let case = Case::new(collective, Layout::single_node(ranks).unwrap()).with_placement(placement);
    let schedule = instantiate(&Samples, &Choice::named(name), &case).unwrap();
    assert_eq!(check(&schedule), Report::default());
    schedule
}

fn sample(name: &str, ranks: u64) -> Schedule {
    placed(name, ranks, Placement::OutOfPlace)
}

fn fault(mode: FaultMode, rank: u32, index: u32) -> InjectedFault {
    let rank = Rank(rank);
    let at = OpRef { rank, index };
    InjectedFault { at, mode }
}

fn kinds(report: &Report) -> Vec<Kind> {
    report.findings.iter().map(|finding| finding.kind).collect()
}

#[test]
fn each_policy_gives_its_own_outcomes() {
    let (crash, error) = (FaultMode::Crash, FaultMode::Error);
    #[rustfmt::skip]
    let cases = [
        ("chain", Policy::Return, fault(error, 1, 0), [Hang, Error, Hang, Hang]),
        ("chain", Policy::Return, fault(crash, 1, 0), [Error, Dead, Error, Hang]),
        ("chain", Policy::Return, fault(crash, 1, 2), [Success, Dead, Error, Hang]),
        ("chain", Policy::Mark, fault(crash, 1, 2), [Success, Dead, Error, Error]),
        ("chain", Policy::Mark, fault(error, 1, 0), [Success, Error, Error, Error]),
        ("chain", Policy::Mark, fault(error, 1, 2), [Success, Error, Hang, Hang]),
        ("chain", Policy::Abort, fault(error, 1, 2), [Success, Error, Error, Error]),
        ("chain", Policy::Shrink, fault(crash, 1, 2), [Success, Dead, Success, Success]),
        ("chain", Policy::Shrink, fault(crash, 0, 1), [Dead, Error, Error, Error]),
        ("chain", Policy::Return, fault(error, 1, 3), [Success, Error, Corrupt, Corrupt]),
        ("chain", Policy::Return, fault(crash, 1, 3), [Success, Dead, Success, Success]),
        ("chain", Policy::Mark, fault(error, 1, 1), [Success, Error, Error, Error]),
        ("buffered", Policy::Return, fault(crash, 1, 0), [Success, Dead, Error, Hang]),
        ("fan", Policy::Return, fault(error, 0, 1), [Error, Corrupt, Hang, Hang]),
        ("fan", Policy::Return, fault(crash, 0, 1), [Dead, Success, Error, Error]),
        ("fan", Policy::Return, fault(crash, 2, 0), [Error, Success, Dead, Corrupt]),
        ("fan", Policy::Abort, fault(error, 0, 1), [Error, Success, Error, Error]),
        ("detour", Policy::Return, fault(error, 0, 5), [Error, Corrupt, Corrupt, Success]),
        ("nested", Policy::Return, fault(error, 2, 0), [Hang, Hang, Error, Hang]),
        ("nested", Policy::Return, fault(crash, 2, 0), [Error, Error, Dead, Error]),
        ("nested", Policy::Return, fault(error, 0, 1), [Error, Corrupt, Corrupt, Corrupt]),
        ("nested", Policy::Mark, fault(error, 2, 0), [Success, Success, Error, Success]),
        ("nested", Policy::Mark, fault(error, 0, 0), [Error; 4]),
        ("nested", Policy::Mark, fault(error, 0, 1), [Error, Success, Success, Success]),
    ];
    for (name, policy, fault, expected) in cases {
        let found = rank_outcomes(&sample(name, 4), policy, fault);
        assert_eq!(found, expected, "{name} under {policy}: {fault:?}");
    }
}

#[test]
fn a_fault_strikes_only_a_step() {
    for fault in [(1, 99), (9, 0)].map(|(rank, at)| fault(FaultMode::Crash, rank, at)) {
        assert_eq!(
            rank_outcomes(&sample("chain", 3), Policy::Return, fault),
            []
        );
    }
}

#[test]
fn a_retry_is_corrupt_once_a_survivor_may_have_overwritten_its_input() {
    let in_place = placed("sum", 3, Placement::InPlace);
    let retry = |rank, index| {
        rank_outcomes(
            &in_place,
            Policy::Shrink,
            fault(FaultMode::Crash, rank, index),
        )
    };
    assert_eq!(retry(1, 0), [Success, Dead, Success]);
    assert_eq!(retry(1, 2), [Success, Dead, Success]);
    assert_eq!(retry(2, 0), [Corrupt, Corrupt, Dead]);
    // On two ranks, only a fault after the last send is posted does harm.
    for spoilt in [in_place, placed("sum", 2, Placement::InPlace)] {
        let report = check_faults(&spoilt, Policy::Shrink);
        assert_eq!(kinds(&report), [Kind::SilentCorruption]);
    }
    let harmless = check_faults(&sample("sum", 3), Policy::Shrink);
    assert_eq!(harmless, Report::default());
}

#[test]
fn faults_that_do_the_same_harm_fold_into_one_finding() {
    let report = check_faults(&sample("fan", 3), Policy::Return);
    let [hang, corruption] = &report.findings[..] else {
        panic!("{report}");
    };
    assert_eq!(
        [&hang.message, &corruption.message],
        [
            "if rank 0's send to rank 1 fails, ranks 1 and 2 wait for ever",
            "if rank 0's send to rank 2 fails, rank 1 returns success with bad data"
        ]
    );
    assert_eq!(
        [&hang.notes[0], &corruption.notes[0]],
        [
            "this follows 4 of the 16 faults tried: 4 errors and 0 crashes, at 2 places in the source, on ranks 0-2",
            "this follows 4 of the 16 faults tried: 3 errors and 1 crash, at 4 places in the source, on ranks 0 and 1"
        ]
    );
    assert_eq!([hang.labels.len(), corruption.labels.len()], [2, 3]);
    assert_eq!(corruption.ranks, [Rank(0), Rank(1)]);
}

#[test]
fn a_message_lost_within_a_call_is_found() {
    let report = check_faults(&sample("nested", 3), Policy::Mark);
    assert_eq!(kinds(&report), [Kind::HangOnFault]);
    let call = &report.findings[0].labels.last().unwrap().text;
    assert!(call.starts_with("`chain` is called here"), "{call}");
}

#[test]
fn faults_that_were_not_tried_leave_the_verdict_unknown() {
    let in_place = placed("sum", 3, Placement::InPlace);
    let verdict = |events_max| check_within(&in_place, Policy::Shrink, events_max).verdict();
    assert_eq!(verdict(1), Verdict::Unknown);
    assert_eq!(verdict(EVENTS_MAX), Verdict::Fail);
}

#[test]
fn a_sweep_under_shrink_holds_the_survivors_to_the_preconditions() {
    let swept = |name, policy| {
        let mut plan = Sweep::new(Choice::named(name), Collective::Broadcast);
        (plan.root, plan.faults) = (Some(Rank(0)), Some(policy));
        kinds(&sweep(&Samples, &plan, &|_| {}).unwrap().report)
    };
    assert_eq!(swept("pairs", Policy::Shrink), [Kind::Selection]);
    assert_eq!(swept("pairs", Policy::Abort), []);
    assert_eq!(swept("chain", Policy::Shrink), []);
}

#[test]
fn the_survivors_call_is_checked_though_its_size_was_not_asked_for() {
    let checked = |ranks| {
        let mut plan = Sweep::new(Choice::named("not_three"), Collective::Broadcast);
        plan.root = Some(Rank(0));
        (plan.layout, plan.faults) = (Layout::single_node(ranks).ok(), Some(Policy::Shrink));
        kinds(&sweep(&Samples, &plan, &|_| {}).unwrap().report)
    };
    assert_eq!(checked(4), [Kind::Selection]);
    assert_eq!(checked(5), []);
}
