load("lib/nodes.star", "two_levels")

def multi_leader(comm, input, output):
    """MPICH's multi-leader form: every rank leads its rail across the network, then nodes share what their ranks got."""
    node, rail = two_levels(comm)
    along_rail = comm.scratch(blocks = range(node.rank, comm.size, node.size))
    rail.allgather(input, along_rail)
    for mine, of_node in zip(along_rail.chunks(rail.size), output.chunks(rail.size)):
        node.allgather(mine, of_node)

algorithm(multi_leader, implements = "allgather", requires = [balanced, consecutive], steps = "log(m, 2) + m * log(q, 2)", bytes = "(p - 1) / p * n")
