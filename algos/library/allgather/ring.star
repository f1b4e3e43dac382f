def ring(comm, input, output):
    """Each rank passes on the block that it has just received."""
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    ready = input
    for i in range(me - 1, me - n, -1):
        wait(comm.isend(ready, (me + 1) % n), comm.irecv(block[i], (me - 1) % n))
        ready = block[i]
    copy(input, block[me])

algorithm(ring, implements = "allgatherv", steps = "p - 1", bytes = "(p - 1) / p * n")
