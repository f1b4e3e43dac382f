load("lib/knomial.star", "scatter_in_place")

def scatter_recursive_doubling(comm, data):
    """A binomial scatter, then an allgather by recursive doubling."""
    n, me = comm.size, comm.rank
    chunk = data.chunks(n)
    scatter_in_place(comm, chunk)
    for distance in powers(2, below = n):
        first = me - me % distance
        mine, theirs = [range(start, min(start + distance, n)) for start in (first, first ^ distance)]
        if theirs:
            # The last run of ranks may be short. Each of its ranks then serves several peers.
            peers = [theirs[i] for i in range(me - first, len(theirs), len(mine)) if theirs[i] != comm.root]
            sends = [comm.isend(chunk[first:mine[-1] + 1], peer) for peer in peers]
            source = theirs[(me - first) % len(theirs)]
            wait(sends, comm.irecv(chunk[theirs[0]:theirs[-1] + 1], source) if me != comm.root else None)

algorithm(scatter_recursive_doubling, implements = "broadcast", steps = "2 * log(p, 2)", bytes = "2 * (p - 1) / p * n")
