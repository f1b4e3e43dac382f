def linear(comm, input, output):
    """The root sends every rank its block."""
    if comm.rank == comm.root:
        wait([comm.isend(block, rank) for rank, block in enumerate(input.chunks(comm.size)) if rank != comm.root])
        copy(input.chunks(comm.size)[comm.root], output)
    else:
        comm.recv(output, comm.root)

algorithm(linear, implements = "scatterv", steps = "1", bytes = "(p - 1) / p * n")
