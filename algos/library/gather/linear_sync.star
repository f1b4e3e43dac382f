def linear_sync(comm, input, output):
    """The root asks each rank in turn for its block, so it is never flooded."""
    if comm.rank != comm.root:
        comm.recv(source = comm.root)
        return comm.send(input, comm.root)
    for rank, block in enumerate(output.chunks(comm.size)):
        if rank == comm.root:
            copy(input, block)
        else:
            comm.send(to = rank)
            comm.recv(block, rank)

algorithm(linear_sync, implements = "gatherv", steps = "2 * (p - 1)", bytes = "(p - 1) / p * n")
