def binomial(comm, data):
    """The number of ranks that hold the data doubles at every step."""
    n, root = comm.size, comm.root
    me = (comm.rank - root) % n
    for distance in reversed(powers(2, below = n)):
        if me % (2 * distance) == distance:
            comm.recv(data, (comm.rank - distance) % n)
        elif me % (2 * distance) == 0 and me + distance < n:
            comm.send(data, (comm.rank + distance) % n)

algorithm(binomial, implements = "broadcast", steps = "log(p, 2)", bytes = "log(p, 2) * n")
