//! Turns slots back into ranks and places in the source.

use std::ops::Range;

use quadrille_schedule::Rank;
use rustc_hash::FxHashSet;

use super::trail::Step;
use super::{Detail, Engine};
use crate::template::Instruction;
use crate::wiring::ROUNDING;
use crate::{Activity, Cause, Event, Load, Origin, Stretch, Timing};

/// An event, and the slot that it belongs to.
pub(super) type Note = (u32, Event);

/// What a slot stands for.
struct Subject {
    rank: Rank,
    lane: u32,
    segment: u32,
    origin: Origin,
    /// For a send, the receiver, and how long the transfer takes when it is alone.
    message: Option<(Rank, f64)>,
}

impl Engine<'_> {
    pub fn timing(&self) -> Timing {
        let topology = self.timer.topology;
        let steps = self.trail.path_to(self.finish.1);
        let link_bytes = self.network.link_bytes(topology);
        let loads = topology
            .links()
            .zip(&link_bytes)
            .filter(|&(_, &bytes)| bytes > 0.0);
        let loads = loads.map(|((link, properties), &bytes)| Load {
            link,
            bytes,
            seconds: bytes / properties.bandwidth,
        });
        let busier = |a: Load, b: Load| {
            if b.seconds > a.seconds * (1.0 + ROUNDING) {
                b
            } else {
                a
            }
        };
        Timing {
            mode: self.timer.options.mode,
            seconds: self.seconds(),
            is_coarse: self.network.is_coarse,
            messages: self.network.sent,
            critical_path: self.stretches(&steps),
            busiest: loads.reduce(busier),
            events: self.events(&steps),
            link_bytes,
        }
    }

    pub(super) fn note(&mut self, slot: u32, activity: Activity, bytes: f64, time: Range<f64>) {
        let Detail::Events(keep) = self.detail else {
            return;
        };
        let Subject {
            rank,
            lane,
            segment,
            origin,
            ..
        } = self.subject(slot);
        if keep(rank) || matches!(activity, Activity::Message { to, .. } if keep(to)) {
            let (start, end, critical) = (time.start, time.end, false);
            let event = Event {
                activity,
                rank,
                lane,
                segment,
                bytes,
                start,
                end,
                origin,
                critical,
            };
            self.notes.push((slot, event));
        }
    }

    /// The last byte of the message has just left.
    pub(super) fn note_message(&mut self, slot: u32, bytes: f64, time: Range<f64>) {
        if matches!(self.detail, Detail::Events(_))
            && let Some((to, _)) = self.subject(slot).message
        {
            self.note(slot, Activity::Message { to, sent: self.now }, bytes, time);
        }
    }

    fn stretches(&self, steps: &[Step]) -> Vec<Stretch> {
        let mut stretches: Vec<Stretch> = Vec::new();
        for &Step {
            slot, cause, end, ..
        } in steps
        {
            let Subject {
                rank,
                origin,
                message,
                ..
            } = self.subject(slot);
            let message = message.filter(|_| matches!(cause, Cause::Transfer | Cause::Latency));
            let peer = message.map(|(peer, _)| peer);
            let mut start = stretches.last().map_or(0.0, |last| last.end);
            let pieces = match message {
                Some((_, alone))
                    if cause == Cause::Transfer && (start + alone) * (1.0 + ROUNDING) < end =>
                {
                    [(cause, start + alone), (Cause::Contention, end)]
                }
                _ => [(cause, start), (cause, end)],
            };
            for (cause, end) in pieces {
                if end > start {
                    stretches.push(Stretch {
                        cause,
                        rank,
                        peer,
                        start,
                        end,
                        origin,
                    });
                    start = end;
                }
            }
        }
        stretches
    }

    fn events(&self, steps: &[Step]) -> Vec<Event> {
        let critical: FxHashSet<_> = steps.iter().map(|step| (step.slot, step.cause)).collect();
        let judge = |&(slot, event): &Note| {
            let causes: &[Cause] = match event.activity {
                Activity::Message { .. } => &[Cause::Transfer, Cause::Latency],
                Activity::Reduce => &[Cause::Reduce],
                Activity::Copy => &[Cause::Copy],
                Activity::Launch => &[Cause::Launch],
            };
            let critical = causes
                .iter()
                .any(|&cause| critical.contains(&(slot, cause)));
            Event { critical, ..event }
        };
        let mut events: Vec<_> = self.notes.iter().map(judge).collect();
        events.sort_by(|a, b| a.start.total_cmp(&b.start));
        events
    }

    fn subject(&self, slot: u32) -> Subject {
        let part = &self.parts[self.parts.partition_point(|part| part.first_slot <= slot) - 1];
        let (template, offset) = (part.template, slot - part.first_slot);
        let length = template.instructions.len() as u32;
        let at = template.source(offset % length);
        let message = match template.instructions[(offset % length) as usize] {
            Instruction::Send {
                connection, shape, ..
            } => {
                let (_, to) = template.connections[connection as usize];
                let path = &self.timer.wiring.paths[(part.first_connection + connection) as usize];
                Some((
                    part.members[to.index()],
                    part.bytes[shape as usize] / path.solo,
                ))
            }
            _ => None,
        };
        Subject {
            rank: part.members[at.rank.index()],
            lane: template.schedule.program(at.rank).lane_of(at.index) as u32,
            segment: offset / length,
            origin: Origin {
                template: part.template_number,
                span: template.schedule.op(at).span,
            },
            message,
        }
    }
}
