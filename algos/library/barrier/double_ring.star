def double_ring(comm):
    """A token goes round once to see that all have arrived, and again to say so."""
    n, me = comm.size, comm.rank
    for _ in range(2 if n > 1 else 0):
        if me > 0:
            comm.recv(source = me - 1)
        comm.send(to = (me + 1) % n)
        if me == 0:
            comm.recv(source = n - 1)

algorithm(double_ring, implements = "barrier", steps = "2 * p", bytes = "0")
