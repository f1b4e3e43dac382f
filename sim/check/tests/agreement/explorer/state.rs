//! Where a run stands.

use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::rc::Rc;

use smallvec::SmallVec;

use super::rank_outcomes::Health;
use super::values::{Cell, GARBAGE};
use super::{At, Cells, Queue};

/// Everything that changes during a run.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct State {
    /// Each lane's next instruction.
    pub next: SmallVec<[usize; 8]>,
    pub health: SmallVec<[Health; 8]>,
    /// The ranks that have seen an expectation fail.
    pub misled: Vec<usize>,
    pub memory: Rc<Vec<Cell>>,
    /// The requests that are posted and not yet awaited.
    pub open: SmallVec<[At; 8]>,
    /// Ordered by queue, and within one from oldest to newest.
    pub mail: Vec<Message>,
    /// What members brought to collective instances, in order.
    pub shares: Vec<(At, Payload)>,
}

/// A message, from when either end is posted until its receive has been awaited.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Message {
    queue: Queue,
    pub send: Option<(At, Payload)>,
    pub receive: Option<At>,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Payload {
    /// `None` if it was lost.
    pub data: Option<Rc<[Cell]>>,
    pub marked: bool,
}

/// Without a race, how far the lanes have come decides nearly all the rest.
impl Hash for State {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.next.hash(hasher);
    }
}

impl Message {
    pub fn has_data(&self) -> bool {
        self.send
            .as_ref()
            .is_some_and(|(_, payload)| payload.data.is_some())
    }
}

impl State {
    pub fn has_performed(&self, instructions: &[At]) -> bool {
        instructions.iter().all(|at| self.next[at.lane] > at.index)
    }

    /// Where a lane stands.
    pub fn at(&self, lane: usize) -> At {
        let index = self.next[lane];
        At { lane, index }
    }

    pub fn spoil(&mut self, cells: &Cells) {
        Rc::make_mut(&mut self.memory)[cells.clone()].fill(GARBAGE);
    }

    /// The message that `request` is an end of.
    pub fn message(&self, queue: Queue, request: At) -> Option<&Message> {
        let is_its = |message: &&Message| {
            message.receive == Some(request)
                || message.send.as_ref().is_some_and(|send| send.0 == request)
        };
        self.mail[self.span(queue)].iter().find(is_its)
    }

    /// Whether `request` is an end of a message whose other end has not been posted.
    pub fn is_alone(&self, queue: Queue, request: At) -> bool {
        self.message(queue, request)
            .is_some_and(|it| it.send.is_none() || it.receive.is_none())
    }

    pub fn open(&mut self, request: At) {
        let place = self.open.partition_point(|open| *open < request);
        self.open.insert(place, request);
    }

    pub fn span(&self, queue: Queue) -> Range<usize> {
        self.mail.partition_point(|message| message.queue < queue)
            ..self.mail.partition_point(|message| message.queue <= queue)
    }

    /// The oldest message of `queue` that `is_free`, or else a new one.
    pub fn first_message(
        &mut self,
        queue: Queue,
        is_free: impl Fn(&Message) -> bool,
    ) -> &mut Message {
        let span = self.span(queue);
        let place = span.clone().find(|&place| is_free(&self.mail[place]));
        if place.is_none() {
            let message = Message {
                queue,
                send: None,
                receive: None,
            };
            self.mail.insert(span.end, message);
        }
        &mut self.mail[place.unwrap_or(span.end)]
    }
}
