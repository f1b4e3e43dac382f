//! What the page and Perfetto call the events of a call.

use quadrille_timing::{Activity, Event, Stretch};

/// One word for what an event is, which is also its class in the page.
pub fn kind(event: &Event) -> &'static str {
    match event.activity {
        Activity::Message { .. } => "send",
        Activity::Reduce => "reduce",
        Activity::Copy => "copy",
        Activity::Launch => "launch",
    }
}

pub fn event_name(event: &Event) -> String {
    match event.activity {
        Activity::Message { to, .. } => format!("send to rank {to}"),
        _ => kind(event).to_owned(),
    }
}

pub fn stretch_name(
    Stretch {
        cause, rank, peer, ..
    }: &Stretch,
) -> String {
    match peer {
        Some(peer) => format!("{cause} from rank {rank} to {peer}"),
        None => format!("{cause} on rank {rank}"),
    }
}
