def linear(comm, input, output):
    """Each rank keeps the prefix from the rank before, and passes it on with its own input added."""
    me, onward = comm.rank, input
    if me > 0:
        earlier, onward = comm.scratch(like = input), comm.scratch(like = input)
        comm.recv(earlier, me - 1)
        reduce(earlier, input, into = onward)
        copy(earlier, output)
    if me + 1 < comm.size:
        comm.send(onward, me + 1)

algorithm(linear, implements = "exscan", steps = "p - 1", bytes = "n")
