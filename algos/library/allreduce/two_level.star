def two_level(comm, input, output):
    """Reduce-scatter inside each node, allreduce along each rail, allgather inside each node."""
    node = comm.split(color = comm.node, key = comm.rank)
    rail = comm.split(color = node.rank, key = comm.node)
    mine = output.chunks(node.size)[node.rank]
    node.reduce_scatter(input, mine)
    rail.allreduce(mine)
    node.allgather(output)

algorithm(two_level, implements = "allreduce", requires = [commutative, balanced], steps = "2 * log(p, 2)", bytes = "2 * (p - 1) / p * n")
