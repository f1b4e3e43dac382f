load("lib/blocks.star", "apart_from_output")

def scattered(comm, input, output, window):
    """MPICH's scattered exchange: `window` peers at a time, staggered so that no rank is everyone's first."""
    n, me = comm.size, comm.rank
    outgoing, incoming = apart_from_output(comm, input).chunks(n), output.chunks(n)
    for first in range(1, n, window):
        distances = range(first, min(first + window, n))
        sends = [comm.isend(outgoing[me - d], (me - d) % n) for d in distances]
        wait(sends, [comm.irecv(incoming[(me + d) % n], (me + d) % n) for d in distances])
    copy(outgoing[me], incoming[me])

def window_is_positive(case):
    return case.params["window"] > 0

algorithm(
    scattered,
    implements = "alltoallv",
    requires = [window_is_positive],
    params = {"window": [3, 1]},
    steps = "(p + window - 2) // window",
    bytes = "(p - 1) / p * n",
)
