//! One rank's part in finding out that a job has failed, and whose fault it is.

use std::collections::{BTreeMap, BTreeSet};

use quadrille_schedule::Rank;

use crate::blame::blame;
use crate::{
    FailureCause, JobFailure, MonitorAction, MonitorEvent, MonitorMessage, MonitorTimer, RankStatus,
};

/// An inquiry ends after this many rounds, even if each has had another verdict.
const ROUNDS_MAX: usize = 8;

/// Turns what one rank sees into what it must tell the others. The first failure stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Monitor<D> {
    me: Rank,
    peers: Vec<Rank>,
    suspects: BTreeSet<Rank>,
    inquiry: Option<Inquiry>,
    /// How often it has asked everyone, which tells the latest round's timer from older ones.
    probes: u32,
    failure: Option<JobFailure<D>>,
}

/// The search for who is behind a missed deadline.
///
/// Ranks answer at different moments. If the call moves meanwhile, one that has just done its part
/// looks idle while another still waits for it. So the verdict must come out again after a pause.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Inquiry {
    /// This round's answers, and this rank's own status for as long as its call is late.
    statuses: BTreeMap<Rank, RankStatus>,
    /// Those of the rounds before.
    verdicts: Vec<(FailureCause<()>, Rank)>,
    is_paused: bool,
}

impl<D: Clone> Monitor<D> {
    /// The monitor of rank `me` in a healthy job of `members`.
    pub fn new(me: Rank, members: impl IntoIterator<Item = Rank>) -> Self {
        Self {
            me,
            peers: members.into_iter().filter(|&rank| rank != me).collect(),
            suspects: BTreeSet::new(),
            inquiry: None,
            probes: 0,
            failure: None,
        }
    }

    /// Once this is set, calls that wait, and all later calls, must end with it.
    pub fn failure(&self) -> Option<&JobFailure<D>> {
        self.failure.as_ref()
    }

    /// Takes one event. The actions must be carried out before the failure is shown to a caller,
    /// who may exit on seeing it.
    pub fn step(&mut self, event: MonitorEvent<D>) -> Vec<MonitorAction<D>> {
        use MonitorEvent::*;
        if self.failure.is_some() {
            return Vec::new();
        }
        match event {
            Fault { culprit, detail } => self.witness(FailureCause::Reported(detail), culprit),
            LinkDown(peer) => self.suspect(peer),
            Expired(MonitorTimer::Suspicion(peer)) => self.witness(FailureCause::Died, peer),
            Received(MonitorMessage::Abort(failure)) => self.fail(failure),
            Received(MonitorMessage::Suspect { accuser, accused }) if accused == self.me => self
                .fail(JobFailure {
                    cause: FailureCause::Cut,
                    culprit: accuser.max(accused),
                    witness: accuser.min(accused),
                }),
            Received(message @ MonitorMessage::Suspect { accused, .. }) => {
                vec![MonitorAction::Send(accused, message)]
            }
            Deadline(awaited) => self.inquire(awaited),
            Completed => {
                if let Some(inquiry) = &mut self.inquiry {
                    inquiry.statuses.remove(&self.me);
                }
                Vec::new()
            }
            Answer(peer, status) => self.take_answer(peer, status),
            Expired(MonitorTimer::Inquiry(round)) if round == self.probes => self.end_round(),
            Expired(MonitorTimer::Inquiry(_)) => Vec::new(),
            Expired(MonitorTimer::Pause) => self.resume(),
        }
    }

    /// A broken link looks the same whether the peer died or not. A live peer hears the
    /// accusation by some other path and announces a cut; a dead one lets the timer run out.
    fn suspect(&mut self, accused: Rank) -> Vec<MonitorAction<D>> {
        if !self.peers.contains(&accused) || !self.suspects.insert(accused) {
            return Vec::new();
        }
        let mut actions = self.tell_all(MonitorMessage::Suspect {
            accuser: self.me,
            accused,
        });
        actions.push(MonitorAction::StartTimer(MonitorTimer::Suspicion(accused)));
        actions
    }

    /// The awaited rank may itself be a victim, so ask everyone before blaming anyone.
    fn inquire(&mut self, awaited: Vec<Rank>) -> Vec<MonitorAction<D>> {
        let is_new = self.inquiry.is_none();
        let status = RankStatus {
            awaited,
            ..RankStatus::default()
        };
        (self.inquiry.get_or_insert_default().statuses).insert(self.me, status);
        if is_new { self.probe() } else { Vec::new() }
    }

    fn probe(&mut self) -> Vec<MonitorAction<D>> {
        self.probes = self.probes.wrapping_add(1);
        let probes = self.peers.iter().copied().map(MonitorAction::Probe);
        let timer = MonitorAction::StartTimer(MonitorTimer::Inquiry(self.probes));
        probes.chain([timer]).collect()
    }

    fn take_answer(&mut self, peer: Rank, status: RankStatus) -> Vec<MonitorAction<D>> {
        let Some(inquiry) = self.inquiry.as_mut().filter(|inquiry| !inquiry.is_paused) else {
            return Vec::new();
        };
        inquiry.statuses.insert(peer, status);
        match inquiry.statuses.len() > self.peers.len() {
            true => self.end_round(),
            false => Vec::new(),
        }
    }

    fn end_round(&mut self) -> Vec<MonitorAction<D>> {
        let Some(inquiry) = self.inquiry.as_mut().filter(|inquiry| !inquiry.is_paused) else {
            return Vec::new();
        };
        if !inquiry.statuses.contains_key(&self.me) {
            self.inquiry = None;
            return Vec::new();
        }
        let verdict = blame(self.me, &inquiry.statuses);
        let repeats_needed = match verdict.0 {
            FailureCause::Frozen => 0,
            // Any data on its way closes a cycle of waits, so this is the easiest to see wrongly.
            FailureCause::Deadlock => 2,
            _ => 1,
        };
        let earlier = inquiry.verdicts.iter().rev();
        let repeats = earlier.take_while(|&earlier| *earlier == verdict).count();
        if repeats >= repeats_needed || inquiry.verdicts.len() + 1 == ROUNDS_MAX {
            let (cause, culprit) = blame(self.me, &inquiry.statuses);
            return self.witness(cause, culprit);
        }
        inquiry.verdicts.push(verdict);
        inquiry.statuses.retain(|&rank, _| rank == self.me);
        inquiry.is_paused = true;
        vec![MonitorAction::StartTimer(MonitorTimer::Pause)]
    }

    fn resume(&mut self) -> Vec<MonitorAction<D>> {
        let is_late = |inquiry: &Inquiry| inquiry.statuses.contains_key(&self.me);
        self.inquiry = self.inquiry.take().filter(is_late);
        let Some(inquiry) = &mut self.inquiry else {
            return Vec::new();
        };
        inquiry.is_paused = false;
        self.probe()
    }

    fn witness(&mut self, cause: FailureCause<D>, culprit: Rank) -> Vec<MonitorAction<D>> {
        self.fail(JobFailure {
            cause,
            culprit,
            witness: self.me,
        })
    }

    fn fail(&mut self, failure: JobFailure<D>) -> Vec<MonitorAction<D>> {
        (self.failure, self.inquiry) = (Some(failure.clone()), None);
        self.tell_all(MonitorMessage::Abort(failure))
    }

    fn tell_all(&self, message: MonitorMessage<D>) -> Vec<MonitorAction<D>> {
        let send = |&peer| MonitorAction::Send(peer, message.clone());
        self.peers.iter().map(send).collect()
    }
}
