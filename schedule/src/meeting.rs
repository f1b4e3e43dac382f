//! Which joins belong together: each member's `k`-th on one group.

use rustc_hash::FxHashMap;

use crate::{Action, Group, MeetingId, OpRef, Program, Rank};

/// One call, split or creation of a group, as all its members see it.
#[derive(Clone, Debug)]
pub struct Meeting {
    /// Who must take part.
    pub group: Group,
    /// The operations of those that do, with their ranks in the group, in the group's order.
    pub attendees: Vec<(u32, OpRef)>,
}

impl Meeting {
    /// Whether every member takes part.
    pub fn is_complete(&self) -> bool {
        self.attendees.len() == self.group.size() as usize
    }

    /// The members that never come.
    pub fn absentees(&self) -> impl Iterator<Item = Rank> + '_ {
        let absent = |member: &u32| {
            self.attendees
                .binary_search_by_key(member, |attendee| attendee.0)
                .is_err()
        };
        (0..self.group.size())
            .filter(absent)
            .map(|member| self.group.members().get(member))
    }
}

#[derive(Debug, Default)]
pub(crate) struct Meetings {
    pub all: Vec<Meeting>,
    /// For each join of each rank, its meeting and the rank's place in the group.
    seats: Vec<(MeetingId, u32)>,
    first_seat: Vec<u32>,
}

/// A group's meetings so far, and how many of them the rank being read has joined.
struct Calendar {
    meetings: Vec<MeetingId>,
    places: FxHashMap<Rank, u32>,
    reader: Rank,
    joined: usize,
}

impl Meetings {
    pub fn new(programs: &[Program]) -> Self {
        let mut meetings = Self::default();
        let mut calendars: FxHashMap<&Group, Calendar> = FxHashMap::default();
        for (program, rank) in programs.iter().zip((0..).map(Rank)) {
            meetings.first_seat.push(meetings.seats.len() as u32);
            if program.joins.is_empty() {
                continue;
            }
            for (op, index) in program.ops.iter().zip(0..) {
                if let Action::Join(join) = op.action {
                    let group = program.joins[join as usize].group();
                    let calendar = calendars.entry(group).or_insert_with(|| Calendar {
                        meetings: Vec::new(),
                        places: group.members().iter().zip(0..).collect(),
                        reader: rank,
                        joined: 0,
                    });
                    meetings.seat(calendar, group, OpRef { rank, index });
                }
            }
        }
        meetings
            .all
            .iter_mut()
            .for_each(|meeting| meeting.attendees.sort_unstable());
        meetings
    }

    fn seat(&mut self, calendar: &mut Calendar, group: &Group, at: OpRef) {
        if calendar.reader != at.rank {
            (calendar.reader, calendar.joined) = (at.rank, 0);
        }
        if calendar.joined == calendar.meetings.len() {
            calendar.meetings.push(MeetingId(self.all.len() as u32));
            self.all.push(Meeting {
                group: group.clone(),
                attendees: Vec::new(),
            });
        }
        let (meeting, place) = (
            calendar.meetings[calendar.joined],
            calendar.places[&at.rank],
        );
        calendar.joined += 1;
        self.all[meeting.index()].attendees.push((place, at));
        self.seats.push((meeting, place));
    }

    pub fn of(&self, rank: Rank, join: u32) -> (MeetingId, u32) {
        self.seats[(self.first_seat[rank.index()] + join) as usize]
    }
}
