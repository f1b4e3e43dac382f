//! Holds a call against the other ranks' before any data moves, for `Options::compare_calls`.

use quadrille_schedule::{Counts, Rank};

use super::planner::Prepared;
use crate::control::{Group, Record, Watch};
use crate::{Error, ErrorKind};

#[inline(never)]
pub(super) fn compare(group: &Group, call: &Prepared, watch: &mut Watch) -> Result<(), Error> {
    if call.record.peers != [None; 2] {
        return compare_ends(group, &call.record, watch);
    }
    compare_signatures(group, watch)?;
    (call.pair_counts()).map_or(Ok(()), |counts| compare_pairs(group, counts, watch))
}

fn compare_signatures(group: &Group, watch: &mut Watch) -> Result<(), Error> {
    let (ours, members) = (watch.signature(), group.members());
    let all = group.allgather(&ours, watch)?;
    if all.iter().all(|call| *call == ours) {
        return Ok(());
    }
    // Blame the odd one out; between two camps of one size, the one without the lowest rank.
    let votes = |&rank: &usize| all.iter().filter(|&call| *call == all[rank]).count();
    let usual = (0..all.len()).rev().max_by_key(votes).unwrap_or(0);
    let odd = all.iter().position(|call| *call != all[usual]).unwrap_or(0);
    let error = all[usual].mismatch(all[odd], members[usual]);
    Err(error.blaming(members[odd]))
}

/// A rank of an alltoallv need know only its own counts, so no signature covers them.
fn compare_pairs(group: &Group, counts: &Counts, watch: &mut Watch) -> Result<(), Error> {
    let (me, ranks) = (u64::from(group.rank().0), group.size() as u64);
    let count = |from, to| counts.get(from * ranks + to).unwrap_or(0);
    let mine = Vec::from_iter((0..ranks).map(|peer| (count(me, peer), count(peer, me))));
    let all = group.allgather(&mine, watch)?;
    for (from, row) in all.iter().enumerate() {
        for (to, &(sent, _)) in row.iter().enumerate() {
            let ends = [from, to].map(|rank| Rank(rank as u32));
            compare_counts(group, ends, sent, all[to][from].1)?;
        }
    }
    Ok(())
}

/// The receiver compares, so that a send waits no longer than it otherwise would.
fn compare_ends(group: &Group, record: &Record, watch: &mut Watch) -> Result<(), Error> {
    let (me, ours) = (group.rank(), record.signature);
    let [to, from] = record.peers.map(|peer| peer.filter(|&peer| peer != me));
    if let Some(to) = to {
        group.send_envelope(to, (ours, record.input_len as u64));
    }
    let Some(from) = from else { return Ok(()) };
    let (theirs, sent) = group.await_envelope(from, watch)?;
    if theirs != ours {
        let error = ours.mismatch(theirs, group.in_job(me));
        return Err(error.blaming(group.in_job(from)));
    }
    compare_counts(group, [from, me], sent, record.output_len as u64)
}

fn compare_counts(group: &Group, ends: [Rank; 2], sent: u64, expected: u64) -> Result<(), Error> {
    if sent == expected {
        return Ok(());
    }
    let [from, to] = ends.map(|rank| group.in_job(rank));
    let message = format!("sends a count of {sent} where rank {to} expects {expected}");
    Err(Error::new(ErrorKind::Mismatch, message).blaming(from))
}
