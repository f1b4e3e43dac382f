def ring(comm, data):
    """Reduce-scatter round the ring, then allgather."""
    n, me = comm.size, comm.rank
    chunk = data.chunks(n)
    right, left = (me + 1) % n, (me - 1) % n
    for i in range(n - 1):
        wait(comm.isend(chunk[(me - i) % n], right), comm.ireduce_from(chunk[(me - i - 1) % n], left))
    for i in range(n - 1):
        wait(comm.isend(chunk[(me + 1 - i) % n], right), comm.irecv(chunk[(me - i) % n], left))

algorithm(ring, implements = "allreduce", requires = [commutative])
