def linear(comm, input, output):
    """Every rank sends its block to the root."""
    if comm.rank != comm.root:
        return comm.send(input, comm.root)
    block = output.chunks(comm.size)
    wait([comm.irecv(block[rank], rank) for rank in range(comm.size) if rank != comm.root])
    copy(input, block[comm.root])

algorithm(linear, implements = "gatherv", steps = "1", bytes = "(p - 1) / p * n")
