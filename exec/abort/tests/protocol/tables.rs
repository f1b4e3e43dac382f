//! Numbers each distinct member, note and queue, so that a state is a few words and each step of
//! the real machines runs once.

use std::hash::Hash;
use std::rc::Rc;

use indexmap::IndexSet;
use quadrille_abort::JobFailure;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::member::{Input, Member, Note};

pub type Id = u32;

/// The queue with nothing in it.
pub const EMPTY: Id = 0;

pub struct Table<T>(IndexSet<T, FxBuildHasher>);

#[derive(Default)]
pub struct Tables {
    pub members: Table<Member>,
    pub notes: Table<Note>,
    /// Each but [`EMPTY`] is its first note and the rest, under its number less one.
    queues: Table<(Id, Id)>,
    pushes: FxHashMap<(Id, Id), Id>,
    steps: FxHashMap<(Id, Input<Id>, bool), Rc<Step>>,
    ignored: FxHashMap<(Id, Id), bool>,
}

pub struct Step {
    pub member: Id,
    pub sent: Vec<(usize, Id)>,
    pub failures: Vec<(JobFailure<()>, bool)>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self(IndexSet::default())
    }
}

impl<T: Hash + Eq> Table<T> {
    pub fn id(&mut self, value: T) -> Id {
        self.0.insert_full(value).0 as Id
    }

    pub fn get(&self, id: Id) -> &T {
        &self.0[id as usize]
    }
}

impl Tables {
    pub fn pop(&self, queue: Id) -> Option<(Id, Id)> {
        Some(*self.queues.get(queue.checked_sub(1)?))
    }

    pub fn push(&mut self, queue: Id, note: Id) -> Id {
        if let Some(&longer) = self.pushes.get(&(queue, note)) {
            return longer;
        }
        let parts = match self.pop(queue) {
            Some((first, rest)) => (first, self.push(rest, note)),
            None => (note, EMPTY),
        };
        let longer = self.queues.id(parts) + 1;
        self.pushes.insert((queue, note), longer);
        longer
    }

    pub fn ignores(&mut self, member: Id, note: Id) -> bool {
        let ask = || self.members.get(member).ignores(self.notes.get(note));
        *self.ignored.entry((member, note)).or_insert_with(ask)
    }

    pub fn step(&mut self, member: Id, input: Input<Id>, is_late: bool) -> Rc<Step> {
        if let Some(step) = self.steps.get(&(member, input, is_late)) {
            return step.clone();
        }
        let mut next = self.members.get(member).clone();
        let effects = next.step(self.spell(input), is_late);
        let sent = effects.sent.into_iter();
        let step = Rc::new(Step {
            member: self.members.id(next),
            sent: (sent.map(|(to, note)| (to.index(), self.notes.id(note)))).collect(),
            failures: effects.failures,
        });
        self.steps.insert((member, input, is_late), step.clone());
        step
    }

    pub fn spell(&self, input: Input<Id>) -> Input<Note> {
        match input {
            Input::Note(from, note) => Input::Note(from, self.notes.get(note).clone()),
            Input::Poll => Input::Poll,
            Input::Expire(timer) => Input::Expire(timer),
            Input::Ripen(is_long) => Input::Ripen(is_long),
            Input::Error => Input::Error,
            Input::DataLinkDown(peer) => Input::DataLinkDown(peer),
            Input::Stall(is_stalled) => Input::Stall(is_stalled),
            Input::Crash => Input::Crash,
        }
    }
}
