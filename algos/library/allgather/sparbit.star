def sparbit(comm, input, output):
    """Bruck's distances in reverse, so that the most data goes to the nearest peer."""
    n, me = comm.size, comm.rank
    block = output.chunks(n)
    copy(input, block[me])
    for distance in reversed(powers(2, below = n)):
        offsets = range(0, n - distance, 2 * distance)
        wait(
            comm.isend([block[me - offset] for offset in offsets], (me + distance) % n),
            comm.irecv([block[me - offset - distance] for offset in offsets], (me - distance) % n),
        )

algorithm(sparbit, implements = "allgatherv", steps = "log(p, 2)", bytes = "(p - 1) / p * n")
