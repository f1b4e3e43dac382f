def direct(comm, input, output):
    """Every rank sends its block straight to every other."""
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    wait([comm.isend(input, (me + i) % n) for i in range(1, n)], [comm.irecv(block[me - i], (me - i) % n) for i in range(1, n)])
    copy(input, block[me])

algorithm(direct, implements = "allgatherv", steps = "1", bytes = "(p - 1) / p * n")
