load("lib/blocks.star", "apart_from_output")

def linear(comm, input, output):
    """Every rank posts all its sends and receives at once, as NCCL does."""
    outgoing, incoming = apart_from_output(comm, input).chunks(comm.size), output.chunks(comm.size)
    peers = [rank for rank in range(comm.size) if rank != comm.rank]
    wait([comm.isend(outgoing[peer], peer) for peer in peers], [comm.irecv(incoming[peer], peer) for peer in peers])
    copy(outgoing[comm.rank], incoming[comm.rank])

algorithm(linear, implements = "alltoallv", steps = "1", bytes = "(p - 1) / p * n")
