def reduce_broadcast(comm, input, output):
    """Reduce to rank 0, then broadcast."""
    comm.reduce(input, output, root = 0)
    comm.broadcast(output, root = 0)

algorithm(reduce_broadcast, implements = "allreduce", steps = "2 * log(p, 2)", bytes = "log(p, 2) * n")
