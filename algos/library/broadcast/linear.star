def linear(comm, data):
    """The root sends to every other rank."""
    if comm.rank == comm.root:
        wait([comm.isend(data, rank) for rank in range(comm.size) if rank != comm.root])
    else:
        comm.recv(data, comm.root)

algorithm(linear, implements = "broadcast", steps = "1", bytes = "(p - 1) * n")
