def linear(comm):
    """Rank 0 hears from everyone, then releases everyone."""
    if comm.rank == 0:
        wait([comm.irecv(source = rank) for rank in range(1, comm.size)])
        wait([comm.isend(to = rank) for rank in range(1, comm.size)])
    else:
        comm.send(to = 0)
        comm.recv(source = 0)

algorithm(linear, implements = "barrier", steps = "2", bytes = "0")
