//! What can go wrong, and what must hold all the same.

use itertools::Itertools;
use quadrille_abort::{FailureCause, JobFailure, ShrinkView};
use quadrille_schedule::Rank;

use crate::member::{Member, Phase};

/// Each of the faults strikes at any moment, or never.
#[derive(Clone, Debug)]
pub struct Scenario {
    pub ranks: usize,
    pub faults: Vec<Fault>,
    pub flaw: Option<Flaw>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The rank's call returns an error, in the first job.
    Error(usize),
    /// The process dies. Each peer gets any first part of what it has sent.
    Crash(usize),
    /// The process stops, perhaps halfway through sending, and may go on at any moment.
    Freeze(usize),
    /// The caller is busy elsewhere while the control thread runs, and may come back at any moment.
    Stall(usize),
    /// The control link breaks, losing any last part of what is on it.
    Cut(usize, usize),
    /// The first rank loses its data link to the second, in the first job.
    DataCut(usize, usize),
}

/// A deliberate mistake, which the search must find.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Flaw {
    /// Third parties do not pass accusations on.
    NoRelay,
    /// An inquiry goes on after its call has ended.
    NoCompletion,
    /// A deadline counts against a view that has only just been announced.
    ExpiresOnNews,
    /// A rank that thaws looks at the clock before it reads what has come.
    NoCatchingUp,
    /// Ranks that wait in the job of an outdated view are not told.
    NoWithdrawal,
    /// Shrinking a shrunken communicator is a conversation of its own.
    NoLineage,
    /// A call waits without a deadline.
    NoDeadline,
    /// A rank that has only reported an error is left out.
    Scapegoat,
    /// A rank that cannot be reached is taken to have stopped.
    NoQuorum,
}

impl Flaw {
    /// Under [`Flaw::NoLineage`], each conversation has this many rounds to itself.
    pub const CONVERSATION: u32 = 100;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Violation {
    Hang,
    WrongBlame,
    /// A rank that no fault touched is left out, though such ranks are a quorum.
    LostRank,
    /// Ranks go on in different jobs, or in one with a dead member.
    Disagreement,
}

impl Fault {
    pub fn all(ranks: usize) -> Vec<Self> {
        let single =
            |rank| [Self::Error, Self::Crash, Self::Freeze, Self::Stall].map(|of| of(rank));
        let links = (0..ranks).tuple_combinations();
        let cuts = |(a, b)| [Self::Cut(a, b), Self::DataCut(a, b), Self::DataCut(b, a)];
        (0..ranks)
            .flat_map(single)
            .chain(links.flat_map(cuts))
            .collect()
    }

    fn touches(self, rank: usize) -> bool {
        match self {
            Self::Error(it) | Self::Crash(it) | Self::Freeze(it) | Self::Stall(it) => it == rank,
            Self::Cut(a, b) | Self::DataCut(a, b) => a == rank || b == rank,
        }
    }

    fn may_cost(self, rank: usize) -> bool {
        self.touches(rank) && !matches!(self, Self::Error(_))
    }
}

/// The ranks that no fault has touched, if they are a quorum: those must go on.
fn sure_survivors(struck: &[Fault], ranks: usize) -> Vec<usize> {
    let is_sound = |&rank: &usize| !struck.iter().any(|fault| fault.may_cost(rank));
    let sound = Vec::from_iter((0..ranks).filter(is_sound));
    let is_quorum = 2 * sound.len() + usize::from(sound.contains(&0)) > ranks;
    if is_quorum { sound } else { Vec::new() }
}

/// A first job's only fault is named exactly. Otherwise the culprit is a rank that one has touched.
pub fn judge_blame(
    struck: &[Fault],
    ranks: usize,
    failure: &JobFailure<()>,
    is_first_job: bool,
) -> Result<(), Violation> {
    let (culprit, witness) = (failure.culprit.index(), failure.witness.index());
    let is_right = match (struck, &failure.cause) {
        (_, FailureCause::Deadlock) => false,
        (&[only], cause) if is_first_job => match (only, cause) {
            (Fault::Cut(a, b) | Fault::DataCut(a, b), FailureCause::Cut) => {
                (culprit, witness) == (a.max(b), a.min(b))
            }
            (Fault::Error(rank), FailureCause::Reported(()))
            | (Fault::Crash(rank), FailureCause::Died)
            | (Fault::Freeze(rank), FailureCause::Frozen)
            | (Fault::Stall(rank), FailureCause::Absent) => rank == culprit,
            _ => false,
        },
        (_, FailureCause::Reported(())) => struck.contains(&Fault::Error(culprit)),
        // A rank that finds no quorum withdraws in its own name.
        (_, FailureCause::Absent) if culprit == witness && !is_first_job => {
            !sure_survivors(struck, ranks).contains(&culprit)
        }
        _ => struck.iter().any(|fault| fault.may_cost(culprit)),
    };
    is_right.then_some(()).ok_or(Violation::WrongBlame)
}

/// What must hold once nothing more happens. Ranks that are frozen or stalled are `None`.
pub fn judge_end(struck: &[Fault], members: &[Option<&Member>]) -> Result<(), Violation> {
    let survivors = sure_survivors(struck, members.len());
    let mut finishers = Vec::new();
    for member in members {
        match member.map(|member| (&member.phase, member)) {
            Some((Phase::Idle, member)) => finishers.push(&member.view),
            Some((Phase::Gone, _)) | None => {}
            Some(_) => return Err(Violation::Hang),
        }
    }
    if !finishers.iter().all_equal() {
        return Err(Violation::Disagreement);
    }
    for (rank, member) in members.iter().enumerate() {
        let is_gone = member.is_some_and(|member| member.phase == Phase::Gone);
        let is_out = |view: &&ShrinkView| view.excluded.contains(&Rank(rank as u32));
        if survivors.contains(&rank) && (is_gone || finishers.iter().any(is_out)) {
            return Err(Violation::LostRank);
        }
        if struck.contains(&Fault::Crash(rank)) && !finishers.iter().all(is_out) {
            return Err(Violation::Disagreement);
        }
    }
    Ok(())
}
