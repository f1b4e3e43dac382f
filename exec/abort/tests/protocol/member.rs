//! One rank: the real state machines, driven as `exec/src/control` drives them.
//!
//! Its caller makes one call, in which a token goes round the ranks from rank 0. After any failure
//! it shrinks. Opening the new job takes a note from each of its members.

use std::collections::{BTreeMap, BTreeSet};

use quadrille_abort::{
    Agreement, JobFailure, Monitor, MonitorAction, MonitorEvent, MonitorMessage, MonitorTimer,
    RankStatus, ShrinkDecision, ShrinkView,
};
use quadrille_schedule::Rank;

use crate::scenario::Flaw;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    me: Rank,
    ranks: u32,
    flaw: Option<Flaw>,
    pub phase: Phase,
    /// That of its latest job.
    pub view: ShrinkView,
    /// `None` once the caller has seen the job fail.
    monitor: Option<Monitor<()>>,
    pub is_stalled: bool,
    /// The ranks that it has not heard from in the call, or in opening the job.
    awaited: BTreeSet<Rank>,
    /// Notes for jobs that it has not begun, and proposals that the caller has not read.
    unread: BTreeMap<Rank, Vec<Note>>,
    lost: BTreeSet<Rank>,
    left: BTreeSet<Rank>,
    /// The members of the latest job that it has opened.
    voters: Vec<Rank>,
    /// Ranks that have proposed to go on without it.
    rivals: BTreeSet<Rank>,
    /// Whether each is due.
    pub timers: BTreeMap<MonitorTimer, bool>,
    pub deadline: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Phase {
    BeforeCall,
    Calling,
    Agreeing(Agreement),
    Opening,
    /// It has nothing to do but for its job failing.
    Idle,
    /// It has crashed, or left after a shrink that failed.
    Gone,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Note {
    Job(ShrinkView, JobNote),
    Proposal(ShrinkView),
    Goodbye,
    /// The end of a broken link.
    End,
    /// The same, after all that was sent, from a process that is seen to exit.
    Exit,
    /// The call's data, which does not queue behind the others.
    Token,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum JobNote {
    Monitor(MonitorMessage<()>),
    Probe,
    Answer(RankStatus),
    Hello,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input<N> {
    Note(Rank, N),
    /// Only the caller runs.
    Poll,
    Expire(MonitorTimer),
    /// So much time passes that timers, or with `true` the deadline, may be found to have run out.
    Ripen(bool),
    Error,
    DataLinkDown(Rank),
    Stall(bool),
    Crash,
}

#[derive(Default)]
pub struct Effects {
    pub sent: Vec<(Rank, Note)>,
    /// Each with whether it is of the first job.
    pub failures: Vec<(JobFailure<()>, bool)>,
}

impl Member {
    pub fn new(me: Rank, ranks: u32, flaw: Option<Flaw>) -> Self {
        Self {
            me,
            ranks,
            flaw,
            phase: Phase::BeforeCall,
            view: ShrinkView::default(),
            monitor: Some(Monitor::new(me, (0..ranks).map(Rank))),
            is_stalled: false,
            awaited: BTreeSet::from([Rank((me.0 + ranks - 1) % ranks)]),
            unread: BTreeMap::new(),
            lost: BTreeSet::new(),
            left: BTreeSet::new(),
            voters: (0..ranks).map(Rank).collect(),
            rivals: BTreeSet::new(),
            timers: BTreeMap::new(),
            deadline: None,
        }
    }

    /// The control thread takes `input`, and then the caller runs, finding that it `is_late` or not.
    pub fn step(&mut self, input: Input<Note>, is_late: bool) -> Effects {
        let mut effects = Effects::default();
        let is_only_time = matches!(input, Input::Ripen(_));
        match input {
            Input::Note(from, note) => self.deliver(from, note, &mut effects),
            Input::Poll => {}
            Input::Expire(timer) => {
                self.timers.remove(&timer);
                self.raise(MonitorEvent::Expired(timer), &mut effects);
            }
            Input::Ripen(true) if self.flaw == Some(Flaw::NoDeadline) => self.deadline = None,
            Input::Ripen(true) => self.deadline = self.deadline.map(|_| true),
            Input::Ripen(false) => self.timers.values_mut().for_each(|due| *due = true),
            Input::Error => {
                let (culprit, detail) = (self.me, ());
                self.raise(MonitorEvent::Fault { culprit, detail }, &mut effects);
            }
            Input::DataLinkDown(peer) => self.raise(MonitorEvent::LinkDown(peer), &mut effects),
            Input::Stall(is_stalled) => self.is_stalled = is_stalled,
            Input::Crash => self.vanish(),
        }
        if !self.is_stalled && !is_only_time {
            self.run_caller(is_late, &mut effects);
        }
        // Forgetting what can no longer matter keeps equal states equal.
        let mut unread = std::mem::take(&mut self.unread);
        unread.retain(|_, notes| {
            notes.retain(|note| !self.ignores(note));
            !notes.is_empty()
        });
        self.unread = unread;
        let monitor = &self.monitor;
        self.timers.retain(|&timer, _| {
            let mut after = monitor.clone();
            after
                .as_mut()
                .map(|it| it.step(MonitorEvent::Expired(timer)));
            after != *monitor
        });
        effects
    }

    /// Whether `note` changes nothing, now or later.
    pub fn ignores(&self, note: &Note) -> bool {
        let floor = match &self.phase {
            Phase::Gone => return true,
            Phase::Agreeing(agreement) => agreement.view(),
            _ => &self.view,
        };
        match note {
            // A failed job's probes need no answer: the abort is ahead of it on the link.
            Note::Job(view, _) if *view == self.view => !self.is_healthy(),
            Note::Job(view, _) => {
                view.round < floor.round || !view.excluded.is_superset(&floor.excluded)
            }
            Note::Token => !self.is_healthy() || self.view.round > 0,
            Note::Proposal(_) | Note::Goodbye | Note::End | Note::Exit => false,
        }
    }

    pub fn is_inquiring(&self) -> bool {
        matches!(self.phase, Phase::Calling | Phase::Opening) && self.deadline.is_none()
    }

    pub fn is_healthy(&self) -> bool {
        (self.monitor.as_ref()).is_some_and(|monitor| monitor.failure().is_none())
    }

    fn deliver(&mut self, from: Rank, note: Note, effects: &mut Effects) {
        if matches!(&note, Note::Proposal(view) if view.excluded.contains(&self.me)) {
            self.rivals.insert(from);
        }
        match note {
            _ if self.ignores(&note) => {}
            Note::Token => self.awaited.clear(),
            Note::Job(view, note) if view == self.view => match note {
                JobNote::Monitor(message) => self.raise(MonitorEvent::Received(message), effects),
                JobNote::Answer(status) => self.raise(MonitorEvent::Answer(from, status), effects),
                JobNote::Probe => self.tell(from, JobNote::Answer(self.status()), effects),
                JobNote::Hello => drop(self.awaited.remove(&from)),
            },
            Note::Job(..) | Note::Proposal(_) => self.unread.entry(from).or_default().push(note),
            Note::Goodbye => drop(self.left.insert(from)),
            Note::End | Note::Exit if self.left.contains(&from) => {}
            Note::End | Note::Exit => {
                match note == Note::Exit || self.flaw == Some(Flaw::NoQuorum) {
                    true => self.left.insert(from),
                    false => self.lost.insert(from),
                };
                self.raise(MonitorEvent::LinkDown(from), effects);
            }
        }
    }

    fn status(&self) -> RankStatus {
        let is_waiting = matches!(self.phase, Phase::Calling | Phase::Opening);
        RankStatus {
            awaited: Vec::from_iter(self.awaited.first().copied().filter(|_| is_waiting)),
            calls_begun: u64::from(self.view.round == 0 && self.phase != Phase::BeforeCall),
        }
    }

    fn raise(&mut self, event: MonitorEvent<()>, effects: &mut Effects) {
        let is_hearsay = matches!(event, MonitorEvent::Received(MonitorMessage::Suspect { accused, .. }) if accused != self.me);
        if !self.is_healthy() || is_hearsay && self.flaw == Some(Flaw::NoRelay) {
            return;
        }
        let monitor = self.monitor.as_mut().unwrap();
        let (actions, failure) = (monitor.step(event), monitor.failure().cloned());
        for action in actions {
            match action {
                MonitorAction::Send(to, message) => {
                    self.tell(to, JobNote::Monitor(message), effects)
                }
                MonitorAction::Probe(to) => self.tell(to, JobNote::Probe, effects),
                MonitorAction::StartTimer(timer) => drop(self.timers.insert(timer, false)),
            }
        }
        if let Some(failure) = failure {
            effects.failures.push((failure, self.view.round == 0));
        }
    }

    fn tell(&self, to: Rank, note: JobNote, effects: &mut Effects) {
        effects.sent.push((to, Note::Job(self.view.clone(), note)));
    }

    fn tell_others(&self, note: &Note, effects: &mut Effects) {
        let others = (0..self.ranks).map(Rank).filter(|&rank| rank != self.me);
        effects.sent.extend(others.map(|to| (to, note.clone())));
    }

    fn run_caller(&mut self, is_late: bool, effects: &mut Effects) {
        let next = Rank((self.me.0 + 1) % self.ranks);
        match self.phase {
            Phase::Gone => return,
            Phase::Agreeing(_) => return self.agree(is_late, effects),
            // A wait looks for what it needs before it looks for a failure.
            Phase::Calling | Phase::Opening if self.awaited.is_empty() => {
                if self.phase == Phase::Calling && self.me != Rank(0) {
                    effects.sent.push((next, Note::Token));
                }
                self.voters
                    .retain(|rank| !self.view.excluded.contains(rank));
                if self.deadline.is_none() && self.flaw != Some(Flaw::NoCompletion) {
                    self.raise(MonitorEvent::Completed, effects);
                }
                (self.phase, self.deadline) = (Phase::Idle, None);
            }
            _ if !self.is_healthy() => self.begin_shrink(effects),
            Phase::BeforeCall => {
                (effects.sent).extend((self.me == Rank(0)).then_some((next, Note::Token)));
                (self.phase, self.deadline) = (Phase::Calling, Some(false));
            }
            Phase::Calling | Phase::Opening if is_late || self.deadline.is_none() => {
                self.deadline = None;
                return self.raise(MonitorEvent::Deadline(self.status().awaited), effects);
            }
            Phase::Calling | Phase::Opening | Phase::Idle => return,
        }
        self.run_caller(false, effects);
    }

    fn begin_shrink(&mut self, effects: &mut Effects) {
        let failure = self.monitor.take().unwrap().failure().cloned().unwrap();
        let scapegoat = (self.flaw == Some(Flaw::Scapegoat)).then_some(failure.culprit);
        let lost_rank = failure.lost_rank().or(scapegoat);
        if self.phase == Phase::Opening && lost_rank.is_none() {
            return self.leave(effects);
        }
        let members = (0..self.ranks).map(Rank).collect();
        let mut failed = self.view.clone();
        if self.flaw == Some(Flaw::NoLineage) && self.phase == Phase::Idle && failed.round > 0 {
            failed.round += Flaw::CONVERSATION;
        }
        let mut agreement = Agreement::new(self.me, members, &self.voters, failed);
        lost_rank.inspect(|&rank| agreement.exclude(rank));
        self.phase = Phase::Agreeing(agreement);
        self.awaited.clear();
    }

    fn agree(&mut self, is_late: bool, effects: &mut Effects) {
        let Phase::Agreeing(mut agreement) = self.phase.clone() else {
            unreachable!()
        };
        let conversation = agreement.view().round / Flaw::CONVERSATION;
        for (&from, notes) in &mut self.unread {
            for note in notes.extract_if(.., |note| matches!(note, Note::Proposal(_))) {
                if let Note::Proposal(view) = note
                    && view.round / Flaw::CONVERSATION == conversation
                {
                    agreement.receive(from, view);
                }
            }
        }
        (self.lost.union(&self.left)).for_each(|&rank| agreement.exclude(rank));
        (self.left.difference(&self.rivals)).for_each(|&rank| agreement.retire(rank));
        if is_late {
            if self.flaw == Some(Flaw::ExpiresOnNews) {
                self.announce(&mut agreement, effects);
            }
            agreement.expire();
        }
        self.announce(&mut agreement, effects);
        match agreement.decision() {
            None => self.phase = Phase::Agreeing(agreement),
            Some(ShrinkDecision::Excluded | ShrinkDecision::NoQuorum) => self.leave(effects),
            Some(ShrinkDecision::Survivors(survivors, view)) => self.open(survivors, view, effects),
        }
    }

    fn announce(&mut self, agreement: &mut Agreement, effects: &mut Effects) {
        let Some(news) = agreement.announcement() else {
            return;
        };
        if let Some((view, failure)) = news.withdrawal
            && self.flaw != Some(Flaw::NoWithdrawal)
        {
            let abort = JobNote::Monitor(MonitorMessage::Abort(failure));
            self.tell_others(&Note::Job(view, abort), effects);
        }
        self.tell_others(&Note::Proposal(news.proposal), effects);
        self.deadline = Some(false);
    }

    fn open(&mut self, survivors: Vec<Rank>, view: ShrinkView, effects: &mut Effects) {
        self.monitor = Some(Monitor::new(self.me, survivors.iter().copied()));
        self.awaited = BTreeSet::from_iter(survivors.into_iter().filter(|&rank| rank != self.me));
        (self.phase, self.view, self.deadline) = (Phase::Opening, view, Some(false));
        for &peer in &self.awaited {
            self.tell(peer, JobNote::Hello, effects);
        }
        for (from, notes) in std::mem::take(&mut self.unread) {
            (notes.into_iter()).for_each(|note| self.deliver(from, note, effects));
        }
        self.run_caller(false, effects);
    }

    fn leave(&mut self, effects: &mut Effects) {
        self.tell_others(&Note::Goodbye, effects);
        self.vanish();
    }

    fn vanish(&mut self) {
        *self = Self {
            phase: Phase::Gone,
            monitor: None,
            ..Self::new(self.me, self.ranks, self.flaw)
        };
    }
}
