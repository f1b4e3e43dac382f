def ring(comm, input, output):
    """Reduce-scatter round the ring, then allgather."""
    n, me = comm.size, comm.rank
    if n == 1:
        return copy(input, output)
    own, chunk = input.chunks(n), output.chunks(n)
    right, left = (me + 1) % n, (me - 1) % n
    ready = own[me]
    for i in range(me - 1, me - n, -1):
        arriving = chunk[i]
        wait(comm.isend(ready, right), comm.ireduce_from(arriving, left, local = own[i]))
        ready = arriving
    for i in range(me, me - n + 1, -1):
        arriving = chunk[i]
        wait(comm.isend(ready, right), comm.irecv(arriving, left))
        ready = arriving

algorithm(ring, implements = "allreduce", requires = [commutative], steps = "2 * (p - 1)", bytes = "2 * (p - 1) / p * n")
