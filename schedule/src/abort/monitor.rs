//! One rank's part in finding out that a job has failed, and whose fault it is.

use std::collections::{BTreeMap, BTreeSet};

use super::blame::blame;
use super::{Action, Cause, Event, Failure, Message, Status, Timer};
use crate::Rank;

/// Turns what one rank sees into what it must tell the others. The first failure stands.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Monitor<D> {
    me: Rank,
    peers: Vec<Rank>,
    suspects: BTreeSet<Rank>,
    /// Empty until a deadline passes; then this rank's own status, and the answers so far.
    statuses: BTreeMap<Rank, Status>,
    failure: Option<Failure<D>>,
}

impl<D: Clone> Monitor<D> {
    /// The monitor of rank `me` in a healthy job of `members`.
    pub fn new(me: Rank, members: impl IntoIterator<Item = Rank>) -> Self {
        Self {
            me,
            peers: members.into_iter().filter(|&rank| rank != me).collect(),
            suspects: BTreeSet::new(),
            statuses: BTreeMap::new(),
            failure: None,
        }
    }

    /// Once this is set, calls that wait, and all later calls, must end with it.
    pub fn failure(&self) -> Option<&Failure<D>> {
        self.failure.as_ref()
    }

    /// Takes one event. The actions must be carried out before the failure is shown to a caller,
    /// who may exit on seeing it.
    pub fn step(&mut self, event: Event<D>) -> Vec<Action<D>> {
        if self.failure.is_some() {
            return Vec::new();
        }
        match event {
            Event::Fault { culprit, detail } => self.witness(Cause::Reported(detail), culprit),
            Event::LinkDown(peer) => self.suspect(peer),
            Event::Expired(Timer::Suspicion(peer)) => self.witness(Cause::Died, peer),
            Event::Received(Message::Abort(failure)) => self.fail(failure),
            Event::Received(Message::Suspect { accuser, accused }) if accused == self.me => self
                .fail(Failure {
                    cause: Cause::Cut,
                    culprit: accuser.max(accused),
                    witness: accuser.min(accused),
                }),
            Event::Received(message @ Message::Suspect { accused, .. }) => {
                vec![Action::Send(accused, message)]
            }
            Event::Deadline(awaited) => self.inquire(awaited),
            Event::Answer(..) | Event::Expired(Timer::Inquiry) if self.statuses.is_empty() => {
                Vec::new()
            }
            Event::Answer(peer, status) => {
                self.statuses.insert(peer, status);
                if self.statuses.len() > self.peers.len() {
                    self.conclude()
                } else {
                    Vec::new()
                }
            }
            Event::Expired(Timer::Inquiry) => self.conclude(),
        }
    }

    /// A broken link looks the same whether the peer died or not. A live peer hears the
    /// accusation by some other path and announces a cut; a dead one lets the timer run out.
    fn suspect(&mut self, accused: Rank) -> Vec<Action<D>> {
        if !self.peers.contains(&accused) || !self.suspects.insert(accused) {
            return Vec::new();
        }
        let mut actions = self.tell_all(Message::Suspect {
            accuser: self.me,
            accused,
        });
        actions.push(Action::StartTimer(Timer::Suspicion(accused)));
        actions
    }

    /// The awaited rank may itself be a victim, so ask everyone before blaming anyone.
    fn inquire(&mut self, awaited: Vec<Rank>) -> Vec<Action<D>> {
        if !self.statuses.is_empty() {
            return Vec::new();
        }
        let status = Status {
            awaited,
            ..Status::default()
        };
        self.statuses.insert(self.me, status);
        let probes = self.peers.iter().copied().map(Action::Probe);
        probes.chain([Action::StartTimer(Timer::Inquiry)]).collect()
    }

    fn conclude(&mut self) -> Vec<Action<D>> {
        let (cause, culprit) = blame(self.me, &self.statuses);
        self.witness(cause, culprit)
    }

    fn witness(&mut self, cause: Cause<D>, culprit: Rank) -> Vec<Action<D>> {
        self.fail(Failure {
            cause,
            culprit,
            witness: self.me,
        })
    }

    fn fail(&mut self, failure: Failure<D>) -> Vec<Action<D>> {
        self.failure = Some(failure.clone());
        self.tell_all(Message::Abort(failure))
    }

    fn tell_all(&self, message: Message<D>) -> Vec<Action<D>> {
        let send = |&peer| Action::Send(peer, message.clone());
        self.peers.iter().map(send).collect()
    }
}
