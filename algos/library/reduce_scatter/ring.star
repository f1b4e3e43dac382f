def ring(comm, input, output):
    """Each block's sum goes once round the ring and ends at its owner."""
    n, me = comm.size, comm.rank
    block = input.chunks(n)
    ready = block[me - 1]
    for i in range(2, n + 1):
        own = block[me - i]
        arriving = output if i == n else comm.scratch(like = own)
        wait(comm.isend(ready, (me + 1) % n), comm.ireduce_from(arriving, (me - 1) % n, local = own))
        ready = arriving
    copy(ready, output)

algorithm(ring, implements = "reduce_scatterv", requires = [commutative], steps = "p - 1", bytes = "(p - 1) / p * n")
