def segmented_ring(comm, input, output, segments):
    """Open MPI's ring for long vectors: the reduce-scatter goes round once for each segment of the chunks."""
    n, me = comm.size, comm.rank
    if n == 1:
        return copy(input, output)
    own, chunk = input.chunks(n), output.chunks(n)
    right, left = (me + 1) % n, (me - 1) % n
    for s in range(segments):
        ready = own[me].chunks(segments)[s]
        for i in range(me - 1, me - n, -1):
            arriving = chunk[i].chunks(segments)[s]
            wait(comm.isend(ready, right), comm.ireduce_from(arriving, left, local = own[i].chunks(segments)[s]))
            ready = arriving
    for i in range(n - 1):
        wait(comm.isend(chunk[(me + 1 - i) % n], right), comm.irecv(chunk[me - i], left))

algorithm(
    segmented_ring,
    implements = "allreduce",
    requires = [commutative],
    params = {"segments": [4, 3]},
    steps = "(segments + 1) * (p - 1)",
    bytes = "2 * (p - 1) / p * n",
)
