"""Recursive halving of a vector, and the doubling that undoes it."""

def halve(comm, steps, total, into):
    """At each step `(peer, half)`, keeps that half of the sum so far and gives the other to the peer.

    Whoever keeps half 0 supplies the left operand. Returns `(peer, kept, given)` for each step, as slices of `into`.
    """
    history = []
    for peer, half in steps:
        mine, new = total.chunks(2), into.chunks(2)
        incoming = "left" if half else "right"
        wait(comm.isend(mine[1 - half], peer), comm.ireduce_from(new[half], peer, local = mine[half], incoming = incoming))
        history.append((peer, new[half], new[1 - half]))
        total = new[half]
        into = total
    return history

def double(comm, history):
    """Retraces `halve`, exchanging finished halves."""
    for peer, kept, given in reversed(history):
        wait(comm.isend(kept, peer), comm.irecv(given, peer))
